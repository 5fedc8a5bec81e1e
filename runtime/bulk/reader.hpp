#pragma once

#include "runtime/bulk/bulk_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The end that has the destination. It fetches the bytes of the peer's Source by READs where it can, and else
// pulls them through frames. On each new link it chooses anew for what is still missing. It belongs to one
// loop.
class Reader : public Fetch, public BulkEnd, public std::enable_shared_from_this<Reader> {
 public:
  // Why bytes are pulled instead of read.
  enum class Obstacle : std::uint8_t { no_reads, source_unreachable, destination_unpinned, blackholed };

  class Owner : public Fetch::Events {
   public:
    // Fills `parts`, which are needed now. These two return false if they have halted the reader.
    virtual bool make_room(Reader& /*reader*/) { return true; }
    virtual bool may_pull(Reader&, Obstacle) = 0;
    virtual void on_pulled(Reader&, std::size_t bytes) = 0;
  };

  Reader(Links& links, Owner& owner, std::uint32_t its_id) : BulkEnd(links, its_id), owner_(owner) {
    events = &owner;
  }

  // Begins, or goes on after a pin was made or a rail came up.
  void advance();
  void ask_for_keys();   // which may be done before it begins
  void expect_push();    // in place of advance(): everything comes as if it had been pulled
  void halt() noexcept;  // READs that are in flight still end with on_read()

  bool is_complete() const { return !has_pieces() && !reads_in_flight() && !has_pulls(); }
  bool has_chosen_way() const { return way_ != Way::undecided; }

  bool may_read = true;
  bool may_always_pull = false;  // whatever memory the source has
  std::uint64_t reach = 0;       // how far into a single part the extents go

 private:
  enum class Way : std::uint8_t { undecided, awaiting_keys, reading, pulling };

  void on_bulk_record(const Record&) final;
  void forget_link() noexcept final;
  Left pack(FrameBuilder&) final;
  std::optional<Obstacle> obstacle();
  void pull(Obstacle);
  bool has_pulls() const { return next_pulled_ != pulled_.size(); }
  void on_pulled(Bytes);

  Owner& owner_;
  bool begun_ = false;
  bool halted_ = false;
  Way way_ = Way::undecided;
  RailPlaces keys_to_ask_for_ = 0;
  boost::container::small_vector<Piece, 2> pulled_;  // and not yet here, from next_pulled_ on
  std::size_t next_pulled_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
