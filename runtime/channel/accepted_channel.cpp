#include "runtime/channel/accepted_channel.hpp"

namespace verbline::VERBLINE_ABI::detail {

AcceptedChannel::~AcceptedChannel() {
  if (!acceptor_) return;
  acceptor_->all_answered(nullptr);
  acceptor_->on_opener_gone();
}

void AcceptedChannel::on_found(MailboxState& mailbox, TypeMatch match) {
  life_.handle_accepted();
  const std::uint32_t id = stream_id(number_, false);
  const AcceptRecord record{mailbox.spec().window_bytes, mailbox.takes_pushes()};
  if (!match.exact && search_.request.two_way)
    context_.scheduler.send_extension({.shapes = mailbox.spec().type.shapes});
  context_.scheduler.send_control(Kind::accept, id, record.encode());
  const auto sender = mailbox.make_inlet(context_.loop, context_.endpoint, context_.terms.max_message_bytes);
  sender->opened_as = opened_as_;
  if (match.translator) sender->translate_with(std::move(*match.translator), search_.request.stride);
  acceptor_ = std::dynamic_pointer_cast<TwoWayAcceptor>(sender);
  stream_.emplace(context_, id, sender, review_);
  if (!acceptor_) return;
  answers_.emplace(context_, acceptor_->answers(), review_);
  answers_->open(stream_id(number_, true), {kDefaultWindowBytes, true});
}

void AcceptedChannel::refuse(ClosedRecord record) {
  search_.stop();
  life_.handle_refused();
  if (acceptor_) record.started = acceptor_->stop_handling();
  context_.scheduler.send_control(Kind::closed, stream_id(number_, false), record.encode());
}

void AcceptedChannel::on_end() {
  search_.stop();
  life_.handle_end();
  if (stream_) stream_->on_sender_finished();
  if (answers_) answers_->end(Error(Errc::peer_closed, "the opener is gone"));
  if (acceptor_) acceptor_->on_opener_gone();
  context_.loop.schedule(review_);
}

void AcceptedChannel::on_cancel(const CancelRecord& record) {
  expect(acceptor_ != nullptr, "a cancel on a channel without calls");
  acceptor_->on_cancel(record, stream_->window_bytes());
}

void AcceptedChannel::finish(bool give_up) {
  if (!search_.request.two_way) return;
  closing_ = std::max(closing_, give_up ? Answers::send_those_ready : Answers::send_those_owed);
  if (awaits_mailbox()) refuse({0, 0, Errc::peer_closed, kEndpointCloses});
  if (stream_) stream_->stop(Errc::peer_closed, kEndpointCloses);
  context_.loop.schedule(review_);
}

void AcceptedChannel::review() {
  if (stream_ && life_.closed_due(stream_->stopped().has_value(), stream_->reads_in_flight()))
    refuse(*stream_->stopped());
  if (closing_ != Answers::go_on && answers_) {
    acceptor_->stop_handling();  // no message may reach the handler once the answers are sealed
    if (closing_ == Answers::send_those_ready || acceptor_->all_answered(&review_))
      answers_->finish(Error(Errc::closed, kEndpointCloses));
  }
  if (settled()) context_.loop.schedule(context_.changed);
  if (!life_.freed_due(stream_ && stream_->messages_wait())) return;
  context_.scheduler.send_control(Kind::freed, stream_id(number_, false));
  Task(std::move(on_freed_))();
}

void AcceptedChannel::end(const Error& why) noexcept {
  search_.warn_if_unanswered();
  if (answers_) answers_->end(why);
}

}  // namespace verbline::VERBLINE_ABI::detail
