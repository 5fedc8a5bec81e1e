#pragma once

#include "runtime/progress/jobs.hpp"
#include "runtime/wire/transfer_records.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What large messages and transfers need of their session. All on its loop.
class TransferLink : public Supervisor {
 public:
  virtual void transmit_soon() = 0;
  virtual void free_acked_frames() = 0;  // now, and not with the next transmit     // at the end of this pass
  virtual Link* reading_link() = 0;      // the link, if it is up and READs may be used on it
  virtual bool link_is_up() const = 0;   // both greetings have passed
  virtual bool link_is_rdma() const = 0;
  virtual std::uint32_t epoch() const = 0;
  virtual void on_reads_posted() = 0;  // over RDMA
  // Ends it with all its rails, which is the only way to be sure that a silent peer's READs and ours are
  // over.
  virtual void break_link(std::string_view why) = 0;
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

}  // namespace verbline::VERBLINE_ABI::detail
