#pragma once

#include "runtime/context/counters.hpp"
#include "runtime/progress/jobs.hpp"
#include "runtime/progress/remote_queue.hpp"
#include "runtime/progress/spin_judge.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One progress thread's loop, or with threads = 0 the application's. Only remote(), is_mine(), recall(),
// stop() and the counters are for other threads.
class Loop : public std::enable_shared_from_this<Loop>, Immovable {
 public:
  explicit Loop(std::shared_ptr<Context>, unsigned index = 0);

  // Marks this thread as doing a loop's work, where nothing may wait; or with null, as doing none.
  class Inside : Immovable {
   public:
    explicit Inside(Loop* loop)
        : outer_(std::exchange(current_, loop)), hold_(loop != nullptr ? &loop->releases_ : nullptr) {}
    ~Inside() { current_ = outer_; }

   private:
    Loop* outer_;
    HeldReleases::Scope hold_;
  };
  static Loop* current() { return current_; }
  // For the child of a fork() in a callback, which never returns to its loop.
  static void leave_for_good() {
    current_ = nullptr;
    HeldReleases::current = nullptr;
  }
  // Holds the loop on an application's thread, if it has been offered and is free. No callback runs there.
  class Borrowed : Immovable {
   public:
    explicit Borrowed(Loop* loop) : loop_(loop != nullptr && loop->try_borrow() ? loop : nullptr) {}
    ~Borrowed() {
      if (loop_ != nullptr) loop_->give_back();
    }
    explicit operator bool() const { return loop_ != nullptr; }

    // Runs passes until `done` holds, the deadline passes, or the progress thread is needed. Whoever makes
    // `done` true after `before_sleep` must wake the loop.
    template <class Done, class BeforeSleep>
    void run_until(Done done, TimePoint deadline, BeforeSleep before_sleep) const {
      ++loop_->borrowed_waits_;
      for (std::size_t work = loop_->poll_unarmed(); !done(); work = loop_->poll_unarmed()) {
        if (loop_->needs_progress_thread() || loop_->now_ >= deadline) return;
        if (loop_->stays_awake(work)) continue;
        const TimePoint until = loop_->prepare_to_sleep();
        before_sleep();
        if (until != kAtOnce && !done()) loop_->sleep(std::min(until, deadline));
      }
    }
    // Runs `begin` as the loop's own work and transmits. Only then does a pass look at the links.
    template <class Begin>
    void work_off(Begin begin) const {
      {
        const Inside inside(loop_);
        loop_->tick();
        loop_->context().guard("the progress loop", [&] {
          begin();
          loop_->run_local_work();
        });
      }
      loop_->poll_unarmed();
    }
    void count_as_pass() const { ++loop_->passes_; }

   private:
    Loop* const loop_;
  };

  // Stands round a call that may leave work for a loop. If that has been offered, this thread does the work
  // as the call ends.
  class Serving : Immovable {
   public:
    explicit Serving(Loop* loop)
        : loop_(loop),
          outer_(std::exchange(RemoteQueue::served_here, loop != nullptr ? &loop->remote_ : nullptr)) {}
    ~Serving() {
      RemoteQueue::served_here = outer_;
      if (loop_ != nullptr && loop_->may_offer_ && loop_->remote_.has_work()) loop_->serve_here();
    }

   private:
    Loop* const loop_;
    const RemoteQueue* const outer_;
  };

  // Counts a thread that sleeps until this loop has done something, so that the loop is not left free
  // meanwhile.
  class Awaited : Immovable {
   public:
    explicit Awaited(Loop* loop) : loop_(loop) {
      if (loop_ == nullptr) return;
      ++loop_->waiters_;
      ++loop_->waits_begun_;
      loop_->lease_.recall();
    }
    ~Awaited() {
      if (loop_ != nullptr) --loop_->waiters_;
    }

   private:
    Loop* const loop_;
  };
  // For a waiter that could have run the loop itself. True if it will be woken at the end of this pass
  // instead, once the loop has been offered. On one core it would else be back before the loop was free.
  bool wake_after_offering(std::atomic<std::uint32_t>& word) {
    if (!may_offer_ || !in_pass_ || calls_application_ || is_borrowed() || now_ < keep_until_ ||
        waiters_ != 1 || to_wake_ != nullptr)
      return false;
    to_wake_ = &word;
    waits_begun_when_woken_ = waits_begun_;
    return true;
  }
  bool is_borrowed() const { return held_while_borrowed_ != nullptr; }
  // Before a handler runs. False on a borrower. A loop that runs handlers is not offered for a while, since
  // the next of them would have to wait for its return.
  [[nodiscard]] bool admit_handler() {
    if (!may_offer_) return true;
    if (is_borrowed()) return false;
    keep_until_ = now_ + kKeptAfterHandler;
    wake_waiter();
    return true;
  }

  // For any thread that expects progress but will not wait for it, so that the loop is not left free.
  void recall() noexcept { lease_.recall(); }

  // Whether this thread may touch what the loop owns.
  bool is_mine() const { return manual_ || current_ == this; }
  // With threads = 0, whether the application is calling from outside poll().
  bool between_polls() const { return manual_ && current_ == nullptr; }
  bool in_pass() const { return in_pass_; }  // perhaps beneath another loop's
  bool manual() const { return manual_; }
  unsigned index() const { return index_; }
  Context& context() const { return *context_; }
  const std::shared_ptr<Context>& shared_context() const { return context_; }
  RemoteQueue& remote() { return remote_; }

  // Later in this pass, in this order.
  void schedule(Job& job) { enqueue(jobs_, job); }
  void defer(Callback& callback, std::shared_ptr<void> owner = nullptr) {
    callback.owner = std::move(owner);
    enqueue(callbacks_, callback);
  }
  void schedule_transmit(Job& job) { enqueue(transmits_, job); }
  // The application's code runs only from here: the Callbacks that are due, once the protocol's work is done.
  std::size_t call_application();
  // Likewise, and then `deliver`, whose handler reads its messages in a frame before the link takes that
  // back.
  template <class Deliver>
  [[gnu::always_inline]] void call_application(Deliver deliver) {
    if (!callbacks_.empty() || !releases_.empty()) [[unlikely]]
      call_application();
    const HeldReleases::Scope unheld(held_while_borrowed_);
    deliver();
  }
  // For work that could go on for ever, such as a coroutine's. False once this pass has had enough of it.
  bool spend_budget();
  bool holds_releases() const { return !releases_.empty(); }  // of Buffers; they run before any Callback

  void start(ShortTimer& timer) {
    if (!timer.is_linked()) timer.due = now_ + ShortTimer::kDelay;
    timers_due_at_ = std::min(timers_due_at_, timer.due);
    enqueue(short_timers_, timer);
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
    if (std::exchange(fence_due_, false)) fence_writers();
  }
  // One of the flags that were set is for a writer that may not be fencing for itself.
  void note_trusting_writer() { has_trusting_writer_ = true; }

  // At most a few milliseconds old within a pass; after the application's code ran, call tick() first.
  TimePoint now() const { return now_; }
  TimePoint exact_now() { return now_ = platform_.now(); }
  void tick() {
    if (const TimePoint coarse = platform_.coarse_now(); coarse != coarse_) [[unlikely]]
      on_coarse_tick(coarse);
  }
  // Keeps the loop spinning. Heartbeats and other status frames do not count.
  void note_traffic() { traffic_ = true; }
  // Counts the unfinished reads under a grant. A thread that waits spins longer meanwhile.
  void note_short_read(bool begun) { begun ? ++short_reads_ : --short_reads_; }
  std::uint64_t passes() const { return passes_; }
  unsigned borrowed_waits() const { return borrowed_waits_; }  // changes with each wait of a borrower

  TransportWorker& worker_of(Transport&);
  void trim_transports() {
    for (auto& [transport, worker] : transports_) worker->trim();
  }
  Poller& poller() { return *poller_; }

  std::optional<TimePoint> step();  // a progress thread's Step
  // With threads = 0.
  std::size_t poll(Duration wait);
  std::size_t poll_unarmed();  // the shared descriptor then tells nothing until poll(), or a wake()
  void poll_if_overdue();
  void on_worked_between_polls() {
    if (descriptor_shared_) has_local_work() ? remote_.wake() : poller_->set_alarm(next_timer());
  }
  void after_pass(Task task) { after_pass_ = std::move(task); }  // destroyed as poll() returns
  int share_descriptor();
  bool new_work_wakes_host() const { return descriptor_shared_ && current_ != this; }

  void stop() noexcept { stop_.post(nullptr); }  // step() will end the thread
  void dismantle();                              // afterwards, from the thread that joined it

  Counters counters;

 private:
  template <class Item>
  void enqueue(List<Item>& list, Item& item) {
    if (item.is_linked()) return;
    list.push_back(item);
    if (new_work_wakes_host()) remote_.wake();
  }
  bool has_local_work() const {
    return !jobs_.empty() || !callbacks_.empty() || !transmits_.empty() || !releases_.empty();
  }
  std::size_t pass();
  void look_around();
  bool try_borrow() {
    if (current_ != nullptr || !lease_.try_borrow()) return false;
    held_while_borrowed_ = &releases_;
    return true;
  }
  void give_back() noexcept;
  void serve_here() noexcept;
  bool needs_progress_thread() const { return stopping_ || !callbacks_.empty() || !releases_.empty(); }
  void offer();
  // The word may be gone by now, which the kernel does not mind.
  void wake_waiter() {
    if (to_wake_ != nullptr) [[unlikely]]
      platform_.unpark(*std::exchange(to_wake_, nullptr));
  }
  void note_calling(bool application);
  std::size_t run_internal_callbacks();
  void sleep(TimePoint until);
  std::size_t serve_others();
  std::size_t run_local_work();
  std::size_t poll_and_arm(Duration wait);
  void stop_watching(std::uint64_t since_before);
  void fence_writers();
  std::size_t run_timers();
  void on_coarse_tick(TimePoint coarse);
  void read_clock();
  bool spinning();
  bool spin_is_over() const;
  bool yield();
  // While spins do not pay, neither does the pass that would only find that there is no more work.
  bool stays_awake(std::size_t work) {
    return (work != 0 && !(spin_judge_.is_skipping() && watches_.empty())) || spinning();
  }
  TimePoint prepare_to_sleep();
  TimePoint next_timer() const;

  static constexpr Duration kKeptAfterHandler = 500ms;
  static constexpr Duration kKeptAfterRecall = 20ms;

  static inline constinit thread_local Loop* current_ = nullptr;

  const std::shared_ptr<Context> context_;
  Platform& platform_;
  const unsigned index_;
  const bool manual_;
  const Duration spin_;
  const bool may_offer_;
  std::unique_ptr<Poller> poller_;
  std::vector<std::pair<Transport*, std::unique_ptr<TransportWorker>>> transports_;

  List<Job> jobs_;
  List<Callback> callbacks_;
  HeldReleases releases_;
  List<Job> transmits_;
  List<ShortTimer> short_timers_;
  TimerSet timers_;
  List<Watch, Watch> watches_;
  Task after_pass_;

  TimePoint timers_due_at_ = kNever;  // no timer is due before that
  TimePoint now_;
  TimePoint coarse_{};
  TimePoint spin_until_{};
  TimePoint yield_at_{};
  std::uint64_t passes_ = 0;
  struct {
    std::uint64_t pass = UINT64_MAX;
    TimePoint began{};
    unsigned spent = 0;
  } budget_;
  SpinJudge spin_judge_;
  YieldJudge yield_judge_;
  CoreJudge core_judge_;
  TimePoint keep_until_{};  // the loop is not offered before then
  std::atomic<std::uint32_t>* to_wake_ = nullptr;
  HeldReleases* held_while_borrowed_ = nullptr;  // since `released` callbacks must not run on a borrower
  unsigned waits_begun_when_woken_ = 0;
  unsigned borrowed_waits_ = 0;
  std::size_t short_reads_ = 0;
  bool in_spin_ = false;
  bool in_pass_ = false;
  bool calls_application_ = false;
  bool traffic_ = false;
  bool slept_ = false;
  bool descriptors_due_ = false;
  bool descriptor_shared_ = false;
  bool fence_due_ = false;
  bool has_trusting_writer_ = false;
  bool stopping_ = false;

  alignas(64) Lease lease_{platform_};
  std::atomic<unsigned> waiters_{0};
  std::atomic<unsigned> waits_begun_{0};
  RemoteQueue remote_{*poller_, lease_};
  RemoteJob stop_{remote_, [this] { stopping_ = true; }};
};

// For a call that would have to wait while Loop::current() is set.
[[noreturn]] void throw_would_deadlock(std::string_view operation);

// Lets another thread wake an object of a loop that may be gone by then.
class RemoteWaker : Immovable {
 public:
  RemoteWaker(Loop& loop, Action on_wake) : loop_(loop), on_wake_(on_wake) {}
  ~RemoteWaker() {
    if (shared_) shared_->target = nullptr;
  }

  // A function for any thread, which cannot fail. It has `on_wake` run on the loop, if this still lives.
  Task waker() {
    if (!shared_) shared_ = std::make_shared<Shared>(*this);
    return [shared = shared_] { shared->job.post(shared); };
  }

 private:
  struct Shared {
    explicit Shared(RemoteWaker& waker) : target(&waker) {}

    RemoteWaker* target;
    std::shared_ptr<Loop> loop = target->loop_.shared_from_this();
    RemoteJob job{loop->remote(), [this] { target != nullptr ? target->on_wake_() : void(); }};
  };

  Loop& loop_;
  Action on_wake_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace verbline::VERBLINE_ABI::detail
