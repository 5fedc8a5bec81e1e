#include "runtime/progress/optional_mutex.hpp"

#include <thread>

namespace verbline::VERBLINE_ABI::detail {

void OptionalMutex::lock_mutex() {
  mutex_.lock();
  if (bias_.is_granted()) [[unlikely]] {
    bias_.revoke();
    // The favourite wakes nobody as it leaves. A sleep, unlike a yield, lets it run whatever its priority.
    while (bias_.favourite_is_inside()) std::this_thread::sleep_for(20us);
  }
  holds_mutex_ = true;
}

void OptionalMutex::unlock_mutex() {
  holds_mutex_ = false;
  bias_.count_use();
  mutex_.unlock();
}

}  // namespace verbline::VERBLINE_ABI::detail
