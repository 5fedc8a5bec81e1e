#pragma once
#include <algorithm>

#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Judges a link dead: after link_timeout of silence while an answer is owed. An idle link is probed every
// heartbeat. Each TimePoint returned is when to call handle_timer(), at the latest.
class Liveness {
 public:
  enum class State : std::uint8_t { handshaking, idle, awaiting_answer };
  enum class Action : std::uint8_t { wait, probe, give_up };
  struct Step {
    Action action;
    TimePoint next = kNever;
  };

  explicit Liveness(const Config& config) : config_(config) {}

  State state() const { return state_; }
  TimePoint last_heard() const { return last_heard_; }
  // An answer is later than any ack is held back, though the link may not be judged dead yet.
  bool is_overdue(TimePoint now) const {
    return state_ == State::awaiting_answer && now - std::max(owed_since_, last_heard_) >= 10ms;
  }
  Duration patience() const {
    return state_ == State::handshaking ? handshake_patience_ : Duration(config_.link_timeout);
  }

  TimePoint handle_link_made(TimePoint now, Duration patience) {
    state_ = State::handshaking;
    probing_ = suspected_ = false;
    return after(now, handshake_patience_ = patience);
  }
  TimePoint handle_link_up(TimePoint now) {
    state_ = State::idle;
    return after(now, config_.heartbeat);
  }
  void handle_heard(TimePoint now, bool answers_probe) {
    last_heard_ = now;
    suspected_ = false;
    probing_ &= !answers_probe;
  }
  // Part of a frame has moved, in either direction. On a slow path a whole one can take longer than
  // link_timeout.
  void handle_sign_of_life(TimePoint at) {
    if (at > last_heard_) handle_heard(at, false);
  }
  TimePoint handle_transmit(TimePoint now, bool answer_owed) {
    if (!answer_owed && !probing_) state_ = State::idle;
    if ((!answer_owed && !probing_) || state_ != State::idle) return kNever;
    state_ = State::awaiting_answer;
    owed_since_ = now;
    return now + std::min(config_.link_timeout, config_.heartbeat);
  }
  Step handle_timer(TimePoint now) {
    if (state_ == State::idle) {
      if (const TimePoint due = after(last_heard_, config_.heartbeat); now < due) return {Action::wait, due};
      probing_ = true;
      return {Action::probe, handle_transmit(now, true)};
    }
    const TimePoint due = std::max(owed_since_, last_heard_) + config_.link_timeout;
    if (state_ == State::awaiting_answer && now < due)
      return {Action::wait, std::min(due, after(now, config_.heartbeat))};
    // The answer may be queued behind other links' work, after a stall of our own.
    if (!std::exchange(suspected_, true))
      return {Action::wait, now + std::min<Duration>(config_.link_timeout, patience()) / 16};
    return {Action::give_up};
  }

 private:
  const Config& config_;
  State state_ = State::handshaking;
  Duration handshake_patience_{};
  TimePoint last_heard_{};
  TimePoint owed_since_{};
  bool probing_ = false;
  bool suspected_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
