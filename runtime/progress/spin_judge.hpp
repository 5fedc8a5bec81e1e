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
  void handle_yielded(TimePoint began, TimePoint ended) {
    constexpr Duration kLong = 500us;
    constexpr Duration kLongestBar = 2s;
    constexpr int kMostFactor = 100;
    const Duration length = ended - began;
    awaits_finding_ = true;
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
  bool awaits_finding_ = false;
};

// Tells whether another thread wants this core, from the yields that let one run. Those are slow. But where
// system calls are dear every yield is slow, so the kernel is asked now and then, and its answers set what
// counts as slow.
class CoreJudge {
 public:
  bool core_is_shared() const { return tries_left_ != 0; }
  // `lost_core()` says whether another thread has had the core since it was last called.
  template <class Ask>
  void handle_yielded(Duration length, Ask lost_core) {
    constexpr int kTries = 16;  // the kernel may take several yields before it switches
    constexpr int kTrusted = 64;
    shortest_ = std::min(shortest_, length);
    tries_left_ = std::max(tries_left_ - 1, 0);
    if (length <= slow_) return;
    if (trusted_left_ == 0 && !lost_core()) {
      slow_ = std::max(slow_, std::min(slow_ * 5 / 4, 2 * shortest_));  // a switch takes two system calls
      return;
    }
    trusted_left_ = trusted_left_ == 0 ? kTrusted : trusted_left_ - 1;
    tries_left_ = kTries;
  }

 private:
  Duration slow_ = 1us;
  Duration shortest_ = Duration::max();
  int tries_left_ = 0;
  int trusted_left_ = 0;  // slow yields that count without asking
};

}  // namespace verbline::VERBLINE_ABI::detail
