#pragma once
#include "runtime/progress/loop.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Decides which of an endpoint's messages leave at once, and which wait for the end of the pass to be packed.
class SendPace {
 public:
  explicit SendPace(const Loop& loop) : loop_(loop) {}

  void note_heard() { heard_in_ = loop_.passes(); }
  void note_packed(std::size_t messages) {
    singly_ = std::exchange(packed_in_, loop_.passes()) != loop_.passes() && messages == 1;
  }

  // While each pass has only one message to send, that one may be posted from inside its send. The first pass
  // with more ends that, so a load is still packed.
  bool may_go_alone() const { return singly_ && packed_in_ != loop_.passes() && loop_.now() < next_ride_; }
  bool seems_to_answer() const { return singly_ && heard_in_ == loop_.passes(); }

  // With threads = 0, the first send after a poll leaves at once; later ones wait for a full frame or the
  // next poll.
  bool take_first_send() {
    return loop_.between_polls() && packed_in_ != loop_.passes() &&
           std::exchange(first_send_in_, loop_.passes()) != loop_.passes();
  }

  // Whether a thread that has borrowed the loop posts this message itself. One that sends many short messages
  // without waiting is better served by the progress thread, which packs them.
  bool take_borrowed_send(std::size_t bytes) {
    if (bytes >= kWorthItsOwnFrame) return true;
    if (std::exchange(sent_after_wait_, loop_.borrowed_waits()) != loop_.borrowed_waits()) sends_ = 0;
    return ++sends_ <= kSendsBetweenWaits;
  }

  // Whether credit that would soon need a frame of its own should ride on this one.
  bool take_credit_ride() {
    if (loop_.now() < next_ride_) return false;
    next_ride_ = loop_.now() + ShortTimer::kDelay / 2;
    return true;
  }

 private:
  static constexpr std::uint64_t kNoPass = UINT64_MAX;
  static constexpr std::size_t kWorthItsOwnFrame = 16 << 10;
  static constexpr unsigned kSendsBetweenWaits = 8;

  const Loop& loop_;
  std::uint64_t heard_in_ = kNoPass;
  std::uint64_t packed_in_ = kNoPass;
  std::uint64_t first_send_in_ = kNoPass;
  TimePoint next_ride_{};
  unsigned sent_after_wait_ = 0;
  unsigned sends_ = 0;
  bool singly_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
