#include "runtime/progress/condition.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ConditionAlarm final : public Alarm,
                             public Condition::Listed,
                             public std::enable_shared_from_this<ConditionAlarm> {
 public:
  ConditionAlarm(Condition& condition, std::shared_ptr<const void> owner, Loop& home, Condition::Woken woken)
      : owner_(std::move(owner)), condition_(condition), home_(home.shared_from_this()), woken_(woken) {
    timeout_.fires_at_shutdown = true;
  }

  void prepare() noexcept override {
    const std::lock_guard lock(condition_.alarms_mutex_);
    rung_ = false;
    steps_seen_ = condition_.word_ / Condition::kStep;
  }
  void set(Task task, Duration timeout) noexcept override {
    const std::shared_ptr<ConditionAlarm> self = shared_from_this();
    std::unique_lock lock(condition_.alarms_mutex_);
    task_ = std::move(task);
    deadline_ = timeout == forever ? kNever : after(home_->context().platform->now(), timeout);
    const bool changed = condition_.word_.fetch_or(Condition::kAlarms) / Condition::kStep != steps_seen_;
    due_ = changed || rung_;
    if (!due_) {
      List<Listed>& list = woken_ == Condition::Woken::in_turn ? condition_.line_ : condition_.alarms_;
      std::exchange(has_turn, false) ? list.push_front(*this) : list.push_back(*this);
      self_ = self;
    }
    const bool needs_loop = due_ || deadline_ != kNever;
    lock.unlock();
    if (needs_loop) tell_loop();
  }
  void ring() noexcept override {
    std::unique_lock lock(condition_.alarms_mutex_);
    rung_ = true;
    if (is_linked()) go_off(lock);
  }
  Duration now() const override { return home_->context().platform->now().time_since_epoch(); }

  void go_off(std::unique_lock<std::mutex>& lock) noexcept {
    const std::shared_ptr<ConditionAlarm> self = std::move(self_);
    unlink();
    due_ = true;
    lock.unlock();
    tell_loop();
  }

  bool has_turn = false;

 private:
  void tell_loop() noexcept {
    if (Loop::current() == home_.get() && home_->spend_budget()) return review();
    told_.post(shared_from_this());
    if (home_->remote().closed()) run_here();
  }
  // One after another, since each task may set the next alarm, for as long as a mailbox has messages.
  void run_here() noexcept {
    thread_local std::shared_ptr<ConditionAlarm>* waiting = nullptr;
    if (waiting != nullptr) {
      if (!waits_here_.exchange(true)) next_here_ = std::exchange(*waiting, shared_from_this());
      return;
    }
    std::shared_ptr<ConditionAlarm> first;
    waiting = &first;
    run();
    while (const std::shared_ptr<ConditionAlarm> alarm = std::move(first)) {
      first = std::move(alarm->next_here_);
      alarm->waits_here_ = false;
      alarm->run();
    }
    waiting = nullptr;
  }
  void review() noexcept {
    const std::lock_guard lock(condition_.alarms_mutex_);
    timeout_.cancel();
    if (due_) home_->defer(run_, shared_from_this());
    if (is_linked()) home_->start(timeout_, deadline_);
  }
  void on_timeout() noexcept {
    timeout_.cancel();
    ring();
  }
  void run() noexcept {
    std::unique_lock lock(condition_.alarms_mutex_);
    if (!std::exchange(due_, false)) return;
    Task task = std::move(task_);
    lock.unlock();
    home_->context().guard("a coroutine or callback", task);
    task = {};  // without the lock, since it may hold the last copy of a handle
    if (woken_ != Condition::Woken::in_turn) return;
    lock.lock();
    if (std::exchange(has_turn, false)) condition_.wake_next_in_line(lock);
  }

  const std::shared_ptr<const void> owner_;
  Condition& condition_;
  const std::shared_ptr<Loop> home_;
  const Condition::Woken woken_;
  std::shared_ptr<ConditionAlarm> self_;  // while it is listed
  Task task_;
  TimePoint deadline_ = kNever;
  std::uint32_t steps_seen_ = 0;
  std::shared_ptr<ConditionAlarm> next_here_;
  std::atomic<bool> waits_here_{false};
  bool rung_ = false;
  bool due_ = false;
  RemoteJob told_{home_->remote(), [this] { review(); }};
  Callback run_{[this] { run(); }};
  Timer timeout_{[this] { on_timeout(); }};
};

std::shared_ptr<Alarm> Condition::make_alarm(std::shared_ptr<const void> owner, Loop& home, Woken woken) {
  return std::make_shared<ConditionAlarm>(*this, std::move(owner), home, woken);
}

// It does not touch the word, which may be gone.
void Condition::wake_threads(Platform& platform, Loop* worker, std::atomic<std::uint32_t>& word,
                             std::uint32_t seen) noexcept {
  const bool on_worker = worker != nullptr && Loop::current() == worker;
  if ((seen & kBorrower) != 0 && !on_worker) worker->remote().wake();
  if ((seen & kSleepers) != 0 &&
      ((seen & kWouldWork) == 0 || !on_worker || !worker->wake_after_offering(word)))
    platform.unpark(word);
}

void Condition::end() noexcept {
  if (Borrower::of_this_thread == this) return word_.store(kEnded, std::memory_order_relaxed);
  Platform& platform = *context_.platform;
  Loop* const worker = worker_;
  wake_threads(platform, worker, word_, word_.fetch_add(kEnded));
}

// Those that are set again meanwhile wait for the next change.
void Condition::wake(std::uint32_t seen) noexcept {
  if ((seen & kSleepers) != 0) word_.fetch_and(~(kSleepers | kWouldWork));
  wake_threads(*context_.platform, worker_, word_, seen);
  if ((seen & kAlarms) == 0) return;
  std::unique_lock lock(alarms_mutex_);
  if (line_.empty()) word_.fetch_and(~kAlarms);
  List<Listed> due = std::move(alarms_);
  for (; !due.empty(); lock.lock()) static_cast<ConditionAlarm&>(due.front()).go_off(lock);
  wake_next_in_line(lock);
}

void Condition::wake_next_in_line(std::unique_lock<std::mutex>& lock) noexcept {
  if (line_.empty()) return;
  auto& next = static_cast<ConditionAlarm&>(line_.front());
  next.has_turn = true;
  next.go_off(lock);
}

}  // namespace verbline::VERBLINE_ABI::detail
