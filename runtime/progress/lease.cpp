#include "runtime/progress/lease.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Waking to look at the lease can take the borrower's core. While its calls are about as long as the period,
// that would delay nearly every call, so the period grows.
std::uint64_t Lease::stand_by() noexcept {
  constexpr std::uint64_t kFewUses = 16;
  std::uint64_t seen = UINT64_MAX;
  Duration period = kPeriod;
  while (true) {
    const std::uint32_t rings = bell_;
    std::uint32_t state = state_;
    const std::uint64_t uses = uses_.load(std::memory_order_relaxed);
    if (state == kRecalled) end_reservation();
    if (state == kOwned || state == kRecalled) return uses_.exchange(0, std::memory_order_relaxed);
    if (const std::uint64_t lately = uses - std::exchange(seen, uses); lately != 0) {
      const bool calls_are_long = state == kBorrowed && lately < kFewUses;
      period = calls_are_long ? std::min(2 * period, kLongestPeriod) : std::max(period - period / 4, kPeriod);
      platform_.park(bell_, rings, platform_.now() + period);
    } else if (state == kFree || state == kReserved) {
      state_.compare_exchange_strong(state, state == kFree ? kOwned : kRecalled);
    } else if (state_.compare_exchange_strong(state, kBorrowedForLong)) {
      platform_.park(bell_, rings, kNever);
      seen = UINT64_MAX;
    }
  }
}

// If the favourite is inside when its bias is revoked, it rings the bell as it leaves.
void Lease::end_reservation() noexcept {
  bias_.revoke();
  for (std::uint32_t rings = bell_; bias_.favourite_is_inside(); rings = bell_)
    platform_.park(bell_, rings, kNever);
  state_ = kOwned;
}

void Lease::give_back_taken(bool to_progress_thread) noexcept {
  const std::uint32_t next = to_progress_thread ? kOwned : bias_.count_use() ? kReserved : kFree;
  if (state_.exchange(next) == kBorrowedForLong || to_progress_thread) ring();
}

// A favourite that is inside will look for work as it leaves. If the state has changed meanwhile, a borrower
// has come, who will do the same.
void Lease::recall_from(std::uint32_t state) noexcept {
  if (bias_.is_mine() && bias_.favourite_is_inside()) return;
  if (state_.compare_exchange_strong(state, state == kFree ? kOwned : kRecalled)) ring();
}

}  // namespace verbline::VERBLINE_ABI::detail
