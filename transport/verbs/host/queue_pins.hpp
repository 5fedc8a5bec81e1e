// What a NIC's provider pins for its own queues. No call reports it, so this follows mlx5, whose requests are
// among the largest.
#pragma once
#include <atomic>
#include <bit>
#include <cstddef>

#include "base/process/pages.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// A ring is a power of two, and the kernel charges whole pages.
inline std::size_t ring_bytes(std::size_t entries, std::size_t entry_bytes) {
  return std::bit_ceil(entries * entry_bytes);
}
inline std::size_t completion_queue_bytes(unsigned entries) {
  return round_up(ring_bytes(entries + 1, 64), page_bytes());
}
inline std::size_t queue_pair_bytes(unsigned sends, unsigned receives, unsigned inline_bytes) {
  const std::size_t send_bytes = round_up(196 + std::size_t{inline_bytes}, 64);
  return round_up(ring_bytes(sends, send_bytes) + ring_bytes(receives, 16), page_bytes());
}

using QueueAccount = std::atomic<std::size_t>;  // bytes, on all devices of one transport

class QueueCharge : Immovable {
 public:
  QueueCharge(QueueAccount& account, std::size_t bytes) : account_(account), bytes_(bytes) {
    account_ += bytes_;
  }
  ~QueueCharge() { account_ -= bytes_; }

 private:
  QueueAccount& account_;
  const std::size_t bytes_;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs
