#include "runtime/stream/bidi_stream.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// The first credit, a message that overdraws it, and a header for each byte of credit that a record can take.
constexpr std::size_t kMostEarlyBytes = 64 << 10;

}  // namespace

// Waiting messages keep their mailbox alive, and a stream that was never offered has no handle to drop them.
BidiStream::~BidiStream() {
  if (acceptor_ && state_) state_->in->on_handle_destroyed();
}

void BidiStream::begin(std::shared_ptr<StreamState> state, ChannelType type) {
  state_ = std::move(state);
  type_ = std::move(type);
  send_.emplace(context_, state_->out, review_);
}

void BidiStream::open() {
  opened_ = true;
  const auto record =
      OpenRecord::of(state_->in->spec().name, type_, context_.loop.context().config.connect_timeout);
  context_.scheduler.send_open(id_, {0, type_.shapes, state_->metadata}, record);
  start_sending({StreamState::kDefaultWindow, false});
}

void BidiStream::start_sending(const AcceptRecord& terms) {
  send_->open(id_, terms);
  send_->assume_credit(kFirstCredit);
  context_.loop.schedule(review_);
}

void BidiStream::start_receiving(std::optional<Translator> translator, std::uint32_t peer_stride) {
  const std::shared_ptr<Inlet> sender = state_->in->make_inlet(context_.loop, context_.endpoint, 0);
  if (translator) sender->translate_with(std::move(*translator), peer_stride);
  receive_.emplace(context_, id_, sender, review_);
  receive_->assume_granted(kFirstCredit);
}

void BidiStream::on_accept(const AcceptRecord& record, const Extension& extension) {
  expect(opened_ && !search_ && !receive_ && !peer_finish_ && record.window_bytes != 0,
         "an accept record out of turn");
  start_receiving(translator_for_answers(type_, extension.shapes), extension.stride);
  type_ = {};
  send_->open(id_, record);
  if (closing_) receive_->stop(Errc::peer_closed, kEndpointCloses);
}

void BidiStream::answer(OpenRecord request, Extension extension) {
  opened_ = true;
  metadata_ = std::move(extension.metadata);
  search_.emplace(context_, static_cast<Outcome&>(*this), std::move(request), std::move(extension.shapes),
                  true);
  search_->start();
}

void BidiStream::on_found(MailboxState& mailbox, TypeMatch match) {
  const ChannelType& type = mailbox.spec().type;
  acceptor_ = std::static_pointer_cast<StreamAcceptor>(mailbox.shared_from_this());
  state_ =
      std::make_shared<StreamState>(context_.loop, context_.endpoint, mailbox.spec().name, type.back_stride,
                                    type.stride, acceptor_->options_for_stream(), std::move(metadata_));
  send_.emplace(context_, state_->out, review_);
  const AcceptRecord record{state_->in->spec().window_bytes, state_->in->takes_pushes()};
  if (!match.exact) context_.scheduler.send_extension({type.back_stride, type.shapes});
  context_.scheduler.send_control(Kind::accept, id_, record.encode());
  start_sending({StreamState::kDefaultWindow, true});
  start_receiving(std::move(match.translator), search_->request.stride);
  for (Bytes rest = early_; !rest.empty();) on_record(take_record(rest));
  if (early_flush_) on_record({{Kind::flush}, plain_bytes(*early_flush_)});
  awaits_handler_ = true;
  context_.loop.defer(offer_);
}

void BidiStream::offer() {
  early_ = ByteVector();  // its messages have been delivered
  withdraw_offer_ = acceptor_->offer(context_.loop, state_, handed_over_.waker());
  acceptor_.reset();
  context_.loop.schedule(review_);
}

void BidiStream::refuse(FrameScheduler& scheduler, std::uint32_t id, Errc errc, const std::string& reason) {
  scheduler.send_control(Kind::closed, id, ClosedRecord{0, 0, errc, reason}.encode());
  scheduler.send_control(Kind::finish, id, FinishRecord{0, errc, reason}.encode());
}

void BidiStream::on_refused(Errc errc, const std::string& reason) {
  refuse(context_.scheduler, id_, errc, reason);
  closed_sent_ = closed_heard_ = true;
  context_.loop.schedule(review_);
}

void BidiStream::keep_for_later(const Record& record) {
  if (record.header.kind == Kind::flush) return void(early_flush_ = parse_plain<FlushRecord>(record.payload));
  if (record.header.kind == Kind::finish && FinishRecord::parse(record.payload).failure == Errc::cancelled) {
    search_->stop();
    return on_refused(Errc::cancelled, "it was cancelled before it was accepted");
  }
  RecordHeader header = record.header;
  header.size = static_cast<std::uint32_t>(record.payload.size());
  append(early_, header, record.payload);
  expect(early_.size() <= kMostEarlyBytes, "messages sent without channel credit");
}

void BidiStream::on_record(const Record& record) {
  if (is_over()) return;
  expect(opened_, "a record for a stream that is not open");
  if (!state_) return keep_for_later(record);
  switch (record.header.kind) {
    case Kind::credit:
    case Kind::chunk_request:
    case Kind::key_request:
    case Kind::recall: return send_->on_record(record);
    case Kind::closed: return on_closed(ClosedRecord::parse(record.payload));
    case Kind::finish: return on_finish(FinishRecord::parse(record.payload));
    case Kind::messages:
    case Kind::fragment:
    case Kind::rendezvous:
    case Kind::push:
    case Kind::chunk:
    case Kind::keys:
    case Kind::flush:
    case Kind::yield:
      expect(receive_.has_value(), "messages for a stream that was not accepted");
      return receive_->on_record(record);
    default: malformed("a record that no stream has");
  }
}

// A later one takes messages back, because they were cancelled or proved too large.
void BidiStream::on_finish(FinishRecord record) {
  expect(!peer_finish_ || (record.failure && record.messages < peer_finish_->messages),
         "a second finish of one stream");
  expect(receive_ || record.messages == 0, "messages for a stream that was not accepted");
  if (receive_) receive_->await(record.messages);
  if (record.failure) state_->note_peer_gone();
  peer_finish_ = std::move(record);
  context_.loop.schedule(review_);
}

Error BidiStream::peer_error(Errc errc, std::string_view reason) const {
  return errorf(errc, "{}: {}", context_.endpoint.peer_address(), printable(reason));
}

void BidiStream::on_closed(const ClosedRecord& record) {
  expect(!std::exchange(closed_heard_, true), "a second closed of one stream");
  send_->confirm(record.confirmed);
  const bool delivered_all = send_->window().settled() && state_->out->refusing();
  const bool failed_here = state_->failure().has_value();
  if (!delivered_all || record.errc == Errc::remote_error) state_->note_peer_gone();
  send_->end(failed_here                           ? Error(Errc::cancelled, "fail() was called")
             : delivered_all || send_->cancelled() ? *send_->finish_reason()
                                                   : peer_error(record.errc, record.reason));
  context_.loop.schedule(review_);
}

void BidiStream::review() {
  if (opened_ && state_) {
    review_sending();
    review_receiving();
  }
  if (!is_over()) return;
  context_.loop.schedule(context_.changed);
  Task(std::move(on_over_))();
}

void BidiStream::review_sending() {
  const std::optional<std::uint64_t> last = send_->window().sealed_at();
  if (!last || closed_heard_) return;
  const std::uint64_t messages = state_->out->is_cancelled() ? 0 : *last;
  if (messages >= promised_) return;
  FinishRecord record = state_->farewell(*send_->finish_reason());
  if (record.failure == Errc::remote_error && closing_ && !state_->failure())
    record = {0, Errc::peer_closed, kEndpointCloses};
  promised_ = record.messages = messages;
  context_.scheduler.send_control(Kind::finish, id_, record.encode());
}

bool BidiStream::end_receiving_if_complete() {
  if (!peer_finish_ || (receive_ && receive_->accepted() < peer_finish_->messages)) return false;
  if (peer_finish_->failure) state_->end_receiving(peer_error(*peer_finish_->failure, peer_finish_->reason));
  state_->in->close();
  return true;
}

// `closed` lets the peer have its Buffers back, so it waits for our READs. It also frees the stream's place,
// so it waits for a paused handler.
void BidiStream::review_receiving() {
  if (closed_sent_) return;
  ClosedRecord record;
  if (end_receiving_if_complete() && receive_) receive_->stop(Errc::mailbox_closed, {});
  if (receive_ && receive_->stopped()) {
    record = *receive_->stopped();
    state_->end_receiving(Error(record.errc, record.reason));
  } else if (!peer_finish_ || receive_) {
    return;
  }
  if (peer_has_cancelled() && withdraw_offer_) std::exchange(withdraw_offer_, {})();
  if (awaits_handler_ || (receive_ && receive_->reads_in_flight())) return;
  if (record.errc == Errc::mailbox_closed) {
    const std::uint64_t confirmed = record.confirmed;
    record = state_->why_not_reading();
    record.confirmed = confirmed;
  }
  context_.scheduler.send_control(Kind::closed, id_, record.encode());
  closed_sent_ = true;
}

void BidiStream::finish(const Error& why) {
  closing_ = true;
  if (!state_) {
    search_->stop();
    return closed_sent_ ? void() : on_refused(Errc::peer_closed, kEndpointCloses);
  }
  send_->finish(why);
  if (!end_receiving_if_complete()) state_->end_receiving(why);
  state_->note_peer_gone();
  if (receive_) receive_->stop(Errc::peer_closed, kEndpointCloses);
  awaits_handler_ = false;
}

void BidiStream::end(const Error& why) noexcept {
  if (!state_) return search_ ? search_->warn_if_unanswered() : void();
  if (send_) send_->end(why);
  if_memory_allows([&] { end_receiving_if_complete(); });
  state_->end_receiving(why);
  state_->note_peer_gone();
}

}  // namespace verbline::VERBLINE_ABI::detail
