#include "runtime/protocol/recovery.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

bool Recovery::handle_link_lost(const Fault& fault, const Handshake& handshake, TimePoint now,
                                bool as_fallback) {
  const bool informative = fault.cause != Cause::replaced && fault.cause != Cause::disconnected &&
                           !(as_fallback && fault.cause == Cause::unusable);
  if (handshake.link_was_up()) cause_ = fault.cause;
  if (state_ != State::healthy) {
    if (informative) (handshake.link_was_up() ? why_broken_ : last_attempt_) = fault.text;
    if (!handshake.link_had_records()) return false;
    VERBLINE_PROBE("recovery.link_died_without_progress");
    ++blackholed_links_;
    return false;
  }
  state_ = State::recovering;
  began_ = now;
  why_broken_ = fault.text;
  last_attempt_.clear();
  blackholed_links_ = 0;
  if (fault.cause == Cause::silence) now -= config_.link_timeout / 2;  // it was out before we judged it so
  deadline_ = after(now, config_.recovery_timeout);
  // An acceptor may notice an outage well before the dialler does, and so waits longer.
  const Duration heartbeat = config_.heartbeat == forever ? Duration::zero() : Duration(config_.heartbeat);
  if (handshake.role() == Role::acceptor)
    deadline_ = after(after(deadline_, heartbeat), config_.link_timeout);
  return true;
}

Recovery::Action Recovery::handle_deadline(const Handshake& handshake, TimePoint now) {
  const bool up = handshake.state() == Handshake::State::up;
  if (state_ == State::last_round) return up ? Action::go_on : Action::give_up;
  state_ = State::overdue;
  if (handshake.role() == Role::acceptor) {
    up ? VERBLINE_PROBE("recovery.acceptor_deadline_on_live_link")
       : VERBLINE_PROBE("recovery.acceptor_gave_up");
    return up ? Action::go_on : Action::give_up;
  }
  if (!up && !(handshake.state() == Handshake::State::retiring && handshake.link_was_up()))
    return begin_last_round(now);
  VERBLINE_PROBE("recovery.dialler_deadline_on_live_link");
  return Action::go_on;
}

Recovery::Action Recovery::handle_link_retired(const Handshake& handshake, TimePoint now) {
  if (handshake.role() == Role::acceptor) return state_ == State::overdue ? Action::give_up : Action::go_on;
  if (!handshake.link_was_up() || state_ < State::overdue) return Action::go_on;
  return state_ == State::overdue ? begin_last_round(now) : Action::give_up;
}

void Recovery::handle_doubt_lasted() {
  using enum PeerDoubt::Sign;
  end_ = doubt.sign() == stranger ? End::replaced : doubt.sign() == refused ? End::refused : End::link_ended;
}

Recovery::Action Recovery::handle_round_failed(TimePoint now) {
  const bool has_lasted = doubt.handle_round_failed(now);
  if (has_lasted || (state_ == State::last_round && doubt.sign() == PeerDoubt::Sign::stranger)) {
    handle_doubt_lasted();
    return Action::give_up;
  }
  if (state_ != State::last_round) return Action::go_on;
  VERBLINE_PROBE("recovery.dialler_gave_up");
  return Action::give_up;
}

Recovery::Action Recovery::begin_last_round(TimePoint now) {
  VERBLINE_PROBE("recovery.last_round");
  state_ = State::last_round;
  deadline_ = now + config_.link_timeout + std::min<Duration>(config_.heartbeat, 4 * config_.link_timeout);
  return Action::begin_last_round;
}

Error Recovery::verdict(const std::string& peer) const {
  const std::string patience = duration_text(config_.link_timeout);
  if (end_ == End::process_ended) {
    VERBLINE_PROBE("recovery.process_ended");
    return errorf(Errc::peer_lost,
                  "lost {}: its link is down, and its process or runtime on this host has ended", peer);
  }
  if (end_ == End::link_ended) {
    VERBLINE_PROBE("recovery.link_ended_for_good");
    return errorf(Errc::peer_lost,
                  "lost {}: its link is down, since its host ended it ({}), and it did not dial again within "
                  "{}; its process has probably ended",
                  peer, why_broken_, patience);
  }
  if (end_ == End::refused) {
    VERBLINE_PROBE("recovery.refused_for_good");
    return errorf(Errc::peer_lost,
                  "lost {}: its link is down ({}), and for {} its host has said that nobody listens there; "
                  "its process has probably ended",
                  peer, why_broken_, patience);
  }
  if (end_ == End::replaced) {
    VERBLINE_PROBE("recovery.peer_restarted");
    return errorf(Errc::peer_restarted,
                  "lost {}: another process now answers in its place; connect again, and resend all that the "
                  "old one did not acknowledge having processed, by a reply or otherwise",
                  peer);
  }
  std::string words =
      fmt::format("lost {}: the link broke ({}) and did not recover within Config::recovery_timeout, {}",
                  peer, why_broken_, duration_text(config_.recovery_timeout));
  words += blackholed_words();
  if (!last_attempt_.empty()) words += "; the last attempt: " + last_attempt_;
  return {Errc::peer_lost, words};
}

std::string Recovery::blackholed_words() const {
  if (blackholed_links_ == 0) return {};
  return fmt::format(
      "; {} new links came up but carried no data, as happens when the MTU differs between the two ends or a "
      "switch",
      blackholed_links_);
}

}  // namespace verbline::VERBLINE_ABI::detail
