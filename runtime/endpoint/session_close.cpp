// The part of Session that ends it: by goodbyes, or by failure.
#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/endpoint/session.hpp"

namespace verbline::VERBLINE_ABI::detail {

void Session::close(const Error& why, Linger linger) {
  if (ended()) return;
  const TimePoint now = loop_.exact_now();
  if (linger) {
    loop_.start_no_later_than(linger_, after(now, *linger));
    // Calls and transfers in flight get half the time, so that one unanswered call does not spoil the close.
    if (!life_.reported_closed())
      loop_.start_no_later_than(answer_grace_, *linger == forever ? kNever : after(now, *linger / 2));
  } else if (!close_patience_) {
    close_patience_.emplace(context_.config.connect_timeout, now);
    loop_.start(progress_check_, now);
  }
  links_->guard([&] {
    begin_closing(why);
    review_close();
  });
}

void Session::ask_peer_to_leave() {
  if (life_.close_reason() || ended() || std::exchange(asked_peer_to_leave_, true)) return;
  links_->guard([&] { links_->scheduler.send_control(Kind::draining, 0); });
}

void Session::wind_down(const Error& why) {
  if (life_.close_reason() || ended()) return;
  winds_down_ = true;
  links_->guard([&] { channels_.wind_down(why); });
  loop_.schedule(review_);
}

// What the peer sends counts only after our goodbye. Until then it does not know of the close, and could keep
// a stuck one alive for ever.
void Session::check_progress() {
  const bool draining = life_.state() == SessionLife::State::draining;
  const std::uint64_t progress =
      core_->counters.progress +
      (draining ? 0 : links_->protocol().last_received() + links_->path().bytes_read());
  const bool awaits_peer = draining && (!links_->is_up() || channels_.awaits_mailbox());
  const ClosePatience::Action action = close_patience_->handle_timer(loop_.now(), progress, awaits_peer);
  // A first connect ends at its own deadline, with a better error.
  if (action == ClosePatience::Action::give_up && !(awaits_peer && !links_->handshake().established()))
    return on_linger_over();
  loop_.start(progress_check_, loop_.now() + ClosePatience::kPeriod);
  if (action != ClosePatience::Action::wait && !life_.reported_closed()) give_up_waiting();
}

void Session::begin_closing(const Error& why) {
  if (!life_.handle_close(why)) return;
  core_->refuse_sends(why);
  channels_.begin_closing(why);
  if (core_->fact(&EndpointCore::Facts::was_connected)) core_->report(State::closing);
}

void Session::give_up_waiting() {
  gave_up_waiting_ = true;
  channels_.give_up_answers();
  if (paged_) paged_->give_up(*life_.close_reason());
}

void Session::review_close() {
  using enum SessionLife::Action;
  if (!ended() && channels_.peer_said_goodbye) {
    if (!life_.close_reason())
      begin_closing(errorf(Errc::peer_closed, "{} closed the endpoint", links_->peer_title()));
    give_up_waiting();
  }
  if (winds_down_ && !life_.close_reason() && channels_.is_wound_down() &&
      core_->fact(&EndpointCore::Facts::unplaced_channels) == 0) {
    VERBLINE_PROBE("close.wound_down");
    return close(*core_->fact(&EndpointCore::Facts::winding_down), std::nullopt);
  }
  while (!ended() && life_.close_reason()) {
    const bool settled = life_.state() == SessionLife::State::draining &&
                         core_->fact(&EndpointCore::Facts::unplaced_channels) == 0 && channels_.settled() &&
                         (!paged_ || paged_->settled());
    const SessionLife::ChannelFacts facts{settled, links_->scheduler.goodbye_is_packed(),
                                          channels_.peer_said_goodbye};
    switch (life_.poll(facts, links_->handshake(), links_->protocol().log())) {
      case wait: return give_up_if_peer_is_dead();
      case end: return this->end();
      case say_goodbye: links_->scheduler.send_control(Kind::goodbye, 0); break;
      case report_closed:
        core_->set_ended(State::closed, *life_.close_reason());
        core_->report(State::closed);
        break;
      case say_done:
        links_->say_done();
        loop_.start_no_later_than(linger_,
                                  loop_.now() + std::min<Duration>(links_->config().link_timeout / 8, 250ms));
    }
  }
}

// With all of ours delivered, only the peer's goodbye is awaited, which is not worth waiting out a doubt.
void Session::give_up_if_peer_is_dead() {
  if (!links_->peer_seems_dead()) return;
  if (life_.state() == SessionLife::State::draining &&
      (core_->fact(&EndpointCore::Facts::unplaced_channels) != 0 || !channels_.loses_nothing() ||
       (paged_ && !paged_->settled())))
    return;
  VERBLINE_PROBE("close.peer_seems_dead");
  fail(errorf(Errc::peer_lost,
              "lost {} while closing: its link is down, and its process has probably ended; all that was "
              "sent had been confirmed",
              links_->peer_title()));
}

void Session::on_linger_over() {
  if (life_.reported_closed()) {
    VERBLINE_PROBE("close.last_ack_not_awaited");
    return end();
  }
  VERBLINE_PROBE("close.linger_ran_out");
  std::string_view why =
      "the peer had not answered yet; it may still be sending to a mailbox here that is unread";
  if (life_.state() == SessionLife::State::draining) {
    why = channels_.loses_nothing() && paged_ && !paged_->settled()
              ? "not all transfers had finished"
              : "not all messages were confirmed; a mailbox there may be unread or missing";
  }
  if (links_->peer_is_silent())
    why = "the peer is silent; its process may be stopped, or its host unreachable";
  if (!links_->is_up()) why = "there was no link to the peer";
  const char* how = linger_.due <= loop_.now() ? "outlasted its linger" : "made no more progress";
  fail(errorf(Errc::timed_out, "closing the endpoint to {} {}: {}", links_->peer_title(), how, why));
}

void Session::check_key() noexcept {
  if (ended() || context_.keys.holds(core_->key())) return;
  key_gone_ = true;
  fail(make_error(Errc::refused, [&] {
    return "the endpoint to " + links_->peer_title() +
           " has no key that Runtime::set_keys has kept; connect again with one";
  }));
}

void Session::fail(const Error& error) noexcept {
  if (ended()) return;
  if (life_.reported_closed()) {
    VERBLINE_PROBE("close.failure_after_closed");
  } else {
    failure_ = error;
    if_memory_allows([&] { links_->abort(key_gone_ ? FrameHeader::kKeyGone : 0); });
  }
  end();
}

void Session::end() {
  if (!life_.handle_end()) return;
  for (Timer* timer : {&linger_, &progress_check_, &answer_grace_}) timer->cancel();
  core_->arena->set_open(false);
  links_->end();
  conclude_once_unlinked();
}

// Later, since a channel may be in the middle of a record.
void Session::conclude_once_unlinked() noexcept {
  if (ended() && links_->is_unlinked()) loop_.schedule(conclude_);
}

// No link can read the application's memory any more, so the end may be reported.
void Session::conclude() noexcept {
  const Error why = failure_ ? *failure_ : *life_.close_reason();
  const bool seen =
      core_->fact(&EndpointCore::Facts::was_connected) || links_->handshake().role() == Role::dialler;
  core_->session = nullptr;
  links_->note_transport(std::nullopt);
  if (failure_ && seen) {
    loop_.counters.endpoints_failed.add();
    context_.log.write(LogLevel::warning, why.what(), to_string(why.errc()), links_->subject());
  }
  if (!life_.reported_closed()) core_->set_ended(failure_ ? State::failed : State::closed, why);
  channels_.end(why);
  if (paged_) paged_->end(why);
  links_->reads.clear();
  if (!life_.reported_closed() && seen) core_->report(failure_ ? State::failed : State::closed);
  remove_.post(nullptr);  // after the outboxes' last callbacks
}

}  // namespace verbline::VERBLINE_ABI::detail
