#pragma once
#include "runtime/progress/callback_gate.hpp"
#include "runtime/progress/routine.hpp"
#include "verbline/mailbox.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Runtime::after and Runtime::every. Thread-safe.
class TimedTask final : public Routine, public RegistrationCore {
 public:
  // With a `period` of zero it runs once.
  TimedTask(Loop& loop, Duration delay, Duration period, PlainFunction<> task)
      : Routine(loop),
        due_(after(context_.platform->now(), delay)),
        period_(period),
        task_(std::move(task)) {}

  void set_paused(bool /*paused*/) override {}
  void on_handle_destroyed() noexcept override {
    end();
    wake();
  }

 private:
  void end() {
    if (gate_.close()) task_ = nullptr;
  }

  std::optional<TimePoint> run() override {
    if (!context_.shutting_down) {
      const CallbackGate::Entry entry(gate_, false);
      if (!entry) return std::nullopt;
      if (loop_->exact_now() < due_) return due_;
      context_.guard("a timer's task", task_);
      if (entry.closed_from_inside()) task_ = nullptr;
      if (period_ != Duration::zero() && task_) {
        const TimePoint now = loop_->exact_now();
        return due_ = after(now, period_ - (now - due_) % period_);
      }
    }
    end();  // the task may hold the handle
    return std::nullopt;
  }

  TimePoint due_;
  const Duration period_;
  PlainFunction<> task_;
  CallbackGate gate_;
};

}  // namespace verbline::VERBLINE_ABI::detail
