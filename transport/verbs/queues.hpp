#pragma once

#include <boost/circular_buffer.hpp>
#include <memory>

#include "transport/verbs/device/memory_window.hpp"
#include "transport/verbs/device/work.hpp"
#include "transport/verbs/host/rdma_core.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// Returns 0 or an errno.
int post_receives(ibv_qp*, LinkKey, std::span<const Slice>);

// Our own account of a queue pair's send queue. A slot counts as free only once a later completion has been
// polled, as on mlx5, and what finds no slot waits here in order.
class SendQueue {
 public:
  struct Options {
    unsigned inline_bytes = 0;
    bool signal_each = false;  // that is not inline
  };

  // `slots` is a power of two.
  SendQueue(LinkKey link, unsigned slots)
      : link_(link), slots_(std::make_unique<Slot[]>(slots)), slot_mask_(slots - 1) {}
  // Before the first flush, for a queue pair that has fewer.
  void narrow(unsigned slots) { slot_mask_ = slots - 1; }

  void add(const Slice& frame) { add(Work{frame, WorkKind::send}); }
  void add(const Read& read) { add(Work{read.into, WorkKind::read, read.remote_key, read.remote_address}); }
  void add(std::shared_ptr<VerbsWindow> window) { binds_.push_back(std::move(window)); }  // ahead of the rest
  // Posts all that fits, with one doorbell for up to 64. Returns 0 or an errno, after which the queue pair is
  // of no use.
  int flush(ibv_qp*, Options);
  // Puts a packet on the wire that the peer's program never sees, if there is room. Returns as flush() does.
  int send_keepalive(ibv_qp*);
  // A successful completion, which also stands for every earlier unsignalled request.
  void complete(unsigned ticket);
  // How many READs the completion of this one stands for.
  unsigned reads_covered(unsigned ticket) const { return slots_[ticket & slot_mask_].reads_covered; }

  // How many frames, oldest first, the device no longer reads from.
  std::uint64_t completed() const { return frames_completed_; }

 private:
  struct Work {
    Slice memory;
    WorkKind kind;
    std::uint32_t remote_key = 0;
    std::uint64_t remote_address = 0;
  };

  struct Slot {
    std::uint32_t frames_through;  // the low bits of frames_posted_
    bool awaited;                  // signalled, and not yet completed
    std::uint8_t reads_covered;
  };

  void add(const Work& work) {
    if (waiting_.full()) [[unlikely]]
      waiting_.set_capacity(2 * waiting_.capacity());
    waiting_.push_back(work);
  }
  int post_binds(ibv_qp*);
  int post_list(ibv_qp*, Options, std::size_t count);
  unsigned frame_flags(const Work&, Options, bool last);
  unsigned read_flags(const Work&, Slot&, Options, bool last_in_row);

  LinkKey link_;
  std::unique_ptr<Slot[]> slots_;
  std::uint64_t slot_mask_;
  boost::circular_buffer<Work> waiting_{kFirstDepth + kMaxReads};
  std::vector<std::shared_ptr<VerbsWindow>> binds_;
  // These count requests.
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint64_t reported_until_ = 0;  // through the newest completion
  std::uint64_t signalled_until_ = 0;
  std::uint64_t pinned_until_ = 0;  // through the newest frame that was not inline
  // These count frames.
  std::uint64_t frames_posted_ = 0;
  std::uint64_t frames_completed_ = 0;
  // Since the last signalled READ.
  std::uint8_t unsignalled_reads_ = 0;
  std::size_t unsignalled_read_bytes_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs
