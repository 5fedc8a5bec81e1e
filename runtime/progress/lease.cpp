#include "runtime/progress/lease.hpp"

namespace verbline::VERBLINE_ABI::detail {

std::uint64_t Lease::stand_by() noexcept {
  std::uint64_t seen = UINT64_MAX;
  while (true) {
    const std::uint32_t rings = bell_;
    std::uint32_t state = state_;
    const std::uint64_t uses = uses_.load(std::memory_order_relaxed);
    if (state == kOwned) return uses_.exchange(0, std::memory_order_relaxed);
    if (std::exchange(seen, uses) != uses) {
      platform_.park(bell_, rings, platform_.now() + kPeriod);
    } else if (state_.compare_exchange_strong(state, state == kFree ? kOwned : kBorrowedForLong) &&
               state != kFree) {
      platform_.park(bell_, rings, kNever);
      seen = UINT64_MAX;
    }
  }
}

}  // namespace verbline::VERBLINE_ABI::detail
