#include "runtime/mailbox/opened_channel.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/mailbox/handler_mailbox.hpp"

namespace verbline::detail {

OpenedChannel::OpenedChannel(ChannelContext& context, std::uint32_t number, ChannelRequest order,
                             Job& changed)
    : context_(context),
      number_(number),
      order_(std::move(order)),
      changed_(changed),
      review_(context.carrier.guarded([this] { review(); })),
      deadlines_([this] { order_.calls->expire(stream_.packed()); }),
      stream_(context, order_.outbox, review_) {
  if (order_.calls) order_.calls->attach(deadlines_, review_, UINT64_MAX);
}

OpenedChannel::~OpenedChannel() {
  if (order_.calls) order_.calls->detach();
}

void OpenedChannel::open() {
  if (number_ >= context_.terms.max_channels) {
    VERBLINE_PROBE("channel.over_peer_limit");
    const Error why(Errc::out_of_memory,
                    fmt::format("{} takes {} outboxes and callers on one endpoint; destroy some, or raise "
                                "its Config::max_channels",
                                context_.endpoint.peer_address(), context_.terms.max_channels));
    warn_of(why);
    end(why);
    return context_.loop.schedule(changed_);
  }
  opened_ = true;
  const OpenRecord record{fingerprint_of(order_.type.signature),
                          context_.context.config.connect_timeout,
                          order_.type.stride,
                          order_.type.calls,
                          order_.mailbox,
                          order_.type.signature};
  context_.send_control(Kind::open, stream_id(number_, false), record.encode());
  if (order_.calls) order_.calls->attach(deadlines_, review_, context_.terms.max_message_bytes);
  context_.loop.schedule(review_);
}

void OpenedChannel::on_accept(const AcceptRecord& record) {
  expect(opened_ && !std::exchange(accepted_, true) && record.window_bytes != 0,
         "an accept record out of turn");
  if (end_sent_) return;
  stream_.open(stream_id(number_, false), record.window_bytes);
  if (!order_.calls) return;
  auto mailbox = std::make_shared<HandlerMailbox>(
      context_.loop.shared_context(), MailboxState::Spec{order_.mailbox, {}, {}},
      [calls = order_.calls](MessageBatch& run) { calls->on_replies(run); }, false);
  replies_.emplace(context_, stream_id(number_, true),
                   std::make_shared<MailboxSender>(context_.loop, std::move(mailbox), context_.endpoint),
                   kReplyHeadBytes, review_);
}

void OpenedChannel::on_closed(const ClosedRecord& record) {
  expect(opened_, "a closed record out of turn");
  if (end_sent_) return;
  const Error why(record.errc,
                  fmt::format("{}: {}", context_.endpoint.peer_address(), printable(record.reason)));
  // A finished caller's stream has ended, but its calls may still wait for this.
  if (!stream_.ended()) stream_.confirm(record.confirmed);
  const bool mistake = record.errc == Errc::no_such_mailbox || record.errc == Errc::type_mismatch;
  if (mistake || (!order_.calls && record.confirmed < order_.outbox->producer.published)) warn_of(why);
  stream_.end(why);
  // The calls that had reached the handler can still be answered.
  if (order_.calls) order_.calls->fail_from(record.started, 0, why);
  review();
}

// Nothing else tells a sender that never looks at error().
void OpenedChannel::warn_of(const Error& why) const noexcept {
  if_memory_allows([&] {
    context_.context.log.write(LogLevel::warning, order_.outbox->error_for(why).what(),
                               fmt::format("{} {}", order_.outbox->spec().operation, to_string(why.errc())));
  });
}

void OpenedChannel::review() {
  if (end_sent_) return;
  if (!opened_) return context_.loop.schedule(changed_);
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
  context_.send_control(Kind::end, stream_id(number_, false));
  context_.loop.schedule(changed_);
}

// Requests that have not left yet still will, since their place in the stream is taken.
void OpenedChannel::give_up_calls(const Error& why) {
  if (!order_.calls || std::exchange(gave_up_calls_, true)) return;
  VERBLINE_PROBE("close.calls_given_up");
  stream_.finish(why);
  order_.calls->fail_from(0, stream_.ended() ? stream_.packed() : UINT64_MAX, why);
}

bool OpenedChannel::settled() const { return end_sent_ || (!opened_ && stream_.ended()); }

void OpenedChannel::end(const Error& why) noexcept {
  if (opened_ && !accepted_ && !stream_.ended() && order_.outbox->producer.published != 0) {
    warn_of(make_error(Errc::no_such_mailbox, [&] {
      return fmt::format("{}: the endpoint ended before a mailbox of that name had answered; check the name",
                         context_.endpoint.peer_address());
    }));
  }
  stream_.end(why);
  if (order_.calls) order_.calls->fail_from(0, stream_.packed(), why);
}

}  // namespace verbline::detail
