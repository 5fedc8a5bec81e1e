// The part of Session that ends it: by goodbyes, or by failure.
#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/endpoint/endpoint_table.hpp"
#include "runtime/endpoint/session.hpp"

namespace verbline::detail {

void Session::close(const Error& why, Duration linger) {
  if (ending_) return;
  const TimePoint now = loop_.exact_now();
  loop_.start_no_later_than(linger_, after(now, linger));
  // Calls in flight get half the time, so that one unanswered call does not spoil the close.
  if (!closed_) loop_.start_no_later_than(call_grace_, linger == forever ? kNever : after(now, linger / 2));
  guard([&] {
    begin_closing(why);
    review_close();
  });
}

void Session::begin_closing(const Error& why) {
  if (closing_) return;
  closing_ = why;
  core_->refuse_sends(why);
  channels_.finish(why);
  if (established_) report(State::closing);
}

void Session::review_close() {
  if (ending_) return;
  if (channels_.peer_said_goodbye()) {
    begin_closing(Error(Errc::peer_closed, fmt::format("{} closed the endpoint", peer_address())));
    channels_.give_up_calls();
  }
  if (!closing_ || core_->has_unplaced_channels()) return;
  if (!established_) {
    // A peer that has our greeting may already know the endpoint, and so gets a proper goodbye.
    if (!channels_.nothing_sent() || phase_ == Phase::greeting) return;
    VERBLINE_PROBE("close.before_connected");
    return end();
  }
  if (!goodbye_queued_ && channels_.settled()) {
    goodbye_queued_ = true;
    channels_.say_goodbye();
  }
  if (goodbye_sequence_ == 0 && channels_.goodbye_is_packed())
    goodbye_sequence_ = driver_.log().last_appended();
  if (goodbye_sequence_ == 0 || !channels_.peer_said_goodbye()) return;

  if (!std::exchange(closed_, true)) {
    core_->set_ended(State::closed, *closing_);
    report(State::closed);
  }
  if (!driver_.log().has_acked(goodbye_sequence_)) return;
  if (peer_done_) {
    VERBLINE_PROBE("close.done");
    return end();
  }
  if (phase_ != Phase::up) {
    VERBLINE_PROBE("close.link_lost_after_last_ack");
    return end();
  }
  // The peer may still lack our ack of its goodbye, so the link stays for a moment.
  if (std::exchange(done_sent_, true)) return;
  driver_.announce(FrameHeader::kDone);
  transmit_soon();
  loop_.start_no_later_than(linger_, loop_.now() + std::min<Duration>(config_.link_timeout / 8, 250ms));
}

void Session::on_linger_over() {
  if (closed_) {
    VERBLINE_PROBE("close.last_ack_not_awaited");
    return end();
  }
  VERBLINE_PROBE("close.linger_ran_out");
  std::string_view why = "the peer did not finish its own sends; a mailbox here may be unread";
  if (!goodbye_queued_) why = "not all messages were confirmed; a mailbox there may be unread or missing";
  if (phase_ != Phase::up) why = "there was no link to the peer";
  fail(Error(Errc::timed_out,
             fmt::format("closing the endpoint to {} outlasted its linger: {}", peer_address(), why)));
}

void Session::fail(const Error& error) noexcept {
  if (ending_) return;
  if (closed_) {
    VERBLINE_PROBE("close.failure_after_closed");
  } else {
    failure_ = error;
    if_memory_allows([&] { driver_.abort(); });
  }
  end();
}

void Session::drop_unseen() {
  VERBLINE_PROBE("accept.dropped_unseen");
  fail(Error(Errc::unreachable, "the peer never greeted"));
}

void Session::end() {
  if (std::exchange(ending_, true)) return;
  linger_.cancel();
  call_grace_.cancel();
  on_ending();
  lose_link({Cause::replaced, Errc::closed, {}});
  // Later, since a channel may be in the middle of a record.
  if (phase_ == Phase::none) loop_.schedule(conclude_);
}

// No link can read the application's memory any more, so the end may be reported.
void Session::conclude() noexcept {
  const Error why = failure_ ? *failure_ : *closing_;
  const State state = failure_ ? State::failed : State::closed;
  const bool seen = established_ || dials_;
  core_->session = nullptr;
  if (failure_ && seen) {
    loop_.counters.endpoints_failed.add();
    context_.log.write(LogLevel::warning, why.what(), to_string(why.errc()));
  }
  if (!closed_) core_->set_ended(state, why);
  channels_.end(why);
  if (!closed_ && seen) report(state);
  loop_.post(remove_, nullptr);  // after the outboxes' last callbacks
}

void Session::remove() {
  EndpointTable& endpoints = endpoints_;
  const std::uint64_t id = core_->id();
  worker_.remove(id);
  endpoints.remove(id);
}

}  // namespace verbline::detail
