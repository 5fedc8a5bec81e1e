#pragma once
#include <algorithm>
#include <cstdint>

#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Bounds the pulled bytes that a session has on their way, in our queues, the sockets and the network alike,
// since a small message cannot overtake those. The bound is twice what the path holds without a queue: the
// rate at which they are acked, times the shortest round trip. One frame at a time is timed for both.
class BulkWindow {
 public:
  static constexpr std::uint64_t kLeastBytes = 352 << 10;  // each half is three whole frames on a socket
  static constexpr std::uint64_t kMostBytes = 128 << 20;
  static constexpr Duration kTimingPeriod = 1ms;

  bool open() const { return sent_ - acked_ < limit_; }
  std::uint64_t limit() const { return limit_; }
  Duration shortest_round_trip() const { return shortest_; }

  // True if the frames so far should leave now and ask for an ack, so that half the window is free again
  // before the rest has gone.
  bool handle_sent(std::uint64_t pulled_bytes) {
    sent_ += pulled_bytes;
    if (sent_ - std::max(asked_at_, acked_) < limit_ / 2) return false;
    asked_at_ = sent_;
    return true;
  }
  void handle_acked(std::uint64_t pulled_bytes) { acked_ += pulled_bytes; }
  void handle_new_link(bool same_path = false) {
    if (!same_path) shortest_ = forever;
    timed_ = kNone;
  }

  bool wants_timing(TimePoint now) const { return timed_ == kNone && now >= timed_at_ + kTimingPeriod; }
  void start_timing(std::uint64_t sequence, TimePoint now) {
    timed_ = sequence;
    timed_at_ = now;
    acked_when_timed_ = acked_;
  }
  std::uint64_t timed_sequence() const { return timed_; }
  void end_timing(TimePoint now) {
    timed_ = kNone;
    const Duration round_trip = std::max(now - timed_at_, 1ns);
    shortest_ = std::min(shortest_, round_trip);
    if (acked_ == acked_when_timed_) return;
    const double share = std::chrono::duration<double>(shortest_) / round_trip;
    const auto path_bytes =
        static_cast<std::uint64_t>(static_cast<double>(acked_ - acked_when_timed_) * share);
    limit_ = std::clamp(std::max(2 * path_bytes, limit_ - limit_ / 8), kLeastBytes, kMostBytes);
  }

 private:
  static constexpr std::uint64_t kNone = UINT64_MAX;

  std::uint64_t limit_ = kLeastBytes;
  std::uint64_t sent_ = 0;
  std::uint64_t acked_ = 0;
  std::uint64_t asked_at_ = 0;
  std::uint64_t timed_ = kNone;
  TimePoint timed_at_{};
  std::uint64_t acked_when_timed_ = 0;
  Duration shortest_ = forever;
};

}  // namespace verbline::VERBLINE_ABI::detail
