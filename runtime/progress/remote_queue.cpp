#include "runtime/progress/remote_queue.hpp"

namespace verbline::VERBLINE_ABI::detail {

RemoteJob::RemoteJob(RemoteQueue& queue, Action task) : queue_(queue), task_(task) {
  const std::lock_guard lock(queue.mutex_);
  for (; queue.nodes_ <= queue.live_jobs_; ++queue.nodes_) queue.jobs_.reserve(1);
  ++queue.live_jobs_;
}

void RemoteJob::post(std::shared_ptr<void> owner) noexcept {
  RemoteQueue& queue = queue_;
  if (queued_.exchange(true)) return;
  owner_ = owner;  // the copy keeps the queue alive while the loop may already be running the job
  queue.jobs_.bounded_push(this);
  queue.has_work_ = true;
  queue.closed_ ? queue.drop_jobs() : queue.wake();
}

bool RemoteQueue::add(Task task, bool is_guest) {
  {
    const std::lock_guard lock(mutex_);
    if (closed_ || (is_guest && !takes_guests_)) return false;
    tasks_.push_back(std::move(task));
    has_work_ = has_tasks_ = true;
  }
  wake();
  return true;
}

void RemoteQueue::refuse_guests() {
  const std::lock_guard lock(mutex_);
  takes_guests_ = false;
}

void RemoteQueue::wake() {
  if (served_here == this && lease_.is_free()) return;
  lease_.recall();
  if (!asleep_ || !asleep_.exchange(false)) return;
  const std::lock_guard lock(mutex_);
  if (!closed_) poller_.wake();
}

bool RemoteQueue::closed() {
  const std::lock_guard lock(mutex_);
  return closed_;
}

std::size_t RemoteQueue::run(Context& context) {
  (void)has_work_.exchange(false);  // a plain store could land after the look at the queue
  List<RemoteJob> jobs;  // taken first, so that every task that was posted before one of them is seen
  jobs_.consume_all([&](RemoteJob* job) { jobs.push_back(*job); });
  if (has_tasks_.exchange(false)) {
    const std::lock_guard lock(mutex_);
    running_tasks_.swap(tasks_);
  }
  for (Task& task : running_tasks_) context.guard("the progress loop", Task(std::move(task)));
  std::size_t count = running_tasks_.size();
  running_tasks_.clear();
  for (; !jobs.empty(); ++count) {
    RemoteJob& job = take_front(jobs);
    const std::shared_ptr<void> owner = std::move(job.owner_);
    (void)job.queued_.exchange(false);  // which also shows us what everyone who asked had done
    context.guard("the progress loop", job.task_);
  }
  return count;
}

bool RemoteQueue::try_sleep() {
  asleep_ = true;
  return !has_work_;
}

bool RemoteQueue::try_close() {
  {
    const std::lock_guard lock(mutex_);
    if (has_work_) return false;
    closed_ = true;
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);  // whoever has not seen that, we see
  drop_jobs();
  return true;
}

void RemoteQueue::drop_jobs() {
  jobs_.consume_all([](RemoteJob* job) {
    (void)job->queued_.exchange(true);
    std::exchange(job->owner_, {});
  });
}

}  // namespace verbline::VERBLINE_ABI::detail
