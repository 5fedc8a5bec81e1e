#include "runtime/outbox/outbox_queue.hpp"

#include <algorithm>
#include <utility>

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kFirstSegmentBytes = 4 << 10;
constexpr std::size_t kLargestSegmentBytes = 68 << 10;  // two of the longest messages

constexpr std::size_t kMessagesInSegment = 4;  // at least, where they fit

}  // namespace

OutboxQueue::OutboxQueue() : head_(std::make_unique<Segment>(kFirstSegmentBytes)) {
  tail_ = head_.get();
  read_ = head_->bytes.data();
}

OutboxQueue::~OutboxQueue() {
  for (std::unique_ptr<Segment>* chain : {&head_, &sent_, &spares_}) {
    while (*chain) *chain = std::move((*chain)->next);  // without recursion
  }
}

std::span<std::byte> OutboxQueue::room(std::byte* cursor, std::size_t need) {
  const std::span<std::byte> rest(cursor, tail_->bytes.data() + tail_->bytes.size());
  if (rest.size() >= need) return rest;

  std::unique_ptr<Segment> next;
  bool reader_behind = false;
  {
    const std::lock_guard lock(spares_mutex_);
    reader_behind = ++segments_in_use_ > 2;
    while (spares_ && spares_->bytes.size() < std::max(need, tail_->bytes.size()))
      spares_ = std::move(spares_->next);
    next = std::move(spares_);
    if (next) spares_ = std::move(next->next);
  }
  if (!next) {
    // Two small segments are enough for an outbox whose reader keeps up.
    const std::size_t size =
        reader_behind ? std::min(2 * tail_->bytes.size(), kLargestSegmentBytes) : tail_->bytes.size();
    next =
        std::make_unique<Segment>(std::max(std::min(kMessagesInSegment * need, kLargestSegmentBytes), size));
  }
  tail_start_ = written(cursor);
  Segment* full = std::exchange(tail_, next.get());
  full->next = std::move(next);
  full->end.store(cursor, std::memory_order_release);
  return {tail_->bytes.data(), tail_->bytes.size()};
}

std::byte* OutboxQueue::next_segment() {
  std::unique_ptr<Segment> used = std::move(head_);
  head_ = std::move(used->next);
  read_ = head_->bytes.data();
  used->end.store(nullptr, std::memory_order_relaxed);
  last_sent_ = ((sent_ ? last_sent_->next : sent_) = std::move(used)).get();
  const std::lock_guard lock(spares_mutex_);
  --segments_in_use_;
  recycle();
  return head_->end.load(std::memory_order_acquire);
}

void OutboxQueue::recycle() {
  while (sent_ && Storage::is_only_copy(sent_->bytes)) {
    std::unique_ptr<Segment> free = std::move(sent_);
    sent_ = std::exchange(free->next, std::move(spares_));
    spares_ = std::move(free);
  }
}

void OutboxQueue::trim() {
  const std::lock_guard lock(spares_mutex_);
  recycle();
  while (spares_) spares_ = std::move(spares_->next);
}

}  // namespace verbline::detail
