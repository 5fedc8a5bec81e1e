#pragma once
#include <atomic>
#include <memory>
#include <mutex>
#include <span>

#include "runtime/pool/queue_arena.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// An outbox's bytes between its one writer and the loop: a chain of segments that start at 4 KiB, grow with
// use, are recycled, and are freed when it is idle. A message never straddles two, and a frame that sends
// from one keeps it until its ack. How much may be read is published elsewhere.
//
// Even a send on the loop passes through it: the copy costs about three instructions for 32 bytes, and in
// return all threads share one path, and outboxes that are used in turn still share record headers.
class OutboxQueue : Immovable {
 public:
  explicit OutboxQueue(std::shared_ptr<QueueArena> arena) : arena_(std::move(arena)) {}
  ~OutboxQueue() { free_segments(); }

  // The writer, which keeps its own cursor.
  // The room from `cursor` on, or that of a new segment if it is less than `need`.
  std::span<std::byte> room(std::byte* cursor, std::size_t need, std::size_t window_bytes);
  std::size_t room_left(const std::byte* cursor) const {  // in the last segment
    return tail_ != nullptr ? static_cast<std::size_t>(tail_->bytes.data() + tail_->bytes.size() - cursor)
                            : 0;
  }
  std::size_t longest_run() const;  // of bytes that lie together, once the queue has grown
  // Whether the last segment lies in memory that the peer maps.
  bool is_read_in_place() const { return is_read_in_place_; }
  std::uint64_t written(const std::byte* cursor) const {
    return reinterpret_cast<std::uintptr_t>(cursor) - origin_;
  }

  // The loop. With a message known to be there, front() starts at it and ends no earlier than the last one
  // in its segment.
  std::span<std::byte> front() {
    std::byte* end = head_->end.load(std::memory_order_acquire);
    while (end == read_) end = next_segment();
    return {read_, end != nullptr ? end : head_->bytes.data() + head_->bytes.size()};
  }
  std::byte* next_message() {
    return head_->end.load(std::memory_order_acquire) == read_ ? front().data() : read_;
  }
  const Buffer& front_segment() const { return head_->bytes; }
  void pop(std::size_t bytes) { read_ += bytes; }
  void free_spares();
  void free_segments();  // only while the writer is kept out, and all has been read

 private:
  struct Segment {
    explicit Segment(Buffer memory) : bytes(std::move(memory)) {}
    const Buffer bytes;
    std::unique_ptr<Segment> next;
    std::atomic<std::byte*> end{nullptr};  // set once the writer has moved on to `next`
  };

  Buffer new_segment(std::size_t size, std::size_t need) const;
  std::byte* next_segment();
  void recycle();

  const std::shared_ptr<QueueArena> arena_;
  Segment* tail_ = nullptr;
  bool is_read_in_place_ = false;
  std::uintptr_t origin_ = 0;  // where the first byte ever written would lie, if all were in the tail

  alignas(64) std::unique_ptr<Segment> head_;
  std::byte* read_ = nullptr;
  std::unique_ptr<Segment> sent_;  // a chain, oldest first, of those that frames may still hold
  Segment* last_sent_ = nullptr;

  std::mutex spares_mutex_;          // taken once a segment
  std::unique_ptr<Segment> spares_;  // a chain, so that the loop allocates nothing
  std::size_t segments_in_use_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
