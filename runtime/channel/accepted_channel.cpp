#include "runtime/channel/accepted_channel.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

constexpr const char* kClosing = "the endpoint is closing";

}  // namespace

AcceptedChannel::~AcceptedChannel() {
  stop_waiting();
  if (acceptor_) acceptor_->all_answered(nullptr);
}

void AcceptedChannel::find_mailbox() {
  if (!awaits_mailbox()) return;
  const auto mailbox = directory_.find_or_wait(request_.mailbox, this, mailbox_added_.waker());
  if (!mailbox) {
    VERBLINE_PROBE("channel.waits_for_mailbox");
    return context_.loop.start_no_later_than(patience_, after(context_.loop.exact_now(), request_.patience));
  }
  const ChannelType& type = mailbox->spec().type;
  if (request_.asks_for(type.signature, type.stride, type.two_way)) return accept(*mailbox);
  refuse_mistake(
      Errc::type_mismatch,
      fmt::format("mailbox {} takes {}, not {}; use the same type on both sides", quote(request_.mailbox),
                  type.signature.substr(0, kMaxSignatureBytes), request_.signature));
}

void AcceptedChannel::on_no_mailbox() {
  VERBLINE_PROBE("channel.no_such_mailbox");
  refuse_mistake(Errc::no_such_mailbox, no_mailbox("within " + duration_text(request_.patience)));
}

std::string AcceptedChannel::no_mailbox(std::string_view when) const {
  const std::string others = directory_.names_like(request_.mailbox);
  return fmt::format(
      "no mailbox {} appeared {}{}; check the name, and that its Mailbox or Registration is kept alive",
      quote(request_.mailbox), when, others.empty() ? "" : " (the nearest names are " + others + ")");
}

void AcceptedChannel::refuse_mistake(Errc errc, const std::string& reason) {
  warn_of(errc, reason);
  refuse({0, 0, errc, reason});
}

void AcceptedChannel::warn_of(Errc errc, const std::string& reason) const {
  context_.loop.context().log.warn(fmt::format("{} {}", to_string(errc), request_.mailbox),
                                   "refused a sender at {}: {}", context_.endpoint.peer_address(), reason);
}

void AcceptedChannel::stop_waiting() {
  if (awaits_mailbox()) directory_.stop_waiting(request_.mailbox, this);
  patience_.cancel();
}

void AcceptedChannel::accept(MailboxState& mailbox) {
  stop_waiting();
  life_.handle_accepted();
  const std::uint32_t id = stream_id(number_, false);
  const AcceptRecord record{mailbox.spec().options.window_bytes, mailbox.takes_pushes()};
  context_.scheduler.send_control(Kind::accept, id, record.encode(context_.terms.features));
  const auto sender = mailbox.make_sender(context_.loop, context_.endpoint, context_.terms.max_message_bytes);
  acceptor_ = std::dynamic_pointer_cast<TwoWayAcceptor>(sender);
  stream_.emplace(context_, id, sender, review_);
  if (!acceptor_) return;
  answers_.emplace(context_, acceptor_->answers(), review_);
  answers_->open(stream_id(number_, true),
                 {MailboxOptions::growing_window, (context_.terms.features & kPush) != 0});
}

void AcceptedChannel::refuse(ClosedRecord record) {
  stop_waiting();
  life_.handle_refused();
  if (acceptor_) record.started = acceptor_->stop_handling();
  context_.scheduler.send_control(Kind::closed, stream_id(number_, false), record.encode());
}

void AcceptedChannel::on_end() {
  stop_waiting();
  life_.handle_end();
  if (stream_) stream_->on_sender_finished();
  if (answers_) answers_->end(Error(Errc::peer_closed, "the opener is gone"));
  context_.loop.schedule(review_);
}

void AcceptedChannel::finish(bool give_up) {
  if (!request_.two_way) return;
  closing_ = std::max(closing_, give_up ? Answers::send_those_ready : Answers::send_those_owed);
  if (awaits_mailbox()) refuse({0, 0, Errc::peer_closed, kClosing});
  if (stream_) stream_->stop(Errc::peer_closed, kClosing);
  context_.loop.schedule(review_);
}

void AcceptedChannel::review() {
  if (stream_ && life_.closed_due(stream_->stopped().has_value(), stream_->reads_in_flight()))
    refuse(*stream_->stopped());
  if (closing_ != Answers::go_on && answers_) {
    acceptor_->stop_handling();  // no message may reach the handler once the answers are sealed
    if (closing_ == Answers::send_those_ready || acceptor_->all_answered(&review_))
      answers_->finish(Error(Errc::closed, kClosing));
  }
  if (settled()) context_.loop.schedule(context_.changed);
  if (!life_.freed_due(stream_ && stream_->messages_wait())) return;
  context_.scheduler.send_control(Kind::freed, stream_id(number_, false));
  Task(std::move(on_freed_))();
}

void AcceptedChannel::end(const Error& why) noexcept {
  if (awaits_mailbox())
    if_memory_allows([&] { warn_of(Errc::no_such_mailbox, no_mailbox("before the endpoint ended")); });
  if (answers_) answers_->end(why);
}

}  // namespace verbline::detail
