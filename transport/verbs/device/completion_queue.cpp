#include "transport/verbs/device/completion_queue.hpp"

#include <cerrno>
#include <utility>

#include "transport/verbs/host/faults.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

constexpr unsigned kEventsPerAcknowledgement = 1024;  // acknowledging takes a mutex

// Spreads the interrupts of a process's queues over the device's vectors.
int next_vector(const ibv_context* context) {
  static std::atomic<unsigned> turn{0};
  return static_cast<int>(turn++ % static_cast<unsigned>(std::max(context->num_comp_vectors, 1)));
}

}  // namespace

CompletionQueue::CompletionQueue(ibv_context* context, const DeviceTraits& traits, QueueAccount& account,
                                 unsigned entries)
    : charge_(account, traits.pins_queues ? completion_queue_bytes(entries) : 0),
      capacity_(entries),
      room_(entries),
      polls_(traits.destroy_races_poll ? Polls::guarded : Polls::free) {
  if (!channel_.open([&] { return ibv_create_comp_channel(context); }) || !make_nonblocking(channel_->fd))
    throw Failure(setup_fault("create a completion channel", errno));
  cq_.reset(ibv_create_cq(context, static_cast<int>(entries), this, channel_.get(), next_vector(context)));
  if (!cq_) throw Failure(setup_fault("create a completion queue", errno));
}

CompletionQueue::~CompletionQueue() { ibv_ack_cq_events(cq_.get(), unacknowledged_events_); }

bool CompletionQueue::reserve(unsigned entries) {
  if (condemned_ || room_.load(std::memory_order_acquire) < entries) return false;
  room_ -= entries;
  ++reservations_;
  return true;
}

void CompletionQueue::unreserve(unsigned entries) {
  room_ += entries;
  --reservations_;
}

void CompletionQueue::abandon(unsigned entries) {
  abandoned_.fetch_add(entries, std::memory_order_release);
  --reservations_;
}

std::span<const ibv_wc> CompletionQueue::fetch() {
  if (abandoned_.load(std::memory_order_relaxed) != 0 && draining_ == 0) [[unlikely]] {
    draining_ = abandoned_.exchange(0, std::memory_order_acquire);
    drained_mark_ = mark();
  }
  const bool looked = fill_batch();
  const unsigned size = std::exchange(batch_size_, 0);
  fetched_ += size;
  dry_ = looked && size < kBatch;
  maybe_fired_ |= size != 0;
  if (draining_ != 0 && passed(drained_mark_)) [[unlikely]]
    room_ += std::exchange(draining_, 0);
  return std::span(batch_).first(size);
}

// The event that woke the thread is taken only now, so that answering a message does not wait for it.
bool CompletionQueue::arm() {
  if (std::exchange(maybe_fired_, false)) take_event();
  if (!armed_) {
    // This fails only with the device, whose removal is reported another way.
    armed_ = ibv_req_notify_cq(cq_.get(), 0) == 0;
  }
  // A notification covers only what comes after it was asked for.
  return fill_batch() && batch_size_ == 0 && !failure_untold();
}

inline void CompletionQueue::poll_device() {
  if (batch_size_ == kBatch) return;
  const int polled = ibv_poll_cq(cq_.get(), static_cast<int>(kBatch - batch_size_), &batch_[batch_size_]);
  if (polled >= 0) [[likely]] {
    batch_size_ += static_cast<unsigned>(polled);
  } else {
    polls_ = Polls::failed;
  }
}

bool CompletionQueue::fill_batch() {
  if (polls_ == Polls::free) [[likely]] {
    poll_device();
  } else if (polls_ == Polls::guarded) {
    if (wanted_.load(std::memory_order_relaxed) || !polling_.try_lock()) return false;
    const std::lock_guard lock(polling_, std::adopt_lock);
    poll_device();
  }
  return true;
}

void CompletionQueue::take_event() {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &cq, &context) != 0) return;
  armed_ = false;
  if (++unacknowledged_events_ == kEventsPerAcknowledgement)
    ibv_ack_cq_events(cq, std::exchange(unacknowledged_events_, 0));
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
