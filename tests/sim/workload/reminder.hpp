// One timer, from Runtime::after or Runtime::every. It checks that its task runs neither early nor late, and
// never once it is cancelled.
#pragma once
#include "tests/sim/workload/process.hpp"

namespace verbline::sim {

class Reminder : Immovable {
 public:
  // With `times` above 1 it is periodic, and its last run cancels it.
  Reminder(Process& home, Duration period, std::size_t times)
      : home_(home), period_(period), times_(times), set_at_(home.world().now()), last_run_(set_at_) {
    const auto task = [this] { run(); };
    registration_ = times == 1 ? home.runtime().after(period, task) : home.runtime().every(period, task);
  }

  bool settled() const { return runs_ == times_ || cancelled_ || !home_.running(); }
  void cancel() {
    registration_ = {};
    cancelled_ = true;
  }

  Duration patience = forever;  // how late a run may be

 private:
  void run() {
    const Shield shield;
    const TimePoint now = home_.world().now();
    require(!cancelled_ && ++runs_ <= times_, "a timer ran after its end");
    require(now >= set_at_ + period_ * static_cast<int>(runs_), "a timer ran early");
    require(now <= after(std::exchange(last_run_, now) + period_, patience), "a timer ran late");
    if (times_ > 1 && runs_ == times_) cancel();
  }

  Process& home_;
  const Duration period_;
  const std::size_t times_;
  const TimePoint set_at_;
  TimePoint last_run_;
  std::size_t runs_ = 0;
  bool cancelled_ = false;
  Registration registration_;
};

}  // namespace verbline::sim
