#pragma once
#include <mutex>

#include "runtime/context/context.hpp"
#include "runtime/progress/lock_bias.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A mutex that costs nothing with threads = 0, and next to nothing while only one thread uses it.
class OptionalMutex : Immovable {
 public:
  explicit OptionalMutex(const Context& context, bool is_shared = true)
      : may_be_needed_(!context.manual()), needed_(may_be_needed_ && is_shared), bias_(*context.platform) {}
  // Turns locking on. Call it while unlocked, and before a second thread can reach the mutex.
  void share() {
    if (!needed_) needed_ = may_be_needed_;
  }
  [[gnu::always_inline]] void lock() {
    if (needed_ && !(bias_.is_mine() && bias_.try_enter())) lock_mutex();
  }
  [[gnu::always_inline]] void unlock() {
    if (needed_) holds_mutex_ ? unlock_mutex() : bias_.leave();
  }

 private:
  void lock_mutex();
  void unlock_mutex();

  const bool may_be_needed_;
  bool needed_;
  bool holds_mutex_ = false;
  LockBias bias_;
  std::mutex mutex_;
};

}  // namespace verbline::VERBLINE_ABI::detail
