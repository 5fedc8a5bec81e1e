#pragma once
#include <array>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Copies into a ring. Through the cache is fastest when the reader shares it, and several times slower than
// straight to memory when the reader is far away. Threads move, and a virtual machine hides where they are,
// so it times both ways now and then and keeps to the faster.
class BulkCopier {
 public:
  enum Way : std::uint8_t { cached, streamed };
  using Clock = TimePoint (*)();

  static constexpr std::size_t kLeastBytes = 8 << 10;  // a shorter run is always cached
  static constexpr unsigned kRound = 256;              // of long copies, the last few of which are timed

  explicit BulkCopier(Clock clock = &std::chrono::steady_clock::now) : clock_(clock) {}

  // Either way, the bytes are ordered before any later store.
  void copy(std::byte* to, Bytes from) {
    if (from.size() >= kLeastBytes) return copy_long(to, from);
    // In longer pieces memcpy would use a string instruction, which is slow to start.
    constexpr std::size_t kPiece = 2 << 10;
    for (std::size_t at = 0; at < from.size(); at += kPiece)
      copy(cached, to + at, from.subspan(at, std::min(kPiece, from.size() - at)));
  }
  static void copy(Way, std::byte* to, Bytes from);
  Way way() const { return way_; }

 private:
  void copy_long(std::byte* to, Bytes from);

  Clock clock_;
  Way way_ = cached;
  unsigned copies_ = 0;
  std::array<double, 2> cost_{};  // by way, in time for each byte
};

}  // namespace verbline::VERBLINE_ABI::detail
