#pragma once
#include <boost/lockfree/queue.hpp>
#include <mutex>
#include <vector>

#include "base/list.hpp"
#include "runtime/context/context.hpp"
#include "runtime/progress/jobs.hpp"
#include "runtime/progress/lease.hpp"

namespace verbline::VERBLINE_ABI::detail {

class RemoteJob;

// How other threads hand work to a loop, and wake it. Tasks are rare and take a lock; jobs take none.
class RemoteQueue : Immovable {
 public:
  RemoteQueue(Poller& poller, Lease& lease) : poller_(poller), lease_(lease) {}

  // The queue whose work this thread is about to look for itself, so that its posts need recall nobody.
  static inline constinit thread_local const RemoteQueue* served_here = nullptr;

  // Any thread. Once the queue is closed, a task is dropped.
  void post(Task task) { (void)add(std::move(task), false); }
  // For the application's tasks, which could post each other for ever. It runs if this returns true.
  [[nodiscard]] bool post_for_guest(Task task) { return add(std::move(task), true); }
  void wake();
  bool closed();  // if not, whatever was posted before this call will run

  // The loop.
  bool has_work() const { return has_work_; }
  std::size_t run(Context&);
  bool try_sleep();  // false if work has come
  void stay_awake() { asleep_.store(false, std::memory_order_relaxed); }
  bool try_close();  // likewise
  void refuse_guests();

 private:
  friend RemoteJob;

  bool add(Task, bool is_guest);
  void drop_jobs();

  Poller& poller_;
  Lease& lease_;
  std::vector<Task> running_tasks_;
  boost::lockfree::queue<RemoteJob*> jobs_{0};  // has a node for each RemoteJob, so a push never allocates
  std::atomic<std::size_t> live_jobs_{0};
  std::atomic<bool> has_work_{false};
  std::atomic<bool> has_tasks_{false};
  std::atomic<bool> asleep_{false};
  std::atomic<bool> closed_{false};

  std::mutex mutex_;  // for what follows, and so that the poller outlives a wake()
  std::vector<Task> tasks_;
  std::size_t nodes_ = 0;
  bool takes_guests_ = true;
};

// Work for a loop that any thread may ask for. It must not outlive its queue.
class RemoteJob : public ListHook<>, Immovable {
 public:
  RemoteJob(RemoteQueue&, Action);
  ~RemoteJob() { --queue_.live_jobs_; }

  // Cannot fail, and counts once however often it is done before the work begins. The work never overtakes a
  // task that was posted before. `owner` is kept until then.
  void post(std::shared_ptr<void> owner) noexcept;

 private:
  friend RemoteQueue;

  RemoteQueue& queue_;
  Action task_;
  std::shared_ptr<void> owner_;
  std::atomic<bool> queued_{false};
};

}  // namespace verbline::VERBLINE_ABI::detail
