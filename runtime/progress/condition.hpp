#pragma once
#include <atomic>

#include "runtime/progress/loop.hpp"
#include "verbline/detail/waiting/alarm.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ConditionAlarm;

// Where application threads wait for a condition that a loop makes true, and where alarms are set for it.
// With threads = 0 those that wait drive the loop.
class Condition : Immovable {
 public:
  // A thread that waits may run `worker` itself. That is the loop which makes the condition true, if only one
  // does.
  explicit Condition(Context& context, Loop* worker = nullptr) : context_(context), worker_(worker) {}

  // After changing the condition. It makes a system call only if somebody sleeps.
  void notify() {
    const std::uint32_t seen =
        context_.manual() ? word_.load(std::memory_order_relaxed) : word_.fetch_add(kStep);
    if ((seen & (kSleepers | kAlarms | kBorrower)) != 0) wake(seen);
  }

  // For a condition without alarms that comes true once. Its waiter may destroy it as soon as it has ended.
  void end() noexcept;
  bool has_ended() const { return (word_.load(std::memory_order_acquire) & kEnded) != 0; }

  // A change wakes only the first of the alarms that are set `in_turn`. That one passes the turn on after its
  // task, unless the task has set it again. So many waiters for little room cost no more than a few.
  enum class Woken : std::uint8_t { with_all, in_turn };
  // It keeps `owner`, which has this, and runs its tasks on `home`.
  std::shared_ptr<Alarm> make_alarm(std::shared_ptr<const void> owner, Loop& home, Woken = Woken::with_all);
  // The calling loop if it is of the same runtime, so that a coroutine stays on its thread.
  Loop& here_or(Loop& other) const {
    Loop* here = Loop::current();
    return here != nullptr && &here->context() == &context_ ? *here : other;
  }

  // A writer that waits for room is better served by the progress thread, which works while it writes.
  enum class Works : std::uint8_t { if_it_can, never };

  // How long to wait. A timeout becomes a deadline when the first wait begins, and later waits keep to that.
  struct Patience {
    static Patience until(TimePoint end) { return {end == kNever ? forever : end.time_since_epoch(), end}; }

    Duration timeout;
    TimePoint deadline = kNever;
  };

  // Whether `done` held within the timeout. Throws would_deadlock rather than wait in a callback.
  template <class Done>
  bool wait(std::string_view operation, Duration timeout, Done done, Works works = Works::if_it_can) {
    Patience patience{timeout};
    return wait(operation, patience, done, works);
  }
  template <class Done>
  bool wait(std::string_view operation, Patience& patience, Done done, Works works = Works::if_it_can) {
    if (done()) return true;
    Duration timeout = patience.timeout;
    if (Loop::current() != nullptr) {
      if (timeout > Duration::zero()) throw_would_deadlock(operation);
      return false;
    }
    Platform& platform = *context_.platform;
    const bool timed = timeout != forever && timeout > Duration::zero();
    if (timed && patience.deadline == kNever) {
      patience.deadline = after(platform.now(), timeout);
    } else if (timed && context_.manual()) {
      timeout = patience.deadline - platform.now();
    }
    do {
      if (context_.manual()) {
        if (context_.manual_loop == nullptr) return done();
        context_.manual_loop->poll(timeout);
      } else if (timeout > Duration::zero()) {
        work_or_sleep(done, patience.deadline, works);
      }
      if (done()) return true;
      if (timed) timeout = patience.deadline - platform.now();
    } while (timeout > Duration::zero());
    return false;
  }

 private:
  friend ConditionAlarm;
  struct Listed : ListHook<> {};
  // Says that this thread waits for the condition, and runs the loop that brings it about.
  struct Borrower : Immovable {
    explicit Borrower(const Condition& awaited) { of_this_thread = &awaited; }
    ~Borrower() { of_this_thread = nullptr; }
    static inline constinit thread_local const Condition* of_this_thread = nullptr;
  };

  static constexpr std::uint32_t kSleepers = 1;
  static constexpr std::uint32_t kAlarms = 2;
  static constexpr std::uint32_t kWouldWork = 4;  // a sleeper would borrow the loop if it could
  static constexpr std::uint32_t kBorrower = 8;   // one has, and may sleep in its poller
  static constexpr std::uint32_t kEnded = 16;
  static constexpr std::uint32_t kStep = 32;

  template <class Done>
  void work_or_sleep(Done done, TimePoint deadline, Works works) {
    if (const Loop::Borrowed loop(works == Works::if_it_can ? worker_ : nullptr); loop) {
      bool slept = false;
      const Borrower borrower(*this);
      loop.run_until(done, deadline,
                     [&] { (void)(std::exchange(slept, true) || word_.fetch_or(kBorrower)); });
      if (slept) word_.fetch_and(~kBorrower);
      return;
    }
    const Loop::Awaited awaited(worker_);
    const std::uint32_t flags = works == Works::if_it_can ? kSleepers | kWouldWork : kSleepers;
    const std::uint32_t seen = word_.fetch_or(flags) | flags;
    if (!done()) context_.platform->park(word_, seen, deadline);
  }
  static void wake_threads(Platform&, Loop* worker, std::atomic<std::uint32_t>& word,
                           std::uint32_t seen) noexcept;
  void wake(std::uint32_t seen) noexcept;
  void wake_next_in_line(std::unique_lock<std::mutex>&) noexcept;

  Context& context_;
  Loop* const worker_;
  std::atomic<std::uint32_t> word_{0};
  std::mutex alarms_mutex_;  // also for their states
  List<Listed> alarms_;
  List<Listed> line_;
};

}  // namespace verbline::VERBLINE_ABI::detail
