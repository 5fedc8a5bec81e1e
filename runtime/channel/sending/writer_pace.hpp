#pragma once
#include <cstdint>

#include "runtime/progress/spin_judge.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Decides when the writer of large messages yields its core. If the progress thread needs the same core, the
// writer would otherwise fill a whole time slice with messages, in memory that is cold or has yet to be
// mapped. A yield costs little if nobody wants the core, and YieldJudge bars those that lose it to unrelated
// threads.
class WriterPace {
 public:
  static constexpr std::uint64_t kStepBytes = 512 << 10;

  // True at most once in each step, and only while the writer is a step ahead.
  bool is_ahead(std::uint64_t written, std::uint64_t confirmed) {
    if (written < std::max(last_asked_at_, confirmed) + kStepBytes) return false;
    last_asked_at_ = written;
    return true;
  }
  bool may_yield(TimePoint now) const { return !judge_.is_barred(now); }
  // Time in which the progress thread delivered our bytes does not count against the yield.
  void handle_yielded(TimePoint began, TimePoint ended, std::uint64_t bytes_confirmed) {
    constexpr Duration kTimeOfByte = 1ns;
    judge_.handle_yielded(std::min(began + kTimeOfByte * static_cast<Duration::rep>(bytes_confirmed), ended),
                          ended);
  }

 private:
  YieldJudge judge_;
  std::uint64_t last_asked_at_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
