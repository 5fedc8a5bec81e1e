#pragma once
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace verbline::test {

// Holds threads until the test opens it, so that the test decides the order of events.
class Turnstile {
 public:
  void pass() {
    std::unique_lock lock(mutex_);
    ++arrived_;
    changed_.notify_all();
    if (!changed_.wait_for(lock, kPatience, [&] { return open_; })) forced_ = true;
  }

  bool await_arrivals(unsigned count) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, kPatience, [&] { return arrived_ >= count; });
  }

  // False if somebody lost patience before: the test was waiting for a thread that it held.
  bool open() {
    const std::lock_guard lock(mutex_);
    open_ = true;
    changed_.notify_all();
    return !forced_;
  }

 private:
  static constexpr std::chrono::seconds kPatience{30};

  std::mutex mutex_;
  std::condition_variable changed_;
  unsigned arrived_ = 0;
  bool open_ = false;
  bool forced_ = false;
};

}  // namespace verbline::test
