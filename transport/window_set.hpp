#pragma once
#include <algorithm>
#include <mutex>
#include <vector>

#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Windows that must be closed by the time that something else ends. Thread-safe.
class WindowSet {
 public:
  // False if the set has been closed.
  bool add(const std::shared_ptr<MemoryWindow>& window) {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return false;
    if (windows_.size() == windows_.capacity()) {
      has_dropped_one_ |= std::erase_if(windows_, is_closed) != 0;
      windows_.reserve(2 * windows_.size());
    }
    windows_.push_back(window);
    return true;
  }

  // Whether any window was closed before the set was, as a revoke does.
  bool has_lost_one() {
    const std::lock_guard lock(mutex_);
    return has_dropped_one_ || std::ranges::any_of(windows_, is_closed);
  }

  void close() noexcept {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    has_dropped_one_ |= std::ranges::any_of(windows_, is_closed);
    for (const auto& window : std::exchange(windows_, {})) window->close();
  }

 private:
  static bool is_closed(const std::shared_ptr<MemoryWindow>& window) { return window->is_closed(); }

  std::mutex mutex_;
  std::vector<std::shared_ptr<MemoryWindow>> windows_;
  bool is_closed_ = false;
  bool has_dropped_one_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
