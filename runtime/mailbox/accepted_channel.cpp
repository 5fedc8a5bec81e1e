#include "runtime/mailbox/accepted_channel.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::detail {
namespace {

constexpr std::string_view kClosing = "the endpoint is closing";

}  // namespace

AcceptedChannel::AcceptedChannel(ChannelContext& context, std::uint32_t number, OpenRecord request,
                                 Job& changed, Task on_released)
    : context_(context),
      number_(number),
      request_(std::move(request)),
      changed_(changed),
      on_released_(std::move(on_released)),
      review_(context.carrier.guarded([this] { review(); })),
      patience_(context.carrier.guarded([this] {
        VERBLINE_PROBE("channel.no_such_mailbox");
        refuse_mistake(Errc::no_such_mailbox,
                       no_mailbox(fmt::format("within {}", duration_text(request_.patience))));
      })),
      mailbox_added_(context.loop, context.carrier.guarded([this] { find_mailbox(); })) {}

AcceptedChannel::~AcceptedChannel() {
  stop_waiting();
  if (service_) service_->forget_review();
}

void AcceptedChannel::find_mailbox() {
  if (!waiting_) return;
  auto mailbox = context_.directory.find_or_wait(request_.mailbox, this, mailbox_added_.waker());
  if (!mailbox) {
    VERBLINE_PROBE("channel.waits_for_mailbox");
    return context_.loop.start_no_later_than(patience_, after(context_.loop.exact_now(), request_.patience));
  }
  const ChannelType& type = mailbox->spec().type;
  if (fingerprint_of(type.signature) == request_.fingerprint && type.stride == request_.stride &&
      type.calls == request_.calls) {
    return accept(std::move(mailbox));
  }
  refuse_mistake(
      Errc::type_mismatch,
      fmt::format("mailbox {} takes {}, not {}; use the same type on both sides", quote(request_.mailbox),
                  type.signature.substr(0, kMaxSignatureBytes), request_.signature));
}

std::string AcceptedChannel::no_mailbox(std::string_view when) const {
  const std::string others = context_.directory.names_like(request_.mailbox);
  return fmt::format(
      "no mailbox {} appeared {}{}{}{}; check the name, and that its Mailbox or Registration is kept alive",
      quote(request_.mailbox), when, others.empty() ? "" : " (the nearest names are ", others,
      others.empty() ? "" : ")");
}

void AcceptedChannel::refuse_mistake(Errc errc, const std::string& reason) {
  warn_of(errc, reason);
  refuse({0, 0, errc, reason});
}

void AcceptedChannel::warn_of(Errc errc, const std::string& reason) const {
  context_.context.log.write(
      LogLevel::warning, fmt::format("refused a sender at {}: {}", context_.endpoint.peer_address(), reason),
      fmt::format("{} {}", to_string(errc), request_.mailbox));
}

void AcceptedChannel::stop_waiting() {
  if (std::exchange(waiting_, false)) context_.directory.stop_waiting(request_.mailbox, this);
  patience_.cancel();
}

void AcceptedChannel::accept(std::shared_ptr<MailboxState> mailbox) {
  stop_waiting();
  const std::uint32_t id = stream_id(number_, false);
  context_.send_control(Kind::accept, id, AcceptRecord{mailbox->spec().options.window_bytes});
  if (!request_.calls) {
    stream_.emplace(context_, id,
                    std::make_shared<MailboxSender>(context_.loop, std::move(mailbox), context_.endpoint), 0,
                    review_);
    return;
  }
  service_ = std::make_shared<ServiceSender>(context_.loop, std::move(mailbox), context_.endpoint,
                                             context_.terms.max_message_bytes);
  service_->replies()->answer_to(service_);
  stream_.emplace(context_, id, service_, kRequestHeadBytes, review_);
  replies_.emplace(context_, service_->replies(), review_);
  replies_->open(stream_id(number_, true), MailboxOptions{}.window_bytes);
}

void AcceptedChannel::refuse(ClosedRecord record) {
  stop_waiting();
  if (service_) {
    service_->drop_backlog();
    record.started = service_->started();
  }
  closed_sent_ = true;
  context_.send_control(Kind::closed, stream_id(number_, false), record.encode());
}

void AcceptedChannel::on_end() {
  expect(!std::exchange(ended_, true), "a second end of one channel");
  stop_waiting();
  if (stream_) stream_->on_sender_finished();
  if (replies_) replies_->end(Error(Errc::peer_closed, "the caller is gone"));
  context_.loop.schedule(review_);
}

void AcceptedChannel::finish(bool give_up) {
  if (!request_.calls) return;
  finishing_ = true;
  giving_up_ |= give_up;
  if (waiting_) refuse({0, 0, Errc::peer_closed, std::string(kClosing)});
  if (stream_) stream_->stop(Errc::peer_closed, std::string(kClosing));
  context_.loop.schedule(review_);
}

void AcceptedChannel::review() {
  if (stream_ && stream_->stopped() && !closed_sent_ && !ended_ && !stream_->reads_in_flight())
    refuse(*stream_->stopped());
  if (finishing_ && replies_) {
    // No request may start once the replies are sealed.
    service_->drop_backlog();
    if (giving_up_ || service_->all_answered(review_))
      replies_->finish(Error(Errc::closed, std::string(kClosing)));
  }
  if (settled()) context_.loop.schedule(changed_);
  if (!ended_ || (stream_ && !stream_->stopped() && !stream_->all_taken())) return;
  context_.send_control(Kind::freed, stream_id(number_, false));
  Task(std::move(on_released_))();
}

void AcceptedChannel::end(const Error& why) noexcept {
  if (waiting_)
    if_memory_allows([&] { warn_of(Errc::no_such_mailbox, no_mailbox("before the endpoint ended")); });
  if (replies_) replies_->end(why);
}

}  // namespace verbline::detail
