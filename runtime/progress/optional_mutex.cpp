#include "runtime/progress/optional_mutex.hpp"

namespace verbline::VERBLINE_ABI::detail {

void OptionalMutex::lock_mutex() {
  mutex_.lock();
  if (bias_.is_granted()) [[unlikely]]
    bias_.revoke_and_wait();
  holds_mutex_ = true;
}

void OptionalMutex::unlock_mutex() {
  holds_mutex_ = false;
  bias_.count_use();
  mutex_.unlock();
}

}  // namespace verbline::VERBLINE_ABI::detail
