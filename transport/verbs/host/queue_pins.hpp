// What a NIC's provider pins for its own queues. No call reports it, so this follows mlx5, whose requests are
// among the largest.
#pragma once
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstddef>

#include "verbline/detail/interface.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

// A ring is a power of two, and the kernel charges whole pages.
inline std::size_t ring_bytes(std::size_t entries, std::size_t entry_bytes) {
  return std::bit_ceil(entries * entry_bytes);
}
inline std::size_t in_whole_pages(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

inline std::size_t completion_queue_bytes(unsigned entries) {
  return in_whole_pages(ring_bytes(entries + 1, 64));
}
inline std::size_t queue_pair_bytes(unsigned sends, unsigned receives, unsigned inline_bytes) {
  const std::size_t send_bytes = (196 + std::size_t{inline_bytes} + 63) / 64 * 64;
  return in_whole_pages(ring_bytes(sends, send_bytes) + ring_bytes(receives, 16));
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

}  // namespace verbline::detail::verbs
