#pragma once

#include <algorithm>
#include <utility>

#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Decides whether a thread that has run out of work should poll for a while before it sleeps. That pays only
// if the thread that it waits for is running on another core. So after spins that found nothing it skips more
// and more of them, and one that finds something ends that.
class SpinJudge {
 public:
  bool may_spin() {
    if (skips_left_ == 0) return true;
    --skips_left_;
    return false;
  }
  bool is_skipping() const { return skips_left_ != 0; }
  void handle_paid() { skips_ = 0; }
  void handle_wasted() {
    skips_left_ = skips_ / 2;  // so the ends of two bursts in a row cost no skip
    skips_ = std::min(2 * skips_ + 1, 2 * kMostSkips);
  }

 private:
  static constexpr unsigned kMostSkips = 512;

  unsigned skips_ = 0;
  unsigned skips_left_ = 0;
};

// The thread that is waited for may be waiting for this core. Yielding to it costs far less than to sleep and
// be woken. But an unrelated thread would keep the core for its whole time slice. So after a long yield there
// is none for as long as it took, and after repeated ones for up to a hundred times as long.
class YieldJudge {
 public:
  bool may_yield(TimePoint now) { return !is_barred(now) && findings_.may_spin(); }
  bool is_barred(TimePoint now) const { return now < barred_until_; }
  // One of the last yields let another thread run. The kernel may take several before it switches.
  bool core_is_shared() const { return tries_left_ != 0; }
  void handle_yielded(TimePoint began, TimePoint ended) {
    constexpr Duration kUnopposed = 1us;
    constexpr Duration kLong = 500us;
    constexpr Duration kLongestBar = 2s;
    constexpr int kTries = 16;
    constexpr int kMostFactor = 100;
    const Duration length = ended - began;
    awaits_finding_ = true;
    tries_left_ = length > kUnopposed ? kTries : std::max(tries_left_ - 1, 0);
    if (length < kLong) return;
    factor_ = began - barred_until_ < 10 * length ? std::min(4 * factor_, kMostFactor) : 1;
    barred_until_ = ended + std::min(factor_ * length, kLongestBar);
  }
  // Whether the pass after a yield found traffic. Other passes are ignored.
  void handle_finding(bool traffic) {
    if (std::exchange(awaits_finding_, false)) traffic ? findings_.handle_paid() : findings_.handle_wasted();
  }

 private:
  SpinJudge findings_;
  TimePoint barred_until_{};
  int factor_ = 1;
  int tries_left_ = 0;
  bool awaits_finding_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
