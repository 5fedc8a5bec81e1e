#pragma once
#include <infiniband/verbs.h>

#include <array>
#include <boost/circular_buffer.hpp>

#include "transport/verbs/device/work.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

// Posts them as one list. Returns 0 or an errno.
int post_receives(ibv_qp*, LinkKey, std::span<const Slice>);

// Our own account of a queue pair's send queue. A slot counts as free only once a later completion has been
// polled, as on mlx5, and what finds no slot waits here in order.
class SendQueue {
 public:
  struct Options {
    unsigned inline_bytes = 0;
    bool signal_each = false;  // that is not inline
  };

  explicit SendQueue(LinkKey link) : link_(link) {}

  void add(const Slice& frame) { add(Work{frame, WorkKind::send}); }
  void add(const Read& read) { add(Work{read.into, WorkKind::read, read.remote_key, read.remote_address}); }
  // Posts all that fits, with one doorbell. Returns 0 or an errno, after which the queue pair is of no use.
  int flush(ibv_qp*, Options);
  // A successful completion, which also stands for every earlier unsignalled request.
  void complete(std::uint8_t ticket);
  // How many READs the completion of this one stands for.
  unsigned reads_covered(std::uint8_t ticket) const { return reads_covered_[ticket % kSendDepth]; }

  // How many frames, oldest first, the device no longer reads from.
  std::uint64_t completed() const { return frames_completed_; }

 private:
  struct Work {
    Slice memory;
    WorkKind kind;
    std::uint32_t remote_key = 0;
    std::uint64_t remote_address = 0;
  };

  void add(const Work& work) {
    if (waiting_.full()) [[unlikely]]
      waiting_.set_capacity(2 * waiting_.capacity());
    waiting_.push_back(work);
  }
  unsigned frame_flags(const Work&, Options, bool last);
  unsigned read_flags(const Work&, Options, bool last_in_row);

  LinkKey link_;
  boost::circular_buffer<Work> waiting_{kMaxIncompleteFrames + kMaxReads};
  // These count requests.
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t reported_until_ = 0;  // through the newest completion
  std::uint64_t signalled_until_ = 0;
  std::uint64_t pinned_until_ = 0;  // through the newest frame that was not inline
  // These count frames.
  std::uint64_t frames_posted_ = 0;
  std::uint64_t frames_completed_ = 0;
  std::array<std::uint64_t, kSendDepth> frames_through_{};  // by slot
  std::array<bool, kSendDepth> awaited_{};                  // signalled, and not yet completed
  // Since the last signalled READ.
  std::uint8_t unsignalled_reads_ = 0;
  std::size_t unsignalled_read_bytes_ = 0;
  std::array<std::uint8_t, kSendDepth> reads_covered_{};  // by slot
};

}  // namespace verbline::detail::verbs
