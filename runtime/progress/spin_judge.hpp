#pragma once

#include <algorithm>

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

}  // namespace verbline::VERBLINE_ABI::detail
