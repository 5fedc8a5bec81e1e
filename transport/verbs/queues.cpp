#include "transport/verbs/queues.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

// Of a list of requests, which is built on the stack.
constexpr unsigned kLongestSendList = send_slots(kFirstDepth);
constexpr unsigned kLongestReceiveList = kFirstDepth;
// So that a full queue always has a completion coming, and half of it is free again before the rest has left.
constexpr unsigned kLongestUnsignalledRun = send_slots(kFirstDepth) / 2;

}  // namespace

int SendQueue::flush(ibv_qp* qp, Options options) {
  if (!binds_.empty()) [[unlikely]] {
    if (const int error = post_binds(qp)) return error;
  }
  while (!waiting_.empty()) {
    const std::size_t room = std::min<std::size_t>(slot_mask_ + 1 - (posted_ - completed_), kLongestSendList);
    if (room == 0) break;
    if (const int error = post_list(qp, options, std::min(waiting_.size(), room))) return error;
  }
  return 0;
}

// If any is left, there is no slot for the frames behind it either.
[[gnu::noinline]] int SendQueue::post_binds(ibv_qp* qp) {
  for (; !binds_.empty() && posted_ - completed_ <= slot_mask_; binds_.pop_back()) {
    const std::optional<int> error = binds_.back()->post_bind(
        qp, WorkId{link_, WorkKind::send, static_cast<std::uint16_t>(posted_)}.pack());
    if (!error) continue;
    if (*error != 0) return *error;
    slots_[posted_++ & slot_mask_] = {static_cast<std::uint32_t>(frames_posted_), true, 0};
    signalled_until_ = posted_;
  }
  return 0;
}

// A WRITE of no bytes needs neither a receive nor a key.
int SendQueue::send_keepalive(ibv_qp* qp) {
  if (posted_ - completed_ >= kLongestUnsignalledRun - 1) return 0;
  ibv_send_wr request{};
  request.wr_id = WorkId{link_, WorkKind::send, static_cast<std::uint16_t>(posted_)}.pack();
  request.opcode = IBV_WR_RDMA_WRITE;
  slots_[posted_++ & slot_mask_] = {static_cast<std::uint32_t>(frames_posted_), false, 0};
  ibv_send_wr* refused = nullptr;
  return std::abs(ibv_post_send(qp, &request, &refused));
}

inline int SendQueue::post_list(ibv_qp* qp, Options options, std::size_t count) {
  std::array<ibv_sge, kLongestSendList> pieces;
  std::array<ibv_send_wr, kLongestSendList> requests;
  for (std::size_t at = 0; at < count; ++at) {
    const Work& work = waiting_.front();
    const bool last = at + 1 == count;
    const bool is_read = work.kind == WorkKind::read;
    pieces[at] = {reinterpret_cast<std::uintptr_t>(work.memory.data), work.memory.size, work.memory.key};
    ibv_send_wr& request = requests[at] = {};
    request.wr_id = WorkId{link_, work.kind, static_cast<std::uint16_t>(posted_)}.pack();
    request.next = last ? nullptr : &requests[at + 1];
    request.sg_list = &pieces[at];
    request.num_sge = 1;
    request.opcode = is_read ? IBV_WR_RDMA_READ : IBV_WR_SEND;
    request.wr.rdma = {work.remote_address, work.remote_key};
    if (!is_read) ++frames_posted_;
    Slot& slot = slots_[posted_++ & slot_mask_];
    slot.frames_through = static_cast<std::uint32_t>(frames_posted_);
    request.send_flags = is_read ? read_flags(work, slot, options, last || waiting_[1].kind != WorkKind::read)
                                 : frame_flags(work, options, last);
    slot.awaited = (request.send_flags & IBV_SEND_SIGNALED) != 0;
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
unsigned SendQueue::read_flags(const Work& work, Slot& slot, Options options, bool last_in_row) {
  ++unsignalled_reads_;
  unsignalled_read_bytes_ += work.memory.size;
  if (!last_in_row && !options.signal_each && unsignalled_read_bytes_ < kFirstReadBytes) return 0;
  unsignalled_read_bytes_ = 0;
  slot.reads_covered = std::exchange(unsignalled_reads_, 0);
  signalled_until_ = posted_;
  return IBV_SEND_SIGNALED;
}

void SendQueue::complete(unsigned ticket) {
  const std::uint64_t request = completed_ + ((ticket - completed_) & WorkId::kTicketMask);
  slots_[request & slot_mask_].awaited = false;
  reported_until_ = std::max(reported_until_, request + 1);
  // Soft-iWARP completes a send ahead of an earlier READ, which then holds the later slots back.
  std::uint64_t next = completed_;
  while (next < reported_until_ && !slots_[next & slot_mask_].awaited) ++next;
  if (next >= pinned_until_) {
    frames_completed_ = frames_posted_;
  } else if (next != completed_) {
    const auto later =
        static_cast<std::uint32_t>(frames_posted_ - slots_[(next - 1) & slot_mask_].frames_through);
    frames_completed_ = std::max(frames_completed_, frames_posted_ - later);
  }
  completed_ = next;
}

int post_receives(ibv_qp* qp, LinkKey link, std::span<const Slice> receives) {
  const std::uint64_t id = WorkId{link, WorkKind::receive}.pack();
  std::array<ibv_sge, kLongestReceiveList> pieces;
  std::array<ibv_recv_wr, kLongestReceiveList> requests;
  while (!receives.empty()) {
    const std::size_t count = std::min<std::size_t>(receives.size(), kLongestReceiveList);
    for (std::size_t at = 0; at < count; ++at) {
      pieces[at] = {reinterpret_cast<std::uintptr_t>(receives[at].data), receives[at].size, receives[at].key};
      requests[at] = {id, requests.data() + at + 1, &pieces[at], 1};
    }
    requests[count - 1].next = nullptr;
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_recv(qp, requests.data(), &refused))
      return std::abs(error);  // siw negates it
    receives = receives.subspan(count);
  }
  return 0;
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
