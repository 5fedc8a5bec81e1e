#pragma once
#include "runtime/channel/frame_scheduler.hpp"
#include "runtime/transfer/read_queue.hpp"
#include "verbline/endpoint.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What the peer's greeting said, and what the latest link is like.
struct PeerTerms {
  std::uint64_t max_message_bytes = UINT64_MAX;
  std::uint32_t max_channels = 0;
  std::uint32_t max_streams = 0;
  Scheme scheme{};
  std::size_t frame_room = 0;             // for one record's payload
  std::size_t tail_room = 0;              // for one that is sent from where it lies; 0 if none can be
  std::size_t push_rather_than_read = 0;  // up to so many bytes
  bool posts_by_copy = false;
};

// Has a frame's messages delivered as soon as the protocol is done with that frame. It belongs to one loop.
class FrameDelivery {
 public:
  void note_due() { due_ = true; }
  bool take_due() { return std::exchange(due_, false); }

 private:
  bool due_ = false;
};

inline constexpr Duration kIdlePeriod = 2s;  // a channel that stays unused for one gives its memory back

inline constexpr const char* kEndpointCloses = "the endpoint is closing";

inline constexpr const char* kShuttingDown = "its runtime is shutting down";

class Directory;

// The parts of a session that its channels use. The ChannelMux hands them this, and they cannot change it.
struct ChannelContext {
  Loop& loop;
  SessionLink& link;
  Directory& directory;
  FrameScheduler& scheduler;
  ReadQueue& reads;
  FrameDelivery& delivery;
  const PeerTerms& terms;
  const PathMeter& path;
  const Endpoint endpoint;
  EndpointCounters& counters;
  Job& changed;  // scheduled when a channel may have become settled, or the peer has said goodbye
};

}  // namespace verbline::VERBLINE_ABI::detail
