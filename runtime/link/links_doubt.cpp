// The part of Links that tells a dead peer from one that is only away.

#include "runtime/link/links.hpp"
#include "runtime/protocol/backoff.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

// Most outages are over before the first look, and then cost no system call.
constexpr Backoff kMarkChecks{25ms, 200ms};

}  // namespace

void Links::note_peer(const Greeting& greeting, bool first) {
  link_is_direct_ = path_digest_ != 0 && greeting.path == path_digest_;
  recovery_.doubt.handle_peer_heard();
  peer_check_.cancel();
  if (!first) return;
  peer_name_ = greeting.name;
  subject_ = peer_title();
  peer_has_mark_ = context_.mark && context_.mark->is_held(greeting.instance);
}

// A dialler lets its peer see the end of a link only once the peer has answered again. So an acceptor that
// sees one, and then no new link, knows that the dialler is gone.
void Links::keep_link_open() noexcept {
  if (handshake_.role() != Role::dialler || ended()) return;
  if (is_up() || handshake_.state() == Handshake::State::awaiting_greeting)
    if_memory_allows([&] { old_link_ = link_->keep_open(); });
}

void Links::begin_to_doubt(const Fault& fault) {
  if (peer_has_mark_) {
    if (peer_check_.is_linked()) return;
    mark_checks_ = 0;
    return loop_.start(peer_check_, loop_.now() + kMarkChecks.pause(mark_checks_++));
  }
  if (handshake_.role() != Role::acceptor || !handshake_.link_was_up() || !link_is_direct_ ||
      link_scheme_ != Scheme::tcp)
    return;
  // After a silence, a reset may come from whoever has taken over the dialler's address.
  const bool was_heard = loop_.now() < liveness_.last_heard() + config_.link_timeout;
  if (fault.ending == Fault::Ending::closed || (fault.ending == Fault::Ending::reset && was_heard)) {
    recovery_.doubt.handle_link_ended(loop_.exact_now());
    loop_.start(peer_check_, recovery_.doubt.due());
  }
}

void Links::weigh(PeerDoubt::Sign sign) {
  if (sign == PeerDoubt::Sign::none || peer_has_mark_) return recovery_.doubt.handle_unclear_attempt();
  recovery_.doubt.handle_sign(sign, loop_.now());
}

// A dying process closes its links and its mark in no set order, so the mark is looked at again and again.
void Links::check_peer() {
  if (peer_has_mark_) {
    if (!context_.mark->is_gone(handshake_.peer_instance()))
      return loop_.start(peer_check_, loop_.now() + kMarkChecks.pause(mark_checks_++));
    recovery_.handle_mark_gone();
  } else {
    if (recovery_.doubt.sign() == PeerDoubt::Sign::none) return;
    recovery_.handle_doubt_lasted();
  }
  give_up();
}

}  // namespace verbline::VERBLINE_ABI::detail
