#pragma once
#include "base/probe.hpp"
#include "runtime/pool/frame_pool.hpp"
#include "runtime/wire/frame.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The sequenced frames that the peer may still need, or that a link may still read, oldest first.
class ReplayLog {
 public:
  bool all_acked() const { return acked_ == appended_; }
  bool has_acked(std::uint64_t sequence) const { return acked_ >= sequence; }
  std::uint64_t last_acked() const { return acked_; }
  std::uint64_t last_appended() const { return appended_; }
  std::uint64_t last_posted() const { return posted_; }

  // Adds a frame that is being posted for the first time.
  void append(Frame& frame) {
    VERBLINE_INVARIANT(!replaying());
    frames_.push_back(frame);
    posted_ = ++appended_;
  }

  bool replaying() const { return posted_ != appended_; }
  const Frame& next_to_replay() const { return *next_; }
  Frame& replay_next() {
    ++posted_;
    return *next_++;
  }

  // Both return whether the ack moved forward.
  bool on_ack(std::uint32_t ack_field) {
    const std::uint64_t ack = widen(ack_field, acked_);
    expect(ack <= posted_, "an ack for a frame that was not sent");
    return std::exchange(acked_, ack) != ack;
  }
  // For a new link, whose handshake gave the last sequence that the peer has.
  bool can_resume_after(std::uint64_t sequence) const { return sequence >= acked_ && sequence <= appended_; }
  bool resume_after(std::uint64_t sequence) {
    for (Frame& frame : frames_) frame.post_number = 0;
    next_ = std::next(frames_.begin(), static_cast<std::ptrdiff_t>(sequence - freed_));
    posted_ = sequence;
    return std::exchange(acked_, sequence) != sequence;
  }

  // The oldest frame, if the peer has it and the link has completed it.
  Frame* take_finished(std::uint64_t completed) {
    if (freed_ == acked_ || frames_.front().post_number > completed) return nullptr;
    ++freed_;
    return &take_front(frames_);
  }

  FrameList& frames() { return frames_; }

 private:
  FrameList frames_;
  FrameList::iterator next_;  // while replaying
  std::uint64_t freed_ = kSequenceOrigin;
  std::uint64_t acked_ = kSequenceOrigin;
  std::uint64_t posted_ = kSequenceOrigin;
  std::uint64_t appended_ = kSequenceOrigin;
};

}  // namespace verbline::VERBLINE_ABI::detail
