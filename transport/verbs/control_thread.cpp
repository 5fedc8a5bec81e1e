#include "transport/verbs/control_thread.hpp"

#include <future>

#include "runtime/base/text.hpp"

namespace verbline::detail::verbs {
namespace {

thread_local const ControlThread* running_here = nullptr;

}  // namespace

void ControlThread::start() {
  const std::lock_guard lock(mutex_);
  if (thread_) return;
  poller_ = platform_.make_poller();
  thread_ = platform_.spawn("verbline-rdma", -1, *poller_, [this] { return step(); });
}

void ControlThread::stop() {
  std::unique_ptr<Thread> ending;  // joined once the lock is free
  const std::lock_guard lock(mutex_);
  ending = std::move(thread_);
  stopping_ = true;
  if (ending) poller_->wake();
}

void ControlThread::post(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1 && running_here != this) poller_->wake();
}

void ControlThread::run(Task task) {
  if (running_here == this) return task();
  std::packaged_task<void()> awaited(std::move(task));
  std::future<void> outcome = awaited.get_future();
  post(std::move(awaited));
  outcome.get();
}

void ControlThread::post_after(Duration delay, Task task) {
  timers_.emplace(after(platform_.now(), delay), std::move(task));
}

void ControlThread::offload(Function<int()> blocking, Function<void(int)> done) {
  platform_.offload([this, blocking = std::move(blocking), done = std::move(done)]() mutable {
    post([this, result = blocking(), done = std::move(done)]() mutable {
      release();
      done(result);
    });
  });
  hold();
}

std::optional<TimePoint> ControlThread::step() {
  running_here = this;
  std::unique_lock lock(mutex_);
  std::vector<Task> due = std::exchange(tasks_, {});
  lock.unlock();
  while (!timers_.empty() && timers_.begin()->first <= platform_.now()) {
    due.push_back(std::move(timers_.extract(timers_.begin()).mapped()));
  }
  for (Task& task : due) attempt(task);
  due.clear();

  lock.lock();
  if (!tasks_.empty()) {
    lock.unlock();
    poller_->wait(kAtOnce);  // a stream of tasks must not starve events
    return kAtOnce;
  }
  if (stopping_ && holds_ == 0) return std::nullopt;
  return timers_.empty() ? kNever : timers_.begin()->first;
}

void ControlThread::attempt(Task& task) {
  try {
    task();
  } catch (const std::exception& error) {
    log_.write(LogLevel::error, text("RDMA control thread: ", error.what()));
  }
}

}  // namespace verbline::detail::verbs
