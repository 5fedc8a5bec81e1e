#include "runtime/mailbox/remote_channel.hpp"

#include "runtime/base/failure.hpp"
#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"

namespace verbline::detail {
namespace {

constexpr std::string_view kClosing = "the endpoint is closing";

}  // namespace

RemoteChannel::RemoteChannel(Hub& hub, std::uint32_t number, OpenRecord request, Job& changed,
                             Task on_released)
    : hub_(hub),
      number_(number),
      request_(std::move(request)),
      changed_(changed),
      on_released_(std::move(on_released)),
      review_(hub.carrier.guarded([this] { review(); })),
      patience_(hub.carrier.guarded([this] {
        VERBLINE_PROBE("channel.no_such_mailbox");
        refuse_mistake(Errc::no_such_mailbox, no_mailbox(text("within ", request_.patience)));
      })),
      mailbox_added_(hub.loop, hub.carrier.guarded([this] { find_mailbox(); })) {}

RemoteChannel::~RemoteChannel() {
  stop_waiting();
  if (service_) service_->forget_review();
}

void RemoteChannel::find_mailbox() {
  if (!waiting_) return;
  auto mailbox = hub_.directory.find_or_wait(request_.mailbox, this, mailbox_added_.waker());
  if (!mailbox) {
    VERBLINE_PROBE("channel.waits_for_mailbox");
    return hub_.loop.start_no_later_than(patience_, after(hub_.loop.exact_now(), request_.patience));
  }
  const ChannelType& type = mailbox->spec().type;
  if (fingerprint_of(type.signature) == request_.fingerprint && type.stride == request_.stride &&
      type.calls == request_.calls) {
    return accept(std::move(mailbox));
  }
  refuse_mistake(Errc::type_mismatch, text("mailbox ", quote(request_.mailbox), " takes ",
                                           type.signature.substr(0, kMaxSignatureBytes), ", not ",
                                           request_.signature, "; use the same type on both sides"));
}

std::string RemoteChannel::no_mailbox(std::string_view when) const {
  const std::string others = hub_.directory.names_like(request_.mailbox);
  return text("no mailbox ", quote(request_.mailbox), " appeared ", when,
              others.empty() ? "" : " (the nearest names are ", others, others.empty() ? "" : ")",
              "; check the name, and that its Mailbox or Registration is kept alive");
}

void RemoteChannel::refuse_mistake(Errc errc, const std::string& reason) {
  warn_of(errc, reason);
  refuse({0, 0, errc, reason});
}

void RemoteChannel::warn_of(Errc errc, const std::string& reason) const {
  hub_.context.log.write(LogLevel::warning,
                         text("refused a sender at ", hub_.endpoint.peer_address(), ": ", reason),
                         text(to_string(errc), " ", request_.mailbox));
}

void RemoteChannel::stop_waiting() {
  if (std::exchange(waiting_, false)) hub_.directory.stop_waiting(request_.mailbox, this);
  patience_.cancel();
}

void RemoteChannel::accept(std::shared_ptr<Destination> mailbox) {
  stop_waiting();
  const std::uint32_t id = stream_id(number_, false);
  hub_.send_control(Kind::accept, id, AcceptRecord{mailbox->spec().options.window_bytes});
  if (!request_.calls) {
    stream_.emplace(hub_, id, std::make_shared<Inlet>(hub_.loop, std::move(mailbox), hub_.endpoint), 0,
                    review_);
    return;
  }
  service_ = std::make_shared<ServiceInlet>(hub_.loop, std::move(mailbox), hub_.endpoint,
                                            hub_.terms.max_message_bytes);
  service_->replies()->answer_to(service_);
  stream_.emplace(hub_, id, service_, kRequestHeadBytes, review_);
  replies_.emplace(hub_, service_->replies(), review_);
  replies_->open(stream_id(number_, true), MailboxOptions{}.window_bytes);
}

void RemoteChannel::refuse(ClosedRecord record) {
  stop_waiting();
  if (service_) {
    service_->drop_backlog();
    record.started = service_->started();
  }
  closed_sent_ = true;
  hub_.send_control(Kind::closed, stream_id(number_, false), record.encode());
}

void RemoteChannel::on_end() {
  expect(!std::exchange(ended_, true), "a second end of one channel");
  stop_waiting();
  if (stream_) stream_->on_sender_finished();
  if (replies_) replies_->end(Error(Errc::peer_closed, "the caller is gone"));
  hub_.loop.schedule(review_);
}

void RemoteChannel::finish(bool give_up) {
  if (!request_.calls) return;
  finishing_ = true;
  giving_up_ |= give_up;
  if (waiting_) refuse({0, 0, Errc::peer_closed, std::string(kClosing)});
  if (stream_) stream_->stop(Errc::peer_closed, std::string(kClosing));
  hub_.loop.schedule(review_);
}

void RemoteChannel::review() {
  if (stream_ && stream_->stopped() && !closed_sent_ && !ended_ && !stream_->reads_in_flight())
    refuse(*stream_->stopped());
  if (finishing_ && replies_) {
    // No request may start once the replies are sealed.
    service_->drop_backlog();
    if (giving_up_ || service_->all_answered(review_))
      replies_->finish(Error(Errc::closed, std::string(kClosing)));
  }
  if (settled()) hub_.loop.schedule(changed_);
  if (!ended_ || (stream_ && !stream_->stopped() && !stream_->all_taken())) return;
  hub_.send_control(Kind::released, stream_id(number_, false));
  Task(std::move(on_released_))();
}

void RemoteChannel::end(const Error& why) noexcept {
  if (waiting_)
    if_memory_allows([&] { warn_of(Errc::no_such_mailbox, no_mailbox("before the endpoint ended")); });
  if (replies_) replies_->end(why);
}

}  // namespace verbline::detail
