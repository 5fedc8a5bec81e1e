#include "runtime/channel/sending/outbox_queue.hpp"

#include <algorithm>
#include <utility>

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kFirstSegmentBytes = 4 << 10;
constexpr std::size_t kLargestSegmentBytes = 68 << 10;  // on the heap: two of the longest messages

constexpr std::size_t kMessagesInSegment = 4;  // at least, where they fit

}  // namespace

void OutboxQueue::free_segments() {
  for (std::unique_ptr<Segment>* chain : {&head_, &sent_, &spares_}) {
    while (*chain) *chain = std::move((*chain)->next);  // without recursion
  }
  tail_ = nullptr;
  segments_in_use_ = 0;
}

std::span<std::byte> OutboxQueue::room(std::byte* cursor, std::size_t need, std::size_t window_bytes) {
  if (tail_ != nullptr && room_left(cursor) >= need) return {cursor, room_left(cursor)};
  // A full queue then holds little more than its window.
  const std::size_t largest = std::min(kFirstSegmentBytes + window_bytes / 4, kLargestSegmentBytes);
  std::size_t size = tail_ == nullptr ? kFirstSegmentBytes : std::min(tail_->bytes.size(), largest);
  std::unique_ptr<Segment> next;
  {
    const std::lock_guard lock(spares_mutex_);
    while (spares_ && spares_->bytes.size() < std::max(need, size)) spares_ = std::move(spares_->next);
    next = std::move(spares_);
    if (next) spares_ = std::move(next->next);
    // Two small segments are enough for an outbox whose reader keeps up.
    if (++segments_in_use_ > 2) size = std::min(2 * size, largest);
  }
  // The first message may be the only one, and mapping memory for the peer takes longer than a copy.
  if (!next && tail_ == nullptr) next = std::make_unique<Segment>(zeroed_heap_buffer(std::max(need, size)));
  if (!next)
    next = std::make_unique<Segment>(
        new_segment(std::max({need, size, std::min(kMessagesInSegment * need, largest)}), need));
  is_read_in_place_ = next->bytes.size() >= QueueArena::kPlaceBytes;
  origin_ = reinterpret_cast<std::uintptr_t>(next->bytes.data()) - written(cursor);
  if (Segment* full = std::exchange(tail_, next.get())) {
    full->next = std::move(next);
    full->end.store(cursor, std::memory_order_release);
  } else {
    head_ = std::move(next);
    read_ = head_->bytes.data();
  }
  return {tail_->bytes.data(), tail_->bytes.size()};
}

// Short messages are faster copied in bulk than read by the peer from lines that the writer fills one by one.
Buffer OutboxQueue::new_segment(std::size_t size, std::size_t need) const {
  constexpr std::size_t kWorthReadingInPlace = 1 << 10;
  constexpr std::size_t kWorthTwoPlaces = 8 << 10;  // since a frame costs as much as copying 40 KiB
  const std::size_t most_places = need >= kWorthTwoPlaces ? 2 : need >= kWorthReadingInPlace ? 1 : 0;
  for (std::size_t places = arena_ ? most_places : 0; places != 0; --places)
    if (Buffer mapped_by_peer = arena_->take_segment(places); mapped_by_peer.size() != 0)
      return mapped_by_peer;
  return zeroed_heap_buffer(size);
}

std::size_t OutboxQueue::longest_run() const {
  return std::max(tail_ != nullptr ? tail_->bytes.size() : 0, kLargestSegmentBytes);
}

[[gnu::noinline]] std::byte* OutboxQueue::next_segment() {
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

void OutboxQueue::free_spares() {
  const std::lock_guard lock(spares_mutex_);
  recycle();
  while (spares_) spares_ = std::move(spares_->next);
}

}  // namespace verbline::VERBLINE_ABI::detail
