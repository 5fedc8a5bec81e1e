#pragma once
#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Decides when a close that was given no linger stops waiting: once nothing has moved for kStallLimit. While
// messages wait for a peer or a mailbox that has not answered, it waits for connect_timeout if that is
// longer.
class ClosePatience {
 public:
  // Calls and transfers are given up first, so that one unanswered call does not spoil the close.
  enum class Action : std::uint8_t { wait, give_up_answers, give_up };
  static constexpr Duration kPeriod = 100ms;  // between two calls of handle_timer()

  ClosePatience(Duration connect_timeout, TimePoint now)
      : connect_timeout_(connect_timeout), moved_at_(now) {}

  // `progress` is any count that changes when something moves.
  Action handle_timer(TimePoint now, std::uint64_t progress, bool awaits_peer) {
    if (std::exchange(progress_, progress) != progress) {
      moved_at_ = now;
      limit_ = kStallLimit;
    }
    if (awaits_peer) limit_ = std::max(kStallLimit, connect_timeout_);
    const Duration left = limit_ - (now - moved_at_);
    if (left <= Duration::zero()) return Action::give_up;
    return left <= kStallLimit / 2 ? Action::give_up_answers : Action::wait;
  }

 private:
  const Duration connect_timeout_;
  TimePoint moved_at_;
  Duration limit_ = kStallLimit;
  std::uint64_t progress_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
