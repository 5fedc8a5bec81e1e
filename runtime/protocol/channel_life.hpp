#pragma once

#include <optional>
#include <utility>

#include "runtime/wire/channel_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The life of one end of a channel, whatever uses it and whichever side opened it.
//
//   opener                            acceptor
//   open ---------------------------> looks for the mailbox
//        <--------------------------- accept, or closed and end
//   in each direction:  its sender says `finish`, and its receiver says `closed`, in either order
//   each side says `end` last, and the channel is over when both have
//
// A handle_ call throws Errc::malformed for a record that is out of turn. A poll_ call says whether to send
// that record now.
class ChannelLife {
 public:
  enum class State : std::uint8_t { unopened, opening, open, end_sent };

  State state() const { return state_; }
  bool end_sent() const { return state_ == State::end_sent; }
  bool end_heard() const { return end_heard_; }
  bool is_over() const { return end_sent() && end_heard_; }  // so its number may be used again
  const std::optional<FinishRecord>& peer_finish() const { return peer_finish_; }

  void handle_open() { state_ = State::opening; }  // sent or heard
  void handle_accept() {                           // likewise
    expect(state_ == State::opening && !closed_heard_, "an accept record out of turn");
    state_ = State::open;
  }
  // Comes first for every record. False if the record no longer matters, since it has crossed our `end`.
  bool handle_record(Kind kind) {
    expect(state_ != State::unopened && !end_heard_, "a record for a channel that is not open");
    end_heard_ = kind == Kind::end;
    return !end_sent();
  }
  // A later one takes messages back, because they were cancelled or proved too large.
  void handle_finish(FinishRecord record) {
    expect(!peer_finish_ || record.messages < peer_finish_->messages,
           "a second finish that takes nothing back");
    peer_finish_ = std::move(record);
  }
  void handle_closed() { expect(!std::exchange(closed_heard_, true), "a second closed record"); }

  bool poll_finish(std::uint64_t messages) {
    if (!is_talking() || closed_heard_ || messages >= promised_) return false;
    promised_ = messages;
    return true;
  }
  bool finish_sent() const { return promised_ != UINT64_MAX; }
  // `closed` gives the sender its Buffers back, so it waits for our READs.
  bool may_say_closed(bool reads_in_flight) const {
    return is_talking() && !closed_sent_ && !reads_in_flight;
  }
  void handle_closed_sent() { closed_sent_ = true; }
  bool receiving_is_over() const { return closed_sent_ || end_heard_; }
  bool poll_end(bool is_done) {
    if (state_ == State::unopened || end_sent() || !is_done) return false;
    state_ = State::end_sent;
    return true;
  }

 private:
  bool is_talking() const { return state_ != State::unopened && !end_sent() && !end_heard_; }

  State state_ = State::unopened;
  bool closed_sent_ = false;
  bool closed_heard_ = false;
  bool end_heard_ = false;
  std::uint64_t promised_ = UINT64_MAX;  // messages, by our last `finish`
  std::optional<FinishRecord> peer_finish_;
};

}  // namespace verbline::VERBLINE_ABI::detail
