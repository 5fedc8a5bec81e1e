#include "transport/verbs/device/control_thread.hpp"

#include <algorithm>
#include <exception>

#include "base/failure.hpp"
#include "base/text.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {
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
  Spare<Task> place;
  post(place, std::move(task));
}

void ControlThread::post(Spare<Task>& place, Task task) noexcept {
  const std::lock_guard lock(mutex_);
  place.append_to(tasks_, std::move(task));
  if (tasks_.size() == 1 && running_here != this) poller_->wake();
}

void ControlThread::run(Task task) {
  Spare<Task> place;
  run(place, std::move(task));
}

void ControlThread::run(Spare<Task>& place, Task task) {
  if (running_here == this) return task();
  bool ran = false;
  std::exception_ptr thrown;
  post(place, [&] {
    try {
      task();
    } catch (...) {
      thrown = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    ran = true;
    task_ran_.notify_all();
  });
  std::unique_lock lock(mutex_);
  task_ran_.wait(lock, [&] { return ran; });
  if (thrown) std::rethrow_exception(thrown);
}

void ControlThread::start_timer(Timer& timer, Duration delay) noexcept {
  if (timer.is_linked()) return;
  timer.due = after(platform_.now(), delay);
  const auto is_later = [&](const Timer& other) { return other.due > timer.due; };
  timers_.insert(std::find_if(timers_.begin(), timers_.end(), is_later), timer);
}

void ControlThread::offload(Task dial, Task done) {
  Task finish = [this, done = std::move(done)]() mutable {
    release();
    done();
  };
  platform_.offload(Chore::dial, [this, dial = std::move(dial), finish = std::move(finish),
                                  place = Spare<Task>()]() mutable {
    dial();
    post(place, std::move(finish));
  });
  hold();
}

std::optional<TimePoint> ControlThread::step() {
  running_here = this;
  std::unique_lock lock(mutex_);
  std::list<Task> due = std::exchange(tasks_, {});
  lock.unlock();
  for (Task& task : due) attempt(task);
  due.clear();
  const TimePoint now = platform_.now();
  while (!timers_.empty() && timers_.front().due <= now) attempt(take_front(timers_).task);

  lock.lock();
  if (!tasks_.empty()) {
    lock.unlock();
    poller_->wait(kAtOnce);  // a stream of tasks must not starve events
    return kAtOnce;
  }
  if (stopping_ && holds_ == 0) return std::nullopt;
  return timers_.empty() ? kNever : timers_.front().due;
}

void ControlThread::attempt(Task& task) {
  try {
    task();
  } catch (const std::exception& error) {
    if_memory_allows(
        [&] { log_.write(LogLevel::error, fmt::format("RDMA control thread: {}", error.what())); });
  }
}

}  // namespace verbline::detail::verbs
