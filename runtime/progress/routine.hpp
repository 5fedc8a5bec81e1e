#pragma once
#include "runtime/progress/loop.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Work that a loop does again and again, as a Callback: when any thread wakes it, and at the time that it
// asks for. While it waits for a time it keeps itself alive, and a shutdown then has it run once more.
class Routine : public std::enable_shared_from_this<Routine>, public Interface {
 public:
  void wake() noexcept { woken_.post(shared_from_this()); }
  PlainFunction<> waker() {  // for any thread; it does not keep this alive
    return [weak = weak_from_this()] {
      if (const auto routine = weak.lock()) routine->wake();
    };
  }

 protected:
  explicit Routine(Loop& loop) : loop_(loop.shared_from_this()) { timer_.fires_at_shutdown = true; }

  // Returns when to run again at the latest, or nothing if only a wake() matters. It may run early, and it
  // runs again soon if it throws std::bad_alloc.
  virtual std::optional<TimePoint> run() = 0;

  const std::shared_ptr<Loop> loop_;
  Context& context_ = loop_->context();

 private:
  void run_soon() {
    timer_.cancel();
    loop_->defer(run_, shared_from_this());
  }

  std::optional<TimePoint> run_or_retry() try { return run(); } catch (const std::bad_alloc&) {
    return loop_->now() + 10ms;
  }

  void run_now() {
    const std::optional<TimePoint> next = run_or_retry();
    const bool waits = next && !context_.shutting_down;
    loop_->start(timer_, waits ? std::min(*next, loop_->now() + 24h) : kNever);
    self_ = waits ? shared_from_this() : nullptr;
  }

  std::shared_ptr<Routine> self_;
  RemoteJob woken_{loop_->remote(), [this] { run_soon(); }};
  Timer timer_{[this] { run_soon(); }};
  Callback run_{[this] { run_now(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail
