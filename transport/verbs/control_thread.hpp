#pragma once
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/base/log.hpp"
#include "runtime/base/platform.hpp"

namespace verbline::detail::verbs {

// Runs whatever may block in the kernel, so that progress threads never do.
class ControlThread : Immovable {
 public:
  ControlThread(Platform& platform, Log& log) : platform_(platform), log_(log) {}
  ~ControlThread() { stop(); }

  // From any thread. Starts the thread unless it runs; throws Error.
  void start();
  // Runs what has been posted or offloaded to its end. Timers are dropped.
  void stop();
  // From any thread, after start(). Tasks run in order.
  void post(Task);
  // As post(), but waits for the task and passes on what it throws.
  void run(Task);

  // On the thread itself.
  Poller& poller() { return *poller_; }
  void post_after(Duration, Task);
  // stop() waits until every hold is released.
  void hold() { ++holds_; }
  void release() { --holds_; }
  // Runs `blocking` on a helper, and then `done` here with its result.
  void offload(Function<int()> blocking, Function<void(int)> done);

 private:
  std::optional<TimePoint> step();
  void attempt(Task&);

  Platform& platform_;
  Log& log_;
  std::unique_ptr<Poller> poller_;
  std::multimap<TimePoint, Task> timers_;
  unsigned holds_ = 0;

  std::mutex mutex_;
  std::vector<Task> tasks_;
  bool stopping_ = false;
  std::unique_ptr<Thread> thread_;
};

}  // namespace verbline::detail::verbs
