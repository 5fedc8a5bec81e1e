#pragma once
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/progress/context.hpp"
#include "runtime/progress/counters.hpp"
#include "runtime/progress/jobs.hpp"

namespace verbline::detail {

// One progress thread's loop, or with threads = 0 the application's. Only post(), is_mine() and the counters
// are for other threads.
class Loop : public std::enable_shared_from_this<Loop>, Immovable {
 public:
  explicit Loop(std::shared_ptr<Context>);

  // Marks this thread as doing a loop's work, where nothing may wait.
  class Inside : Immovable {
   public:
    explicit Inside(Loop& loop) : outer_(std::exchange(current_, &loop)) {}
    ~Inside() { current_ = outer_; }

   private:
    Loop* outer_;
  };
  // Lets a thread wait although it is in some loop's callback.
  class Outside : Immovable {
   public:
    Outside() = default;
    ~Outside() { current_ = outer_; }

   private:
    Loop* outer_ = std::exchange(current_, nullptr);
  };
  static Loop* current() { return current_; }
  // Whether this thread may touch what the loop owns.
  bool is_mine() const { return manual_ || current_ == this; }
  // With threads = 0, whether the application is calling from outside poll().
  bool between_polls() const { return manual_ && current_ == nullptr; }
  bool in_pass() const { return in_pass_; }  // perhaps beneath another loop's
  bool manual() const { return manual_; }
  Context& context() const { return *context_; }
  const std::shared_ptr<Context>& shared_context() const { return context_; }

  // Runs the task in a later pass, in order. Once the loop has stopped it is dropped, and this returns false.
  bool post(Task);
  // Likewise, and never ahead of a task that was posted before.
  void post(RemoteJob&, std::shared_ptr<void> owner) noexcept;

  void schedule(Job& job) {
    if (job.is_linked()) return;
    jobs_.push_back(job);
    nudge_host();
  }
  void start(ShortTimer& timer) {
    if (timer.is_linked()) return;
    timer.due = now_ + ShortTimer::kDelay;
    short_timers_.push_back(timer);
    nudge_host();
  }
  void start(Timer&, TimePoint due);
  void start_no_later_than(Timer& timer, TimePoint due) {
    if (!timer.is_linked() || due < timer.due) start(timer, due);
  }
  void watch(Watch& watch) {
    if (watch.is_linked()) return;
    watch.since_pass = passes_;
    watches_.push_back(watch);
  }
  // A writer publishes and then reads its flags with no fence in between, so the loop fences for both. After
  // note_flags_set() and fence(), every writer either sees the flags or has had its write seen.
  void note_flags_set() { fence_due_ = !manual_; }
  void fence() {
    if (std::exchange(fence_due_, false)) platform_.fence_others();
  }

  // At most a few milliseconds old within a pass; after the application's code ran, call tick() first.
  TimePoint now() const { return now_; }
  TimePoint exact_now() { return now_ = platform_.now(); }
  void tick() {
    if (const TimePoint coarse = platform_.coarse_now(); coarse != coarse_) [[unlikely]]
      on_coarse_tick(coarse);
  }
  // Keeps the loop spinning. Heartbeats and other status frames do not count.
  void note_traffic() { traffic_ = true; }
  std::uint64_t passes() const { return passes_; }

  TransportWorker& port(Transport&);
  Poller& poller() { return *poller_; }

  std::optional<TimePoint> step();  // a progress thread's Step
  // With threads = 0.
  std::size_t poll(Duration wait);
  void poll_if_overdue();
  void on_worked_between_polls() {
    if (descriptor_shared_) jobs_.empty() ? poller_->set_alarm(next_timer()) : wake();
  }
  void after_pass(Task task) { after_pass_ = std::move(task); }  // destroyed as poll() returns
  int share_descriptor();
  bool new_work_wakes_host() const { return descriptor_shared_ && current_ != this; }

  void stop() noexcept { post(stop_, nullptr); }  // from any thread: step() will end the loop's
  void dismantle();                               // afterwards, from the thread that joined it

  Counters counters;

 private:
  std::size_t pass();
  std::size_t run_tasks();
  void stop_watching(std::uint64_t since_before);
  std::size_t run_timers();
  std::size_t run_jobs();
  void on_coarse_tick(TimePoint coarse);
  void read_clock();
  bool spinning();
  TimePoint prepare_to_sleep();
  TimePoint next_timer() const;
  void wake();
  void nudge_host() {
    if (new_work_wakes_host()) wake();
  }

  static inline constinit thread_local Loop* current_ = nullptr;

  const std::shared_ptr<Context> context_;
  Platform& platform_;
  const bool manual_;
  const Duration spin_;
  std::unique_ptr<Poller> poller_;
  std::vector<std::pair<Transport*, std::unique_ptr<TransportWorker>>> ports_;

  List<Job> jobs_;
  List<ShortTimer> short_timers_;
  TimerSet timers_;
  List<Watch, Watch> watches_;
  std::vector<Task> running_tasks_;
  Task after_pass_;

  TimePoint now_;
  TimePoint coarse_{};
  TimePoint spin_until_{};
  std::uint64_t passes_ = 0;
  bool in_pass_ = false;
  bool traffic_ = false;
  bool slept_ = false;
  bool descriptors_due_ = false;
  bool descriptor_shared_ = false;
  bool fence_due_ = false;
  bool stopping_ = false;
  RemoteJob stop_{[this] { stopping_ = true; }};

  alignas(64) std::mutex mutex_;
  std::vector<Task> tasks_;
  List<RemoteJob> remote_jobs_;
  bool stopped_ = false;
  std::atomic<bool> has_tasks_{false};
  std::atomic<bool> asleep_{false};
};

// Lets another thread wake an object of a loop that may be gone by then.
class RemoteWaker : Immovable {
 public:
  RemoteWaker(Loop& loop, Task on_wake) : loop_(loop), on_wake_(std::move(on_wake)) {}
  ~RemoteWaker() {
    if (line_) line_->anchor = nullptr;
  }

  // A function for any thread, which cannot fail. It has `on_wake` run on the loop, if this still lives.
  Task waker();

 private:
  struct Line {
    explicit Line(RemoteWaker& to) : anchor(&to) {}

    RemoteWaker* anchor;
    RemoteJob job{[this] {
      if (anchor != nullptr) anchor->on_wake_();
    }};
  };

  Loop& loop_;
  Task on_wake_;
  std::shared_ptr<Line> line_;
};

}  // namespace verbline::detail
