// The depth of a link's queues, and the names of its work requests.
#pragma once
#include <algorithm>
#include <bit>

#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

inline constexpr std::uint32_t kFrameBytes = 8 << 10;
// What the runtime posts beyond these waits in the link.
constexpr unsigned send_slots(unsigned depth) { return depth / 2; }
// A flush completes every request, signalled or not.
constexpr unsigned completions_for(unsigned depth) { return send_slots(depth) + depth; }
constexpr unsigned valid_depth(unsigned wanted) {
  return std::bit_floor(std::clamp(wanted, kFirstDepth, kMaxDepth));
}

// Names a link within its TransportWorker. Completions can outlive their queue pair, so a slot's users are
// numbered.
struct LinkKey {
  static constexpr unsigned kBits = 24;
  static constexpr std::uint32_t kMask = (1U << kBits) - 1;

  std::uint32_t slot = 0;
  std::uint32_t generation = 0;
};

enum class WorkKind : std::uint8_t { receive, send, read };

// A wr_id: all that a failed completion can be trusted to say about its request.
struct WorkId {
  LinkKey link;
  WorkKind kind;
  std::uint16_t ticket = 0;  // the low bits of the request's number in the send queue

  constexpr std::uint64_t pack() const {
    return std::uint64_t{link.slot} << kSlotShift | std::uint64_t{link.generation} << kGenerationShift |
           std::uint64_t{static_cast<std::uint8_t>(kind)} << kKindShift | (ticket & kTicketMask);
  }
  static constexpr WorkId unpack(std::uint64_t id) {
    return {{static_cast<std::uint32_t>(id >> kSlotShift),
             static_cast<std::uint32_t>(id >> kGenerationShift) & LinkKey::kMask},
            static_cast<WorkKind>(static_cast<std::uint16_t>(id) >> kKindShift),
            static_cast<std::uint16_t>(id & kTicketMask)};
  }

  static constexpr unsigned kKindShift = 14;
  static constexpr unsigned kTicketMask = (1U << kKindShift) - 1;
  static constexpr unsigned kGenerationShift = 16;
  static constexpr unsigned kSlotShift = kGenerationShift + LinkKey::kBits;
};
static_assert(send_slots(kMaxDepth) <= WorkId::kTicketMask, "a ticket tells all outstanding requests apart");

}  // namespace verbline::VERBLINE_ABI::detail::verbs
