#pragma once
#include <vector>

#include "base/time.hpp"
#include "runtime/wire/records.hpp"
#include "verbline/buffer.hpp"

namespace verbline::detail {

class ReceiveStream;

// A large message on its way in. Its parts count as one range of bytes, which fills from the start.
struct Transfer {
  enum class Phase : std::uint8_t { waiting, pinning, reading, pulling, complete };

  // A place in that range.
  struct Cursor {
    std::uint64_t offset = 0;
    std::size_t part = 0;
    std::size_t within = 0;

    // What is left of the current part; empty at the end.
    std::span<std::byte> rest(const std::vector<Buffer>& all) {
      for (; part < all.size() && within == all[part].size(); within = 0) ++part;
      if (part >= all.size()) return {};  // delivery takes the parts away
      return {all[part].data() + within, all[part].size() - within};
    }
    void advance(std::size_t bytes) {
      offset += bytes;
      within += bytes;
    }
  };

  bool all_arrived() { return arrived.rest(parts).empty(); }
  bool reads_in_flight() const { return phase == Phase::reading && arrived.offset != requested.offset; }

  ReceiveStream* stream = nullptr;  // null once that is gone
  bool abandoned = false;           // post no more READs
  bool meant_for_read = false;      // so that chunks count as resuming it
  std::uint64_t number = 0;
  RendezvousRequest descriptor;
  std::uint64_t cost = 0;
  TimePoint announced_at{};
  Phase phase = Phase::waiting;

  std::vector<Buffer> parts;  // may be none until the first READ or chunk
  std::vector<std::uint32_t> local_keys;
  Cursor requested;  // by READs
  Cursor arrived;

  // The channel's small messages between this large one and the next.
  ByteVector followers;
  std::uint32_t follower_count = 0;
};

}  // namespace verbline::detail
