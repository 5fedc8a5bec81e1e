#pragma once

#include "runtime/progress/jobs.hpp"
#include "runtime/wire/records.hpp"
#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// What large messages need of their session. All on its loop.
class TransferLink : public Supervisor {
 public:
  virtual void transmit_soon() = 0;     // at the end of this pass
  virtual Link* reading_link() = 0;     // the link, if it is up and READs may be used on it
  virtual bool link_is_up() const = 0;  // both greetings have passed
  virtual std::uint32_t epoch() const = 0;
};

// A place in a large message, whose parts count as one range of bytes.
struct PartCursor {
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

// A large message on its way in, which fills from the start. It belongs to one loop.
struct Transfer {
  enum class Phase : std::uint8_t { waiting, allocating, pinning, reading, chunked, complete };
  class Events : public Interface {
   public:
    virtual void on_read(Transfer&, std::size_t bytes) = 0;
  };

  bool reads_in_flight() const { return phase == Phase::reading && arrived.offset != requested.offset; }

  Events* events = nullptr;     // null once its stream is gone
  bool abandoned = false;       // post no more READs
  bool meant_for_read = false;  // so that chunks count as resuming it
  std::uint64_t number = 0;
  RendezvousRequest request;
  std::uint64_t cost = 0;
  TimePoint announced_at{};
  Phase phase = Phase::waiting;
  bool pushed = false;
  bool has_room = false;  // in its mailbox. A pushed one arrives without waiting for that

  std::vector<Buffer> parts{};  // may be none until the first READ or chunk
  boost::container::small_vector<std::uint32_t, 2> local_keys{};
  PartCursor requested{};  // by READs
  PartCursor arrived{};

  // The stream's small messages between this large one and the next.
  ByteVector followers{};
  std::uint32_t follower_count = 0;
};

}  // namespace verbline::detail
