#include "runtime/mailbox/local_channel.hpp"

#include "runtime/base/failure.hpp"
#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"
#include "runtime/mailbox/handler_mailbox.hpp"

namespace verbline::detail {

LocalChannel::LocalChannel(Hub& hub, std::uint32_t number, ChannelOrder order, Job& changed)
    : hub_(hub),
      number_(number),
      order_(std::move(order)),
      changed_(changed),
      review_(hub.carrier.guarded([this] { review(); })),
      deadlines_([this] { order_.calls->expire(stream_.packed()); }),
      stream_(hub, order_.outlet, review_) {
  if (order_.calls) order_.calls->attach(deadlines_, review_, UINT64_MAX);
}

LocalChannel::~LocalChannel() {
  if (order_.calls) order_.calls->detach();
}

void LocalChannel::open() {
  if (number_ >= hub_.terms.max_channels) {
    VERBLINE_PROBE("channel.over_peer_limit");
    const Error why(
        Errc::out_of_memory,
        text(hub_.endpoint.peer_address(), " takes ", hub_.terms.max_channels,
             " outboxes and callers on one endpoint; destroy some, or raise its Config::max_channels"));
    warn_of(why);
    end(why);
    return hub_.loop.schedule(changed_);
  }
  opened_ = true;
  const OpenRecord record{fingerprint_of(order_.type.signature),
                          hub_.context.config.connect_timeout,
                          order_.type.stride,
                          order_.type.calls,
                          order_.mailbox,
                          order_.type.signature};
  hub_.send_control(Kind::open, stream_id(number_, false), record.encode());
  if (order_.calls) order_.calls->attach(deadlines_, review_, hub_.terms.max_message_bytes);
  hub_.loop.schedule(review_);
}

void LocalChannel::on_accept(const AcceptRecord& record) {
  expect(opened_ && !std::exchange(accepted_, true) && record.window_bytes != 0,
         "an accept record out of turn");
  if (end_sent_) return;
  stream_.open(stream_id(number_, false), record.window_bytes);
  if (!order_.calls) return;
  auto mailbox = std::make_shared<HandlerMailbox>(
      hub_.loop.shared_context(), Destination::Spec{order_.mailbox, {}, {}},
      [calls = order_.calls](Run& run) { calls->on_replies(run); }, false);
  replies_.emplace(hub_, stream_id(number_, true),
                   std::make_shared<Inlet>(hub_.loop, std::move(mailbox), hub_.endpoint), kReplyHeadBytes,
                   review_);
}

void LocalChannel::on_closed(const ClosedRecord& record) {
  expect(opened_, "a closed record out of turn");
  if (end_sent_) return;
  const Error why(record.errc, text(hub_.endpoint.peer_address(), ": ", printable(record.reason)));
  // A finished caller's stream has ended, but its calls may still wait for this.
  if (!stream_.ended()) stream_.confirm(record.confirmed);
  const bool mistake = record.errc == Errc::no_such_mailbox || record.errc == Errc::type_mismatch;
  if (mistake || (!order_.calls && record.confirmed < order_.outlet->lane.published)) warn_of(why);
  stream_.end(why);
  // The calls that had reached the handler can still be answered.
  if (order_.calls) order_.calls->fail_from(record.started, 0, why);
  review();
}

// Nothing else tells a sender that never looks at error().
void LocalChannel::warn_of(const Error& why) const noexcept {
  if_memory_allows([&] {
    hub_.context.log.write(LogLevel::warning, order_.outlet->error_for(why).what(),
                           text(order_.outlet->spec().operation, " ", to_string(why.errc())));
  });
}

void LocalChannel::review() {
  if (end_sent_) return;
  if (!opened_) return hub_.loop.schedule(changed_);
  if (stream_.settled() && !stream_.ended()) {
    const Error why = *stream_.finish_reason();
    if (why.errc() == Errc::too_large) warn_of(why);
    stream_.end(why);
    if (order_.calls) order_.calls->fail_from(stream_.packed(), 0, why);
  }
  if (replies_ && replies_->stopped())
    give_up_calls(Error(replies_->stopped()->errc, replies_->stopped()->reason));
  if (!stream_.ended() || (order_.calls && !order_.calls->idle())) return;
  if (replies_) {
    replies_->stop(Errc::closed, "no call waits for a reply");
    if (replies_->reads_in_flight()) return;
  }
  end_sent_ = true;
  hub_.send_control(Kind::end, stream_id(number_, false));
  hub_.loop.schedule(changed_);
}

// Requests that have not left yet still will, since their place in the stream is taken.
void LocalChannel::give_up_calls(const Error& why) {
  if (!order_.calls || std::exchange(gave_up_calls_, true)) return;
  VERBLINE_PROBE("close.calls_given_up");
  stream_.finish(why);
  order_.calls->fail_from(0, stream_.ended() ? stream_.packed() : UINT64_MAX, why);
}

bool LocalChannel::settled() const { return end_sent_ || (!opened_ && stream_.ended()); }

void LocalChannel::end(const Error& why) noexcept {
  if (opened_ && !accepted_ && !stream_.ended() && order_.outlet->lane.published != 0) {
    warn_of(make_error(Errc::no_such_mailbox, [&] {
      return text(hub_.endpoint.peer_address(),
                  ": the endpoint ended before a mailbox of that name had answered; check the name");
    }));
  }
  stream_.end(why);
  if (order_.calls) order_.calls->fail_from(0, stream_.packed(), why);
}

}  // namespace verbline::detail
