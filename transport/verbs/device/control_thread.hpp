#pragma once
#include <condition_variable>
#include <list>

#include "base/list.hpp"
#include "base/log.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// A place in a queue, allocated ahead for an item that must get through when memory has run out.
template <class Item>
class Spare {
 public:
  Spare() : node_(1) {}

  // Only the first call has an effect.
  void append_to(std::list<Item>& queue, Item item) noexcept {
    if (node_.empty()) return;
    node_.front() = std::move(item);
    queue.splice(queue.end(), node_);
  }

 private:
  std::list<Item> node_;
};

// Runs whatever may block in the kernel, so that progress threads never do.
class ControlThread : Immovable {
 public:
  // Destroying it cancels it, so that happens on the thread or after stop().
  struct Timer : ListHook<> {
    explicit Timer(Task when_due) : task(std::move(when_due)) {}
    Task task;
    TimePoint due{};
  };

  ControlThread(Platform& platform, Log& log) : platform_(platform), log_(log) {}
  ~ControlThread() { stop(); }

  // From any thread. Starts the thread unless it runs; throws Error.
  void start();
  // Runs what has been posted or offloaded to its end. Timers are dropped.
  void stop();
  // From any thread, after start(). Tasks run in order. Only making the place allocates.
  void post(Task, Spare<Task>&& place = {}) noexcept;
  // As post(), but waits for the task and passes on what it throws.
  void run(Task, Spare<Task>&& place = {});

  // On the thread itself.
  Poller& poller() { return *poller_; }
  void start_timer(Timer&, Duration delay) noexcept;  // unless it is running
  // stop() waits until every hold is released.
  void hold() { ++holds_; }
  void release() { --holds_; }
  // Runs `dial` on a helper, and then `done` here. Neither runs if this throws.
  void offload(Task dial, Task done);

 private:
  std::optional<TimePoint> step();
  void attempt(Task&);

  Platform& platform_;
  Log& log_;
  std::unique_ptr<Poller> poller_;
  List<Timer> timers_;  // soonest first
  unsigned holds_ = 0;

  std::mutex mutex_;
  std::condition_variable task_ran_;
  std::list<Task> tasks_;
  bool stopping_ = false;
  std::unique_ptr<Thread> thread_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs
