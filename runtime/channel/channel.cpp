#include "runtime/channel/channel.hpp"
#include "base/failure.hpp"
#include "runtime/channel/channel_table.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

constexpr std::size_t kFirstWindowBack = 64
                                         << 10;  // the acceptor's outbox then follows the credit that it gets

}  // namespace

void ChannelUse::on_closed(const ClosedRecord& record) {
  channel_->sender()->end(channel_->peer_error(record.errc, record.reason));
}

Channel::Channel(ChannelTable& table, std::uint32_t its_id, Carries what)
    : context(table.context),
      id(its_id),
      carries(what),
      table_(table),
      use_(table.plain_use),
      opening_(std::make_unique<Opening>()) {}

Channel::~Channel() { use_->attach(nullptr); }

void Channel::begin(const ChannelRequest& request) {
  opening_->mailbox = request.mailbox;
  opening_->type = request.type;
  opening_->metadata = request.metadata;
  if (request.waits_for_mailbox) opening_->patience = context.loop.context().config.connect_timeout;
  sender_ = std::make_unique<ChannelSender>(context, id, request.outbox, review_);
  use_ = request.use;
  use_->attach(this);
}

void Channel::open() {
  const ChannelType& type = opening_->type;
  life_.handle_open();
  send(Kind::open, OpenRecord{fingerprint_of(type.signature), opening_->patience, type.stride, carries,
                              opening_->mailbox, type.signature, type.shapes, std::move(opening_->metadata)}
                       .encode());
  sender_->open();
  use_->on_opened();
  review_soon();
}

void Channel::on_accept(const AcceptRecord& record) {
  expect(was_begun_here(id), "an accept record out of turn");
  life_.handle_accept();
  sender_->on_accepted(record.window_bytes, record.takes_pushes);
  if (std::shared_ptr<Inlet> inlet = use_->on_accepted())
    start_receiving(std::move(inlet), translator_for_answers(opening_->type, record.shapes), record.stride);
  review_soon();
}

void Channel::answer(OpenRecord record, std::uint64_t opened_as) {
  opening_->opened_as = opened_as;
  life_.handle_open();
  opening_->search.emplace(*this, std::move(record));
  if (table_.close_reason()) begin_closing(*table_.close_reason());
  opening_->search->start();
}

void Channel::on_found(MailboxState& mailbox, TypeMatch match, OpenRecord& open) {
  Acceptance given = mailbox.accept_channel(context, std::move(open.metadata));
  const MailboxState& target = given.inlet->mailbox();
  const ChannelType& type = mailbox.spec().type;
  life_.handle_accept();
  AcceptRecord record{target.spec().window_bytes, target.takes_pushes()};
  if (!match.exact && given.outbox)
    record = {record.window_bytes, record.takes_pushes, type.back_stride, type.shapes};
  if (given.outbox) {
    table_.owner.on_channel_answered(open.mailbox, carries, given.outbox);
    sender_ = std::make_unique<ChannelSender>(context, id, std::move(given.outbox), review_);
    use_ = std::move(given.use);
    use_->attach(this);
  }
  send(Kind::accept, record.encode());
  if (sender_) {
    sender_->open();
    sender_->on_accepted(is_stream(carries) ? kFirstWindowBack : kDefaultWindowBytes, true);
  }
  given.inlet->opened_as = opening_->opened_as;
  start_receiving(std::move(given.inlet), std::move(match.translator), open.stride);
  review_soon();
}

void Channel::start_receiving(std::shared_ptr<Inlet> inlet, std::optional<Translator> translator,
                              std::uint32_t peer_stride) {
  if (translator) inlet->translate_with(std::move(*translator), peer_stride);
  receiver_ =
      std::make_unique<ChannelReceiver>(context, id, std::move(inlet), std::move(opening_->early), review_);
  if (opening_->flush_until != 0) receiver_->await(opening_->flush_until);
  if (life_.peer_finish()) receiver_->on_finish(life_.peer_finish()->messages);
}

void Channel::refuse(Errc errc, const std::string& reason) {
  opening_->search->stop();
  if (!life_.may_say_closed(false)) return;
  send(Kind::closed, ClosedRecord{0, 0, errc, reason}.encode());
  life_.handle_closed_sent();
  review_soon();
}

Error Channel::peer_error(Errc errc, std::string_view reason) const {
  return errorf(errc, "{}: {}", context.links.peer_title(), printable(reason));
}

void Channel::on_record(const Record& record) {
  const Kind kind = record.header.kind;
  if (!life_.handle_record(kind)) return;
  if (kind < Kind::finish) return to_receiver(record);
  switch (kind) {
    case Kind::finish: return on_finish(FinishRecord::parse(record.payload));
    case Kind::accept: return on_accept(AcceptRecord::parse(record.payload));
    case Kind::cancel: return use_->on_cancel(parse_plain<CancelRecord>(record.payload));
    case Kind::gap: return use_->on_gap(parse_plain<GapRecord>(record.payload));
    case Kind::end: return on_end();
    default: break;
  }
  expect(sender_ && (kind == Kind::closed || life_.state() == ChannelLife::State::open),
         "credit for messages that a channel does not send");
  if (kind != Kind::closed) return sender_->on_record(record);
  const ClosedRecord closed = ClosedRecord::parse(record.payload);
  life_.handle_closed();
  if (!sender_->ended()) sender_->confirm(closed.confirmed);
  use_->on_closed(closed);
  review_soon();
}

void Channel::to_receiver(const Record& record) {
  const RecordHeader& header = record.header;

  if (receiver_) return receiver_->on_record(record);
  expect(!was_begun_here(id) && (header.kind == Kind::messages || header.kind == Kind::flush),
         "messages for a channel that was not accepted");
  if (header.kind == Kind::messages) return opening_->early.push(record);
  opening_->flush_until = parse_plain<FlushRecord>(record.payload).messages;
}

void Channel::on_finish(FinishRecord record) {
  expect(receiver_ || !was_begun_here(id), "the finish of messages that a channel does not take");
  if (receiver_) receiver_->on_finish(record.messages);
  if (!receiver_ && record.failure == Errc::cancelled)
    refuse(Errc::cancelled, "it was cancelled before it was accepted");
  life_.handle_finish(std::move(record));
  review_soon();
}

void Channel::on_end() {
  if (opening_ && opening_->search) opening_->search->stop();
  use_->on_peer_ended();
  if (receiver_) receiver_->on_sender_ended();
  if (sender_) sender_->end(peer_error(Errc::peer_closed, "it has ended the channel"));
  review_soon();
}

bool Channel::has_received_all() const {
  return life_.peer_finish() && receiver_ && receiver_->accepted() >= life_.peer_finish()->messages;
}

void Channel::review() {
  if (life_.state() == ChannelLife::State::open) opening_.reset();
  if (life_.state() != ChannelLife::State::unopened && !life_.end_sent()) {
    use_->review();
    if (sender_) review_sending();
    if (receiver_) review_receiving();
    if (life_.poll_end(is_done())) send(Kind::end);
  }
  if (table_.close_reason() && settled()) context.loop.schedule(context.changed);
  if (life_.is_over()) table_.remove(*this);
}

void Channel::review_sending() {
  const std::optional<std::uint64_t> last = sender_->window().sealed_at();
  if (!last) return;
  if (const std::uint64_t messages = sender_->cancelled() ? 0 : *last; life_.poll_finish(messages)) {
    FinishRecord record = use_->farewell();
    record.messages = messages;
    send(Kind::finish, record.encode());
    context.links.scheduler.want_reply();
  }
  if (!sender_->ended() && !sender_->cancelled()) sender_->end_turn_if_clear();
}

void Channel::review_receiving() {
  if (has_received_all() && life_.peer_finish()->failure)
    receiver_->stop(Errc::cancelled, "its sender cancelled it");
  if (!receiver_->stopped() || !life_.may_say_closed(receiver_->reads_in_flight())) return;
  ClosedRecord record = *receiver_->stopped();
  if (!use_->may_say_closed(record)) return;
  send(Kind::closed, record.encode());
  life_.handle_closed_sent();
}

// `end` says that we read none of the peer's memory. It also frees the channel's place, which is kept for as
// long as its messages wait, so that max_channels bounds those too.
bool Channel::is_done() const {
  if (sender_ && !sender_->ended()) return false;
  if ((receiver_ || !was_begun_here(id)) && !life_.receiving_is_over()) return false;
  return (!receiver_ || (!receiver_->reads_in_flight() && !receiver_->messages_wait())) && use_->may_end();
}

// A channel that only brings messages may still find its mailbox, since the peer's close waits for that.
void Channel::begin_closing(const Error& why) {
  const bool is_searching = opening_ && opening_->search && !receiver_;
  if (is_searching && carries != Carries::messages) refuse(Errc::peer_closed, kEndpointCloses);
  use_->begin_closing(why);
}

void Channel::end(const Error& why) noexcept {
  if (opening_ && opening_->search) opening_->search->warn_if_unanswered();
  use_->end(why);
  if (sender_) sender_->end(why);
}

}  // namespace verbline::VERBLINE_ABI::detail
