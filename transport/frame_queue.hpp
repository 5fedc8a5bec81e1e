#pragma once

#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline std::size_t size_of(const OutFrame& frame) { return frame.head.size + frame.tail.size(); }

// Frames that wait for room, by pointer.
class FrameQueue {
 public:
  // Offers the frames to `write`, unless others wait, and keeps those it does not take. True if it kept any.
  template <class Write>
  [[gnu::always_inline]] bool write_or_keep(std::span<const OutFrame> frames, Write write) {
    // A link that is posted several frames at once is under load, and may fill at any time. It takes all the
    // room now, so that an idle link has none and a busy one allocates no more.
    if (frames.size() > 1) frames_.reserve(2 * std::size_t{kFirstDepth});  // pop() leaves up to as many
    if (empty()) frames = frames.subspan(write(frames));
    if (frames.empty()) return false;
    frames_.insert(frames_.end(), frames.begin(), frames.end());
    return true;
  }

  bool empty() const { return frames_.empty(); }
  std::span<const OutFrame> waiting() const { return std::span(frames_).subspan(first_); }
  void pop(std::size_t count) {
    first_ += count;
    if (2 * first_ < frames_.size()) return;
    frames_.erase(frames_.begin(), frames_.begin() + static_cast<std::ptrdiff_t>(first_));
    first_ = 0;
  }

 private:
  std::vector<OutFrame> frames_;
  std::size_t first_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
