#pragma once

#include "runtime/bulk/bulk_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

class SourceQueue;

// Finds where a peer can READ a Buffer on one rail, as that part of that source. If that is `pending`, the
// waker follows.
Context::Pinned::Status find_keys(Context&, const Rail&, const Buffer&, std::uint32_t source,
                                  std::size_t part, ExactPins&, RemoteWaker&, KeysRecord::Part& found);

// The end whose memory is read. It gives the peer's Reader keys for READs, or else the bytes that it pulls.
// It belongs to one loop.
class Source : public BulkEnd, public ListHook<Source> {
 public:
  Source(Links& links, SourceQueue& queue, std::uint32_t its_id) : BulkEnd(links, its_id), queue_(queue) {}

  void push();           // sends every part, as if it had been pulled
  void halt() noexcept;  // gives nothing more
  void hold(bool held);  // meanwhile it notes what is asked for, and gives nothing
  void forget_link() noexcept final;

  std::vector<Buffer> parts;
  ExactPins exact_pins;
  bool peer_has_keys = false;  // for this link
  unsigned size_class = 0;     // by what has been pulled so far

 protected:
  virtual bool may_be_pulled() { return true; }
  virtual Context::Pinned::Status find_keys_of(std::size_t part, const Rail& rail, RemoteWaker& waker,
                                               KeysRecord::Part& found) {
    return find_keys(links_.loop().context(), rail, parts[part], id, part, exact_pins, waker, found);
  }
  // Adds as much of `rest`, which lies in `part`, as the frame takes, and returns how much that was.
  virtual std::size_t add_pulled(FrameBuilder& frame, Bytes rest, const Buffer& part) {
    return frame.add_pulled(id, rest, part);
  }

 private:
  friend SourceQueue;

  void on_bulk_record(const Record&) final;
  Bytes bytes_for(const SealedRead&) final;
  void on_pull(Bytes);
  Left pack(FrameBuilder&) final;
  bool has_pulls() const { return next_pull_ != pulls_.size(); }
  std::size_t pack_pulled(FrameBuilder&);

  SourceQueue& queue_;
  bool halted_ = false;
  bool held_ = false;
  std::uint64_t bytes_pulled_ = 0;
  RailPlaces keys_wanted_ = 0;
  RailId begun_rail_ = 0;  // whose keys before first_part_ have gone
  std::uint16_t first_part_ = 0;
  boost::container::small_vector<Pull, 2> pulls_;
  std::size_t next_pull_ = 0;
  RemoteWaker pinned_{links_.loop(), [this] { talk(); }};
};

// The sources of one channel, or of all paged transfers, that have been pulled from. Together they get one
// turn at a frame. It belongs to one loop.
class SourceQueue final : public FrameScheduler::RecordSource {
 public:
  // Unless it goes `by_size`, as transfers do, it serves them in order.
  explicit SourceQueue(FrameScheduler& scheduler, bool by_size = false)
      : scheduler_(scheduler), by_size_(by_size) {}
  void add(Source&);

 private:
  Left pack(FrameBuilder&) override;

  FrameScheduler& scheduler_;
  const bool by_size_;
  TurnQueue<Source, Source> sources_;
};

}  // namespace verbline::VERBLINE_ABI::detail
