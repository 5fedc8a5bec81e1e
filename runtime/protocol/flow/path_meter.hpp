#pragma once
#include <algorithm>
#include <bit>

#include "base/time.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Measures what a session's path holds without a queue: its rate times the shortest round trip. The limits on
// what is on its way are a few times that. So one that is in the way rises with each sample, and one that is
// not stays where it is, however long a queue it lets in.
class PathMeter {
 public:
  static constexpr Duration kLongPath = 400us;

  void note_received(std::uint64_t bytes) { bytes_received_ += bytes; }
  void note_read(std::uint64_t bytes) {
    note_received(bytes);
    bytes_read_ += bytes;
  }
  std::uint64_t bytes_read() const { return bytes_read_; }
  // Both counts of frames are running totals.
  void sample(TimePoint now, Duration shortest_round_trip, std::uint64_t frames_in,
              std::uint64_t frames_out) {
    const Totals before = std::exchange(last_, {now, bytes_received_, frames_in, frames_out});
    if (before.at == kAtOnce || now == before.at) return;
    const double trips = std::chrono::duration<double>(now - before.at) / shortest_round_trip;
    const auto each_trip = [&](std::uint64_t count) {
      return static_cast<std::uint64_t>(static_cast<double>(count) / std::max(trips, 1.0));
    };
    const std::uint64_t frames =
        each_trip(std::max(frames_in - before.frames_in, frames_out - before.frames_out));
    bytes_ = std::max(each_trip(bytes_received_ - before.bytes), bytes_ - bytes_ / 8);
    frames_ = std::max(frames, frames_ - frames_ / 8);
    shallow_samples_ = outgrows(frames, depth_) ? shallow_samples_ + 1 : 0;
    long_path_ = shortest_round_trip >= kLongPath;
  }

  // How much a receiver should let be on its way to it.
  std::uint64_t inbound_bytes() const { return 4 * bytes_; }
  std::size_t read_bytes() const {
    return std::clamp<std::size_t>(inbound_bytes() / kMaxReads, kFirstReadBytes, kMaxReadBytes);
  }
  // A device serves only kMaxReads at once, and a message is never read together with the next.
  bool reads_cannot_fill(std::uint64_t message_bytes) const {
    return long_path_ && message_bytes * kMaxReads < bytes_ + bytes_ / 2;
  }

  bool link_is_too_shallow() const {
    return shallow_samples_ >= kSamplesBeforeDeepening && depth_ < kMaxDepth;
  }
  // A device may give less. It is not asked again, since what then gets through stays below what was asked.
  unsigned choose_depth() {
    shallow_samples_ = 0;
    const std::uint64_t wanted = outgrows(frames_, kFirstDepth) ? std::bit_ceil(5 * frames_) : kFirstDepth;
    return depth_ = static_cast<unsigned>(std::min<std::uint64_t>(wanted, kMaxDepth));
  }

 private:
  static constexpr unsigned kSamplesBeforeDeepening = 3;

  struct Totals {
    TimePoint at = kAtOnce;
    std::uint64_t bytes = 0;
    std::uint64_t frames_in = 0;
    std::uint64_t frames_out = 0;
  };

  // Credit returns by halves, so half the depth is all that is sure to be on the wire.
  static bool outgrows(std::uint64_t frames, unsigned depth) { return 5 * frames > 2 * std::uint64_t{depth}; }

  std::uint64_t bytes_received_ = 0;
  std::uint64_t bytes_read_ = 0;  // of those
  Totals last_;
  std::uint64_t bytes_ = 0;  // in a round trip; these two rise at once and fall slowly
  std::uint64_t frames_ = 0;
  unsigned depth_ = kFirstDepth;
  unsigned shallow_samples_ = 0;  // in a row
  bool long_path_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
