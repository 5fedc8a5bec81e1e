#pragma once
#include <algorithm>
#include <atomic>
#include <thread>

#include "base/platform.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Spares a lock's only user its locked instructions.
//
// The first thread that takes the lock many times in a row becomes its favourite, and is granted the bias. It
// then only marks itself as inside, with plain stores. Whoever else wants the lock revokes the bias, and
// waits for the mark to go. The favourite gets the bias back after another long run.
class LockBias : Immovable {
 public:
  // So many that revoking, which is a system call, costs less than the run has saved.
  static constexpr unsigned kRun = 4096;

  explicit LockBias(Platform& platform) : platform_(platform) {}

  // Any thread.
  bool is_granted() const { return granted_to_.load(std::memory_order_relaxed) != nullptr; }
  bool is_mine() const { return granted_to_.load(std::memory_order_relaxed) == this_thread(); }
  bool favourite_is_inside() const { return is_inside_.load(std::memory_order_acquire); }
  // Afterwards the favourite either is seen inside, or will not get in.
  void revoke() {
    granted_to_ = nullptr;
    platform_.fence_trusting_threads();
  }
  // The favourite wakes nobody as it leaves. A sleep, unlike a yield, lets it run whatever its priority. The
  // sleeps grow, since it may be in a long callback.
  void revoke_and_wait() {
    revoke();
    for (Duration pause = 20us; favourite_is_inside(); pause = std::min<Duration>(pause * 5 / 4, 2ms))
      std::this_thread::sleep_for(pause);
  }

  // The favourite, after is_mine(). False if the bias has been revoked since.
  bool try_enter() {
    is_inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (is_mine()) return true;
    leave();
    return false;
  }
  void leave() {
    is_inside_.store(false, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  // A thread that holds the lock itself, just before it lets go. True if that has earned it the bias.
  bool count_use() {
    run_ = std::exchange(last_user_, this_thread()) == this_thread() ? run_ + 1 : 1;
    if (run_ < kRun || (favourite_ != nullptr && favourite_ != last_user_) || !platform_.can_fence_others())
      return false;
    run_ = 0;
    granted_to_.store(favourite_ = last_user_, std::memory_order_relaxed);
    return true;
  }

 private:
  using ThreadId = const void*;
  static ThreadId this_thread() { return __builtin_thread_pointer(); }

  Platform& platform_;
  std::atomic<ThreadId> granted_to_{nullptr};
  std::atomic<bool> is_inside_{false};
  // It never changes, because a former favourite that is about to set the mark might clear its successor's.
  ThreadId favourite_ = nullptr;
  ThreadId last_user_ = nullptr;
  unsigned run_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
