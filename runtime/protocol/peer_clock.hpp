#pragma once
#include <algorithm>
#include <optional>
#include <utility>

#include "base/time.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Tells a service when a request was sent, so that time spent in a socket, a stall or an outage counts
// against its deadline. The caller says what its clock reads now and then. The least difference to ours that
// was ever seen is the offset between the clocks plus the path's least delay, so a request never seems older
// than it is.
class PeerClock {
 public:
  static constexpr Duration kPeriod = 2ms;  // a request is sent within this time of a clock record

  TimePoint sent_at(TimePoint now) const { return std::min(now, sent_by_); }

  // True if the caller should be asked for its time, by a request that bears `now`. A clock that has stood
  // still, as that of a paused virtual machine does, looks like a delay until an answer shows that it cannot
  // be one.
  bool handle_record(const ClockRecord& record, TimePoint now) {
    expect(record.time >= Duration::zero() && record.time < forever / 2, "a time that no clock shows");
    const Duration difference = now.time_since_epoch() - record.time;
    const std::optional<TimePoint> before = std::exchange(heard_at_, now);
    offset_ = before ? std::min(difference, offset_ + (now - *before) / kLeastTimeToDrift) : difference;
    if (record.time + offset_ < record.asked_at) offset_ = difference;
    sent_by_ = TimePoint(record.time + offset_ + kPeriod);
    if (record.asked_at != Duration::zero()) return asking_ = false;
    return now - sent_by_ > kSuspiciousDelay && !std::exchange(asking_, true);
  }

 private:
  // NTP changes a clock's rate by up to 500 parts in a million.
  static constexpr int kLeastTimeToDrift = 2000;
  static constexpr Duration kSuspiciousDelay = 5ms;

  std::optional<TimePoint> heard_at_;
  Duration offset_{};
  TimePoint sent_by_ = kNever;
  bool asking_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
