#include "runtime/stream/stream_use.hpp"
#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Waiting messages keep their mailbox alive, and a stream that was never offered has no handle to drop them.
StreamUse::~StreamUse() {
  if (acceptor_) state_->in->on_handle_destroyed();
}

void StreamUse::attach(Channel* channel) {
  channel_ = channel;
  if (channel == nullptr || !acceptor_) return;
  awaits_handler_ = true;
  channel->context.loop.defer(offer_);
}

void StreamUse::offer() {
  withdraw_offer_ = acceptor_->offer(channel_->context.loop, state_, handed_over_.waker());
  acceptor_.reset();
  channel_->review_soon();
}

std::shared_ptr<Inlet> StreamUse::on_accepted() {
  return state_->in->accept_channel(channel_->context, {}).inlet;
}

void StreamUse::on_closed(const ClosedRecord& record) {
  ChannelSender& sender = *channel_->sender();
  const Error theirs = channel_->peer_error(record.errc, record.reason);
  was_refused_ = channel_->receiver() == nullptr;
  const bool delivered_all = sender.window().settled() && state_->out->refusing();
  if (!delivered_all || was_refused_ || record.errc == Errc::remote_error) state_->note_peer_gone();
  if (state_->failure()) {
    sender.end(Error(Errc::cancelled, "fail() was called"));
  } else {
    sender.end(delivered_all || sender.cancelled() ? *sender.finish_reason() : theirs);
  }
  if (was_refused_) state_->end_receiving(theirs);
}

// A peer that has cancelled need not wait to hear `closed` from us.
void StreamUse::on_peer_ended() {
  if (!end_receiving_if_complete())
    state_->end_receiving(channel_->peer_error(Errc::cancelled, "it ended the stream"));
  if (channel_->receiver() != nullptr) channel_->receiver()->stop(Errc::mailbox_closed, {});
  was_refused_ |= channel_->receiver() == nullptr;
}

bool StreamUse::end_receiving_if_complete() {
  if (!channel_->has_received_all()) return false;
  const FinishRecord& finish = *channel_->life().peer_finish();
  if (finish.failure) state_->end_receiving(channel_->peer_error(*finish.failure, finish.reason));
  state_->in->close();
  return true;
}

void StreamUse::review() {
  ChannelReceiver* receiver = channel_->receiver();
  if (receiver == nullptr) return;
  const std::optional<FinishRecord>& finish = channel_->life().peer_finish();
  if (finish && finish->failure) state_->note_peer_gone();
  if (end_receiving_if_complete()) receiver->stop(Errc::mailbox_closed, {});
  if (closing_) receiver->stop(Errc::peer_closed, kEndpointCloses);
  if (!receiver->stopped()) return;
  state_->end_receiving(Error(receiver->stopped()->errc, receiver->stopped()->reason));
  if (finish && finish->failure == Errc::cancelled && withdraw_offer_) std::exchange(withdraw_offer_, {})();
}

FinishRecord StreamUse::farewell() {
  FinishRecord record = state_->farewell(*channel_->sender()->finish_reason());
  const bool is_for_the_close = record.failure == Errc::remote_error && closing_ && !state_->failure();
  return is_for_the_close ? FinishRecord{0, Errc::peer_closed, kEndpointCloses} : record;
}

// A stream that waits for a paused handler keeps its place, so that max_streams bounds those too.
bool StreamUse::may_say_closed(ClosedRecord& record) {
  if (awaits_handler_) return false;
  if (record.errc != Errc::mailbox_closed) return true;
  const std::uint64_t confirmed = record.confirmed;
  record = state_->why_not_reading();
  record.confirmed = confirmed;
  return true;
}

bool StreamUse::may_end() const {
  return !awaits_handler_ && (channel_->receiver() != nullptr || was_refused_);
}

void StreamUse::begin_closing(const Error& why) {
  closing_ = true;
  awaits_handler_ = false;
  channel_->sender()->finish(why);
  if (!end_receiving_if_complete()) state_->end_receiving(why);
  state_->note_peer_gone();
  if (channel_->receiver() != nullptr) channel_->receiver()->stop(Errc::peer_closed, kEndpointCloses);
  channel_->review_soon();
}

bool StreamUse::settled() const {
  if (channel_->life().state() != ChannelLife::State::unopened) return channel_->life().end_sent();
  return state_->out->producer.published == 0 || channel_->sender()->cancelled();
}

void StreamUse::end(const Error& why) noexcept {
  if (channel_ != nullptr && channel_->life().end_sent()) return;
  if (channel_ != nullptr) {
    channel_->sender()->end(why);
    if_memory_allows([&] { end_receiving_if_complete(); });
  }
  state_->end_receiving(why);
  state_->note_peer_gone();
}

}  // namespace verbline::VERBLINE_ABI::detail
