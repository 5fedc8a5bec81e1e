#pragma once

#include <atomic>

#include "runtime/progress/lock_bias.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Says which thread may run a loop. Its progress thread has it at first, and may offer it to others. A thread
// that would otherwise wait for the progress thread then borrows it for each call, which saves two
// hand-overs. Meanwhile the progress thread sleeps, and takes the loop back when it is needed, or has lain
// unused for one period. Thread-safe.
//
// For a thread that keeps borrowing it, the loop stays reserved between its calls, by a LockBias. Any recall
// ends that, and the progress thread then takes the loop as soon as that thread is outside.
class Lease : Immovable {
 public:
  static constexpr Duration kPeriod = 500us;
  static constexpr Duration kLongestPeriod = 2ms;

  explicit Lease(Platform& platform) : platform_(platform), bias_(platform) {}

  // The progress thread. It calls offer(), and has the loop again when stand_by() returns.
  void offer() { state_ = kFree; }
  // Returns how often the loop was borrowed.
  std::uint64_t stand_by() noexcept;

  bool is_free() const {  // for this thread
    const std::uint32_t state = state_.load(std::memory_order_relaxed);
    return state == kFree || (state == kReserved && bias_.is_mine() && !bias_.favourite_is_inside());
  }
  [[nodiscard]] bool try_borrow() {
    if (!is_free() || !(bias_.is_mine() ? try_enter_reserved() : try_take_free())) return false;
    uses_.store(uses_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return true;
  }
  void give_back(bool to_progress_thread) noexcept {
    if (std::exchange(was_taken_, false)) return give_back_taken(to_progress_thread);
    bias_.leave();
    if (to_progress_thread) recall();
    if (!bias_.is_mine()) ring();
  }
  // Has the progress thread take the loop if nobody runs it. Whoever has made work for the loop calls this,
  // and a borrower looks for such work after it has given the loop back. So one of the two always notices.
  void recall() noexcept {
    std::uint32_t state = state_;
    if (state == kFree || state == kReserved) recall_from(state);
  }

 private:
  static constexpr std::uint32_t kOwned = 0;
  static constexpr std::uint32_t kFree = 1;
  static constexpr std::uint32_t kBorrowed = 2;
  static constexpr std::uint32_t kBorrowedForLong = 3;  // so the progress thread has stopped looking
  static constexpr std::uint32_t kReserved = 4;         // the favourite may be inside or not
  static constexpr std::uint32_t kRecalled = 5;         // from kReserved

  bool try_take_free() {
    std::uint32_t expected = kFree;
    if (!state_.compare_exchange_strong(expected, kBorrowed)) return false;
    return was_taken_ = true;
  }
  bool try_enter_reserved() {
    if (bias_.try_enter()) return true;
    ring();  // the progress thread may have seen the mark
    return false;
  }
  void give_back_taken(bool to_progress_thread) noexcept;
  void recall_from(std::uint32_t state) noexcept;
  void end_reservation() noexcept;
  void ring() noexcept {
    ++bell_;
    platform_.unpark(bell_);
  }

  Platform& platform_;
  std::atomic<std::uint32_t> state_{kOwned};
  std::atomic<std::uint32_t> bell_{0};
  std::atomic<std::uint64_t> uses_{0};
  LockBias bias_;
  bool was_taken_ = false;  // from kFree, by the present borrower
};

}  // namespace verbline::VERBLINE_ABI::detail
