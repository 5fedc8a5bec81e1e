#include "transport/verbs/queues.hpp"

#include <algorithm>
#include <cstdlib>

namespace verbline::inline VERBLINE_ABI::detail::verbs {
namespace {

// So that a full queue always has a completion coming, and half of it is free again before the rest has left.
constexpr unsigned kLongestUnsignalledRun = kSendDepth / 2;

}  // namespace

int SendQueue::flush(ibv_qp* qp, Options options) {
  const std::size_t count = std::min<std::size_t>(waiting_.size(), kSendDepth - (posted_ - completed_));
  if (count == 0) return 0;
  std::array<ibv_sge, kSendDepth> pieces;
  std::array<ibv_send_wr, kSendDepth> requests;
  for (std::size_t at = 0; at < count; ++at) {
    const Work& work = waiting_.front();
    const bool last = at + 1 == count;
    const bool is_read = work.kind == WorkKind::read;
    pieces[at] = {reinterpret_cast<std::uintptr_t>(work.memory.data), work.memory.size, work.memory.key};
    ibv_send_wr& request = requests[at] = {};
    request.wr_id = WorkId{link_, work.kind, static_cast<std::uint8_t>(posted_)}.pack();
    request.next = last ? nullptr : &requests[at + 1];
    request.sg_list = &pieces[at];
    request.num_sge = 1;
    request.opcode = is_read ? IBV_WR_RDMA_READ : IBV_WR_SEND;
    request.wr.rdma = {work.remote_address, work.remote_key};
    if (!is_read) ++frames_posted_;
    frames_through_[posted_++ % kSendDepth] = frames_posted_;
    request.send_flags = is_read ? read_flags(work, options, last || waiting_[1].kind != WorkKind::read)
                                 : frame_flags(work, options, last);
    awaited_[(posted_ - 1) % kSendDepth] = (request.send_flags & IBV_SEND_SIGNALED) != 0;
    waiting_.pop_front();
  }
  ibv_send_wr* refused = nullptr;
  return std::abs(ibv_post_send(qp, requests.data(), &refused));  // siw negates its errors
}

// For the request just counted. A batch of inline frames asks for no completion, which spares a sleeping
// thread a wake-up for each round trip.
unsigned SendQueue::frame_flags(const Work& work, Options options, bool last) {
  const bool is_inline = work.memory.size <= options.inline_bytes;
  if (!is_inline) pinned_until_ = posted_;
  if (completed_ >= pinned_until_) frames_completed_ = frames_posted_;
  const bool memory_waits = pinned_until_ > signalled_until_;
  const bool signalled =
      (memory_waits && (last || options.signal_each)) || posted_ - signalled_until_ >= kLongestUnsignalledRun;
  if (signalled) signalled_until_ = posted_;
  return (is_inline ? unsigned{IBV_SEND_INLINE} : 0U) | (signalled ? unsigned{IBV_SEND_SIGNALED} : 0U);
}

// Short READs in a row share a completion, for the same reason.
unsigned SendQueue::read_flags(const Work& work, Options options, bool last_in_row) {
  ++unsignalled_reads_;
  unsignalled_read_bytes_ += work.memory.size;
  if (!last_in_row && !options.signal_each && unsignalled_read_bytes_ < kMaxReadBytes) return 0;
  unsignalled_read_bytes_ = 0;
  reads_covered_[(posted_ - 1) % kSendDepth] = std::exchange(unsignalled_reads_, 0);
  signalled_until_ = posted_;
  return IBV_SEND_SIGNALED;
}

void SendQueue::complete(std::uint8_t ticket) {
  const std::uint64_t request = completed_ + static_cast<std::uint8_t>(ticket - completed_);
  awaited_[request % kSendDepth] = false;
  reported_until_ = std::max(reported_until_, request + 1);
  // Soft-iWARP completes a send ahead of an earlier READ, which then holds the later slots back.
  std::uint64_t frames_done = 0;
  while (completed_ < reported_until_ && !awaited_[completed_ % kSendDepth])
    frames_done = frames_through_[completed_++ % kSendDepth];
  frames_completed_ = completed_ >= pinned_until_ ? frames_posted_ : std::max(frames_completed_, frames_done);
}

int post_receives(ibv_qp* qp, LinkKey link, std::span<const Slice> receives) {
  if (receives.empty()) return 0;
  if (receives.size() > kReceiveDepth) return ENOMEM;
  const std::uint64_t id = WorkId{link, WorkKind::receive}.pack();
  std::array<ibv_sge, kReceiveDepth> pieces;
  std::array<ibv_recv_wr, kReceiveDepth> requests;
  for (std::size_t at = 0; at < receives.size(); ++at) {
    pieces[at] = {reinterpret_cast<std::uintptr_t>(receives[at].data), receives[at].size, receives[at].key};
    requests[at] = {id, at + 1 < receives.size() ? &requests[at + 1] : nullptr, &pieces[at], 1};
  }
  ibv_recv_wr* refused = nullptr;
  return std::abs(ibv_post_recv(qp, requests.data(), &refused));  // siw negates its errors
}

}  // namespace verbline::detail::verbs
