// Channel credit: bytes, granted by a mailbox as its messages are taken.
#pragma once
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::size_t kMessageOverhead = 16;
// What a sender may spend before it has been given any credit, so that opening a channel takes no round trip.
inline constexpr std::uint64_t kEarlyCredit = 4 << 10;
inline constexpr std::size_t kDefaultWindowBytes = 256 << 10;  // applies if MailboxOptions sets no window
inline constexpr std::uint64_t kMaxWindowBytes = 1 << 30;

constexpr std::uint64_t batch_cost(std::size_t bytes, std::size_t count) {
  return bytes + count * kMessageOverhead;
}
constexpr std::uint64_t rendezvous_cost(std::size_t bytes) {
  return std::max<std::uint64_t>(batch_cost(bytes, 1), 4096);
}

// A pushed message pays for its bytes too, until its mailbox has room for them. It never overdraws.
constexpr std::uint64_t push_cost(std::size_t request_bytes, std::uint64_t message_bytes) {
  return rendezvous_cost(request_bytes) + message_bytes;
}

// A message may start on any positive credit, so none is too big for a window.
class ChannelCredit {
 public:
  std::uint64_t available() const { return limit_ > spent_ ? limit_ - spent_ : 0; }
  bool any() const { return limit_ > spent_; }
  void spend(std::uint64_t cost) { spent_ += cost; }
  void raise_to(std::uint64_t limit) { limit_ = std::max(limit_, limit); }
  std::uint64_t limit() const { return limit_; }
  std::uint64_t spent() const { return spent_; }

 private:
  std::uint64_t limit_ = 0;
  std::uint64_t spent_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
