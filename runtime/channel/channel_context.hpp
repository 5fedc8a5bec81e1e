#pragma once

#include "runtime/bulk/bulk_table.hpp"
#include "runtime/pool/queue_arena.hpp"
#include "verbline/endpoint.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ChannelTable;
class Directory;

inline constexpr Duration kIdlePeriod = 2s;  // a channel that stays unused for one gives its memory back
inline constexpr const char* kEndpointCloses = "the endpoint is closing";
inline constexpr const char* kShuttingDown = "its runtime is shutting down";

// The parts of a session that its channels use.
struct ChannelContext {
  Loop& loop;
  Links& links;
  BulkTable& bulk;
  Directory& directory;
  const Endpoint endpoint;
  const std::shared_ptr<QueueArena> arena;
  Job& changed;  // is scheduled when a channel may have become settled
};

}  // namespace verbline::VERBLINE_ABI::detail
