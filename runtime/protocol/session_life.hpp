#pragma once
#include "runtime/protocol/handshake.hpp"

namespace verbline::VERBLINE_ABI::detail {

// How a session ends: by an exchange of goodbyes, or by failure.
class SessionLife {
 public:
  enum class State : std::uint8_t {
    open,
    draining,        // no new sends; waits until all that was sent is confirmed
    goodbye_queued,  // waits for a frame to take it
    goodbye_sent,    // waits for the peer's
    closed,          // as the application sees it; waits for the ack of ours
    done_sent,       // the peer may still lack our ack of its goodbye, so the link stays for a moment
    ended,           // by failure, or by a close before it was connected
    ended_closed,
  };
  enum class Action : std::uint8_t { wait, say_goodbye, report_closed, say_done, end };
  struct ChannelFacts {
    bool settled = false;  // no message of ours is unconfirmed, and no other can follow
    bool goodbye_is_packed = false;
    bool peer_said_goodbye = false;
  };

  State state() const { return state_; }
  bool ended() const { return state_ >= State::ended; }
  bool reported_closed() const { return state_ >= State::closed && state_ != State::ended; }
  const std::optional<Error>& close_reason() const { return close_reason_; }

  bool handle_close(const Error& why) {  // true the first time
    if (state_ != State::open) return false;
    state_ = State::draining;
    close_reason_ = why;
    return true;
  }
  void handle_peer_done() { peer_done_ = true; }
  bool handle_end() {  // true the first time
    if (ended()) return false;
    state_ = reported_closed() ? State::ended_closed : State::ended;
    return true;
  }

  // Call it after anything that it looks at has changed, and again until it says `wait`.
  Action poll(const ChannelFacts& channels, const Handshake& handshake, const ReplayLog& log) {
    if (state_ == State::draining && channels.settled) {
      if (handshake.established()) return step(State::goodbye_queued, Action::say_goodbye);
      // A peer that has our greeting may already know the endpoint, and so gets a proper goodbye.
      if (handshake.state() == Handshake::State::awaiting_greeting) return Action::wait;
      VERBLINE_PROBE("close.before_connected");
      return Action::end;
    }
    if (state_ == State::goodbye_queued && channels.goodbye_is_packed) {
      goodbye_sequence_ = log.last_appended();
      state_ = State::goodbye_sent;
    }
    if (state_ == State::goodbye_sent && channels.peer_said_goodbye)
      return step(State::closed, Action::report_closed);
    if (ended() || !reported_closed() || !log.has_acked(goodbye_sequence_)) return Action::wait;
    if (peer_done_ || handshake.state() != Handshake::State::up) {
      peer_done_ ? VERBLINE_PROBE("close.done") : VERBLINE_PROBE("close.link_lost_after_last_ack");
      return Action::end;
    }
    return state_ == State::closed ? step(State::done_sent, Action::say_done) : Action::wait;
  }

 private:
  Action step(State next, Action action) {
    state_ = next;
    return action;
  }

  State state_ = State::open;
  std::optional<Error> close_reason_;
  std::uint64_t goodbye_sequence_ = 0;
  bool peer_done_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
