#pragma once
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
      std::erase_if(windows_, [](const auto& each) { return each->is_closed(); });
      windows_.reserve(2 * windows_.size());
    }
    windows_.push_back(window);
    return true;
  }

  void close() noexcept {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    for (const auto& window : std::exchange(windows_, {})) window->close();
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<MemoryWindow>> windows_;
  bool is_closed_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
