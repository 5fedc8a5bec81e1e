#pragma once
#include <boost/circular_buffer.hpp>

#include "runtime/link/frame_scheduler.hpp"
#include "runtime/wire/transfer_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Links;
class SealedLink;

// The READs of one rail of an encrypted session, in both directions. A device would carry their bytes in the
// clear, so the reader asks for them in a record, and the source's thread sends them in sealed frames. No
// memory is pinned or exposed for that. It belongs to one loop, and lasts until its rail is retired.
class SealedReads : public Interface {
 public:
  void read(std::span<const Read>);
  // These two throw Errc::malformed.
  void on_request(Bytes sealed_reads);
  bool on_bytes(Bytes);  // true if they complete the oldest READ

 protected:
  SealedReads(Links& links, RailId rail) : links_(links), rail_(rail) {}

  virtual std::size_t make_room(std::size_t bytes) = 0;  // returns how many of them may be asked for now
  virtual void serve() = 0;

  void ask_more();
  Bytes next_owed(std::size_t most) const;  // empty if nothing is
  void on_served(std::size_t bytes);

  Links& links_;

 private:
  struct Wanted {
    Read read;
    std::uint32_t asked = 0;
    std::uint32_t landed = 0;
  };

  const RailId rail_;
  boost::circular_buffer<Wanted> wanted_;
  boost::circular_buffer<SealedRead> owed_;
};

// On the session's own link the bytes are records, under its credit and its bulk window.
class ReadsInRecords final : public SealedReads, FrameScheduler::RecordSource {
 public:
  explicit ReadsInRecords(Links& links) : SealedReads(links, 0) {}

 private:
  std::size_t make_room(std::size_t bytes) override { return bytes; }
  void serve() override;
  Left pack(FrameBuilder&) override;
};

// On an extra rail they are whole frames. The reader posts a receive for each before it asks, so the rail
// needs no credit, and borrows no frames while it is idle.
class ReadsInFrames final : public SealedReads {
 public:
  // `reserve` is a receive that is always to be had, and stays the caller's.
  ReadsInFrames(Links& links, RailId rail, SealedLink& link, FrameStore& store, Frame& reserve)
      : SealedReads(links, rail), link_(link), store_(store), reserve_(&reserve) {}
  ~ReadsInFrames() override;

  void on_received();  // once the frame has been opened
  void serve() override;

 private:
  std::size_t make_room(std::size_t bytes) override;

  SealedLink& link_;
  FrameStore& store_;
  Frame* reserve_;  // unless it is posted
  FrameList posted_;
  std::size_t posted_count_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
