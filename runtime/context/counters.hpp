#pragma once
#include <array>

#include "base/counter.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::size_t kCauses = static_cast<std::size_t>(Cause::no_resources) + 1;
inline constexpr std::size_t kTransports = static_cast<std::size_t>(Scheme::best);

// One progress thread's share of the metrics.
struct Counters {
  Counter messages_sent, messages_received;
  Counter bytes_sent, bytes_received;
  Counter frames_sent, frames_received, frames_replayed;
  Counter doorbells, bad_tags;
  Counter link_credit_stalls, channel_credit_stalls;
  Counter transfers_read, transfers_chunked, transfers_resumed;
  Counter paged_bytes_read, paged_bytes_copied, copy_fallbacks;
  Counter endpoints_failed;
  Counter reserved_bytes, shared_bytes;
  std::array<Counter, kCauses> recoveries;
  std::array<Counter, kTransports> endpoints_over, moves_to;  // by Scheme
};

// Transfers can end on any thread.
struct TransferCounters {
  std::atomic<std::uint64_t> succeeded{0}, cancelled{0}, revoked{0}, failed{0};
};

// Behind Endpoint::stats().
struct EndpointCounters {
  Counter messages_sent, messages_received, recoveries, frames_replayed, credit_stalls;
  std::uint64_t progress = 0;  // changes when what this side has begun moves on; for its loop alone
};

}  // namespace verbline::VERBLINE_ABI::detail
