#pragma once

#include <atomic>

#include "base/platform.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Says which thread may run a loop. Its progress thread has it at first, and may offer it to others. A thread
// that would otherwise wait for the progress thread then borrows it for each call, which saves two
// hand-overs. Meanwhile the progress thread sleeps, and takes the loop back when it is needed, or has lain
// unused for one period. Thread-safe.
class Lease : Immovable {
 public:
  static constexpr Duration kPeriod = 500us;

  explicit Lease(Platform& platform) : platform_(platform) {}

  // The progress thread. It calls offer(), and has the loop again when stand_by() returns.
  void offer() { state_ = kFree; }
  // Returns how often the loop was borrowed.
  std::uint64_t stand_by() noexcept;

  bool is_free() const { return state_.load(std::memory_order_relaxed) == kFree; }
  [[nodiscard]] bool try_borrow() {
    std::uint32_t expected = kFree;
    if (!is_free() || !state_.compare_exchange_strong(expected, kBorrowed)) return false;
    uses_.store(uses_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return true;
  }
  void give_back(bool to_progress_thread) noexcept {
    if (state_.exchange(to_progress_thread ? kOwned : kFree) == kBorrowedForLong || to_progress_thread)
      ring();
  }
  // Has the progress thread take the loop if nobody runs it. Whoever has made work for the loop calls this,
  // and a borrower looks for such work after it has given the loop back. So one of the two always notices.
  void recall() noexcept {
    std::uint32_t expected = kFree;
    if (state_ == kFree && state_.compare_exchange_strong(expected, kOwned)) ring();
  }

 private:
  static constexpr std::uint32_t kOwned = 0;
  static constexpr std::uint32_t kFree = 1;
  static constexpr std::uint32_t kBorrowed = 2;
  static constexpr std::uint32_t kBorrowedForLong = 3;  // so the progress thread has stopped looking

  void ring() noexcept {
    ++bell_;
    platform_.unpark(bell_);
  }

  Platform& platform_;
  std::atomic<std::uint32_t> state_{kOwned};
  std::atomic<std::uint32_t> bell_{0};
  std::atomic<std::uint64_t> uses_{0};
};

}  // namespace verbline::VERBLINE_ABI::detail
