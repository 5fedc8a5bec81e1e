#pragma once

#include <bitset>
#include <mutex>

#include "runtime/pool/storage.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Memory for the queues of one endpoint's outboxes, which only that peer maps. It reads the messages where
// `send` has encoded them, so they are copied once. Thread-safe.
class QueueArena : public std::enable_shared_from_this<QueueArena>, Immovable {
 public:
  // A segment takes one place or two, and leaves as one frame. A place holds four of the longest messages.
  static constexpr std::size_t kPlaceBytes = 130 << 10;

  explicit QueueArena(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}

  // It is open while the link is one whose peer can map it. It must be closed before the frames of an ended
  // session are freed, since a stalled peer may still come to read them.
  void set_open(bool open) {
    const std::lock_guard lock(mutex_);
    open_ = open;
  }
  // Zeros, or an empty Buffer if there is no room. Throws std::bad_alloc.
  Buffer take_segment(std::size_t places);

 private:
  class Segment;
  using Places = std::bitset<30>;

  const std::shared_ptr<Budget> budget_;
  std::mutex mutex_;
  bool open_ = false;
  std::weak_ptr<MemoryRange> slab_;  // is freed with its last segment
  Places taken_;
};

}  // namespace verbline::VERBLINE_ABI::detail
