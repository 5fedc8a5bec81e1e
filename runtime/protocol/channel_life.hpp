// The records of a channel's life: open, then accept or closed, then end, then freed. A handle_ call throws
// Errc::malformed for one that is out of turn.
#pragma once
#include "runtime/wire/frame.hpp"

namespace verbline::VERBLINE_ABI::detail {

// At the side that opens it.
class OpenerLife {
 public:
  // `withdrawn`: we sent `end` before an accept came, and one may still cross it.
  enum class State : std::uint8_t { unopened, opening, open, withdrawn, ended };

  State state() const { return state_; }
  bool end_sent() const { return state_ >= State::withdrawn; }

  bool try_open(std::uint32_t number, std::uint32_t peer_max_channels) {
    if (number < peer_max_channels) state_ = State::opening;
    return state_ == State::opening;
  }
  // These two return whether the record still matters.
  bool handle_accept(std::uint64_t window_bytes) {
    expect((state_ == State::opening || state_ == State::withdrawn) && window_bytes != 0,
           "an accept record out of turn");
    state_ = state_ == State::opening ? State::open : State::ended;
    return state_ == State::open;
  }
  bool handle_closed() const {
    expect(state_ != State::unopened, "a closed record out of turn");
    return !end_sent();
  }
  void handle_freed() const { expect(end_sent(), "a channel freed before its end"); }
  // Whether to send `end` now. The peer takes it to mean that we no longer read its memory.
  bool poll_end(bool finished, bool reads_in_flight) {
    if (state_ == State::unopened || end_sent() || !finished || reads_in_flight) return false;
    state_ = state_ == State::opening ? State::withdrawn : State::ended;
    return true;
  }

 private:
  State state_ = State::unopened;
};

// At the side that has the mailbox.
class AcceptorLife {
 public:
  enum class State : std::uint8_t { awaiting_mailbox, open, closed, ended };

  State state() const { return state_; }

  void handle_accepted() { state_ = State::open; }
  void handle_refused() { state_ = State::closed; }
  void handle_end() {
    expect(std::exchange(state_, State::ended) != State::ended, "a second end of one channel");
  }
  // `closed` lets the sender have its Buffers back, so it waits for our READs.
  bool closed_due(bool stopped, bool reads_in_flight) const {
    return state_ == State::open && stopped && !reads_in_flight;
  }
  // Until its messages are taken a channel keeps its number, which bounds how many can hold some.
  bool freed_due(bool messages_wait) const { return state_ == State::ended && !messages_wait; }

 private:
  State state_ = State::awaiting_mailbox;
};

}  // namespace verbline::VERBLINE_ABI::detail
