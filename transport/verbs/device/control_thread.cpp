#include "transport/verbs/device/control_thread.hpp"

#include <algorithm>
#include <exception>

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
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

void ControlThread::post(Task task, Spare<Task>&& place) noexcept {
  const std::lock_guard lock(mutex_);
  place.append_to(tasks_, std::move(task));
  if (tasks_.size() == 1 && running_here != this) poller_->wake();
}

void ControlThread::run(Task task, Spare<Task>&& place) {
  if (running_here == this) return task();
  bool ran = false;
  std::exception_ptr thrown;
  const auto run_and_tell = [&] {
    try {
      task();
    } catch (...) {
      thrown = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    ran = true;
    task_ran_.notify_all();
  };
  post(run_and_tell, std::move(place));
  std::unique_lock lock(mutex_);
  task_ran_.wait(lock, [&] { return ran; });
  if (thrown) std::rethrow_exception(thrown);
}

void ControlThread::start_timer(Timer& timer, Duration delay) noexcept {
  if (timer.is_linked()) return;
  timer.due = after(platform_.now(), delay);
  timers_.insert(std::ranges::upper_bound(timers_, timer.due, {}, &Timer::due), timer);
}

void ControlThread::offload(Task dial, Task done) {
  Task finish = [this, done = std::move(done)]() mutable {
    release();
    done();
  };
  platform_.offload(Chore::dial, [this, dial = std::move(dial), finish = std::move(finish),
                                  place = Spare<Task>()]() mutable {
    dial();
    post(std::move(finish), std::move(place));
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

void ControlThread::attempt(Task& task) try { task(); } catch (const std::exception& error) {
  log_.report("RDMA control thread", error);
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
