#include "runtime/channel/send_stream.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/protocol/peer_clock.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kSmallestFragment = 64;
constexpr Duration kLongPause = 5s;

}  // namespace

SendStream::SendStream(const ChannelContext& context, std::shared_ptr<OutboxState> outbox, Job& review)
    : context_(context), outbox_(std::move(outbox)), spec_(outbox_->spec()), review_(review) {
  outbox_->stream = this;
}

void SendStream::open(std::uint32_t id, const AcceptRecord& accept) {
  id_ = id;
  may_push_ = accept.takes_pushes;
  window_.open(spec_.format.longest(context_.terms.max_message_bytes));
  outbox_->set_window(accept.window_bytes);
  on_new_terms();
  if (spec_.stamper != nullptr) clock_asked_at_ = Duration::zero();
  flush();
}

void SendStream::on_new_terms() {
  if (window_.state() == SendWindow::State::open)
    outbox_->set_link(std::max(context_.terms.frame_room, context_.terms.tail_room), context_.terms.scheme);
}

void SendStream::make_ready() {
  if (ended()) return;
  Watch::unlink();
  context_.scheduler.add(*this);
  context_.link.transmit_soon();
}

void SendStream::on_announced() {
  context_.scheduler.pace.take_first_send() ? transmit_now(UINT32_MAX) : make_ready();
}

void SendStream::transmit_now(unsigned max_frames) {
  if (ended()) return;
  context_.scheduler.add(*this);
  context_.link.transmit_now(max_frames);
}

SendStream::Left SendStream::pack(FrameBuilder& frame, bool with_chunks) {
  if (!transfers_.pack_keys(frame, id_) || (clock_asked_at_ && !pack_clock(frame))) [[unlikely]]
    return Left::more;
  const std::uint64_t packed_before = window_.packed();
  const bool had_piece = !piece_.empty();
  while (pack_messages(frame)) continue;
  while (with_chunks && piece_.empty() && transfers_.has_chunks() && transfers_.pack_chunk(frame, id_))
    ++context_.counters.progress;
  if (outbox_->room_wanted() && (had_piece || window_.packed() != packed_before)) outbox_->notify_soon();

  if (!piece_.empty() || !transfers_.pack_verdicts(frame, id_)) return Left::more;
  if (transfers_.has_chunks()) return with_chunks ? Left::more : Left::only_chunks;
  if (next_large_) return next_large_->is_withdrawn() && window_.has_credit() ? Left::more : Left::nothing;
  if (unpacked() == 0) {
    if (window_.sealed_at() && !pack_finish(frame)) [[unlikely]]
      return Left::more;
    rest();
    return Left::nothing;
  }
  if (window_.poll_stall()) {
    context_.counters.credit_stalls.add();
    context_.loop.counters.channel_credit_stalls.add();
  }
  if (outbox_->waits_for_turn()) VERBLINE_PROBE("channel.waits_for_turn");
  return may_pack() ? Left::more : Left::nothing;
}

// Lets the outboxes behind this one begin. Frames keep their order, but a large message is overtaken while it
// is fetched, so after one of those they wait for the channel's end instead.
[[gnu::noinline]] bool SendStream::pack_finish(FrameBuilder& frame) {
  if (!outbox_->holds_turn() || window_.settled() || !transfers_.empty()) return true;
  const ByteVector record = FinishRecord{window_.packed()}.encode();
  if (!frame.fits(record.size())) return false;
  frame.add(Kind::finish, id_, 0, record);
  outbox_->end_turn();
  return true;
}

// It also reads the time with which requests are then stamped.
inline bool SendStream::clock_is_due() const {
  return spec_.stamper != nullptr && context_.loop.exact_now() - clock_told_at_ >= PeerClock::kPeriod;
}

[[gnu::noinline]] bool SendStream::pack_clock(FrameBuilder& frame) {
  if (!frame.fits(sizeof(ClockRecord))) return false;
  clock_told_at_ = context_.loop.exact_now();
  const ClockRecord record{clock_told_at_.time_since_epoch(), clock_asked_at_.value_or(Duration::zero())};
  frame.add(Kind::clock, id_, 0, plain_bytes(record));
  clock_asked_at_.reset();
  return true;
}

inline void SendStream::flag_if_out_of_credit(FrameBuilder& frame) const {
  if (!window_.has_credit()) frame.flag_last_record(RecordHeader::kOutOfCredit);
}

// Adds one record, and says whether another might follow in this frame.
bool SendStream::pack_messages(FrameBuilder& frame) {
  if (!piece_.empty()) return pack_piece(frame);
  const std::uint64_t waiting = unpacked();
  if (waiting == 0 || !may_pack() || (clock_is_due() && !pack_clock(frame))) return false;
  const std::span<std::byte> queue = outbox_->queue().front();
  const std::uint32_t stride = spec_.format.stride;
  const std::uint64_t most = std::min<std::uint64_t>(waiting, UINT16_MAX);
  const SendWindow::Span span = window_.whole_messages(queue, stride, most, frame.room_with_tail());
  if (span.count == 0) return pack_single(frame, queue);

  outbox_->stamp(queue.data(), span.count, stride);
  frame.add_messages(id_, span.count, queue.first(span.bytes), outbox_->queue().front_segment());
  pop_packed(span);
  flag_if_out_of_credit(frame);
  return span.count != waiting;
}

// Chunks that wait for an ack may leave at the end of this pass, and the message then shares their post.
inline bool SendStream::may_go_alone() const {
  const FrameScheduler& scheduler = context_.scheduler;
  return scheduler.pace.may_go_alone() && !scheduler.has_records() && !scheduler.holds_chunks() && may_pack();
}

// The books are kept afterwards, while the message is on its way.
inline void SendStream::note_posted(SendWindow::Span span) {
  pop_packed(span);
  (void)context_.scheduler.pace.take_first_send();
  if (outbox_->room_wanted()) outbox_->notify_soon();
}

bool SendStream::send_ahead(std::span<std::byte> place, Bytes body) {
  if (!may_go_alone() || unpacked() != 0 || !window_.takes(body.size()) ||
      place.size() > context_.terms.tail_room || !context_.link.may_post_alone())
    return false;
  VERBLINE_PROBE("channel.sent_ahead");
  outbox_->queue().front();  // moves on to the writer's segment
  context_.link.post_ahead(id_, place, outbox_->queue().front_segment(), body);
  note_posted({1, place.size()});
  return true;
}

inline bool SendStream::post_now(std::uint64_t messages) {
  const std::span<std::byte> queue = outbox_->queue().front();
  const auto span = window_.whole_messages(queue, spec_.format.stride, messages,
                                           std::max(context_.terms.frame_room, context_.terms.tail_room));
  if (span.count == 0 || !context_.link.may_post_alone() || clock_is_due()) return false;
  VERBLINE_PROBE("channel.sent_alone");
  outbox_->stamp(queue.data(), span.count, spec_.format.stride);
  context_.link.post_alone(id_, span.count, queue.first(span.bytes), outbox_->queue().front_segment());
  note_posted(span);
  return true;
}

bool SendStream::send_alone() { return may_go_alone() && unpacked() == 1 && post_now(1); }

// Otherwise a caller and its service would take turns, each waiting while the other works through all
// that is in flight.
void SendStream::send_batch_if_cheap() {
  if (context_.terms.posts_by_copy) send_batch();
}

void SendStream::send_batch() {
  const std::uint64_t waiting = std::min<std::uint64_t>(unpacked(), UINT16_MAX);
  if (waiting != 0 && piece_.empty() && window_.has_credit() && context_.scheduler.control_bytes() == 0)
    post_now(waiting);
}

inline void SendStream::count_packed(std::size_t messages, std::uint64_t bytes, std::uint64_t cost) {
  window_.handle_packed(messages, bytes, cost);
  context_.scheduler.pace.note_packed(messages);
  context_.counters.messages_sent.add(messages);
  context_.loop.counters.messages_sent.add(messages);
  context_.loop.counters.bytes_sent.add(bytes);
}

inline void SendStream::pop_packed(SendWindow::Span span) {
  outbox_->pop(span.bytes);
  count_packed(span.count, span.bytes, batch_cost(span.bytes, span.count));
}

// The next message is large, too large, or does not fit.
[[gnu::noinline]] bool SendStream::pack_single(FrameBuilder& frame, std::span<std::byte> queue) {
  const std::uint32_t stride = spec_.format.stride;
  const std::uint32_t length = stride != 0 ? stride : load<std::uint32_t>(queue.data());
  if (length == kLargeMarker) return announce_large(frame);
  const std::size_t bytes = length + (stride == 0 ? kLengthBytes : 0);
  if (refuse_if_too_large(length)) return false;
  if (bytes < kSmallestFragmented || bytes <= context_.terms.tail_room || frame.room() < kSmallestFragment) {
    frame.close();  // it waits for the next
    return false;
  }
  outbox_->stamp(queue.data(), 1, stride);
  piece_ = queue.first(bytes);
  piece_of_ = {Kind::fragment, 0, static_cast<std::uint16_t>(bytes)};
  count_packed(1, bytes, batch_cost(bytes, 1));
  return true;
}

// An empty message keeps the place of a request whose call ended before its turn.
bool SendStream::pack_withdrawn(FrameBuilder& frame) {
  constexpr std::uint32_t kNoLength = 0;
  if (!frame.fits(kLengthBytes)) return false;
  VERBLINE_PROBE("call.withdrawn_unsent");
  frame.add(Kind::messages, id_, 1, plain_bytes(kNoLength));
  outbox_->stamp(next_large_->inline_body.data(), 1, spec_.format.head_bytes);
  withdrawn_bytes_ += std::exchange(next_large_, {})->bytes - kLengthBytes;
  pop_packed({1, kLengthBytes});
  return true;
}

void SendStream::on_loan_ended() {
  if (next_large_ && next_large_->is_withdrawn()) next_large_->parts.resize(1);
  transfers_.review_loans();
  make_ready();
}

bool SendStream::announce_large(FrameBuilder& frame) {
  if (!next_large_) {
    next_large_ = outbox_->take_large();
    if (next_large_->loan)
      std::ranges::move(next_large_->loan->take(), std::back_inserter(next_large_->parts));
  }
  if (next_large_->is_withdrawn()) return pack_withdrawn(frame);
  const std::uint64_t bytes = next_large_->bytes;
  if (refuse_if_too_large(bytes)) return false;
  auto request = transfers_.describe(*next_large_, may_push_ ? window_.credit() : 0,
                                     context_.terms.push_rather_than_read);
  if (!request) return false;
  outbox_->stamp(next_large_->inline_body.data(), 1, spec_.format.head_bytes);
  request_ = transfers_.announce(std::move(*request), *std::exchange(next_large_, {}), window_.packed());
  piece_ = request_;
  const bool pushed = transfers_.last_was_pushed();
  piece_of_ = {pushed ? Kind::push : Kind::rendezvous, 0, static_cast<std::uint16_t>(request_.size())};
  count_packed(1, bytes, pushed ? push_cost(request_.size(), bytes) : rendezvous_cost(request_.size()));
  return true;
}

[[gnu::noinline]] bool SendStream::pack_piece(FrameBuilder& frame) {
  const Bytes part = piece_.first(std::min(piece_.size(), frame.room()));
  if (part.empty()) return false;
  frame.add(piece_of_.kind, id_, piece_of_.count, part);
  piece_ = piece_.subspan(part.size());
  if (!piece_.empty()) return false;
  outbox_->pop(piece_of_.kind == Kind::fragment ? piece_of_.count : kLengthBytes);
  flag_if_out_of_credit(frame);
  return true;
}

// The messages before it are still delivered.
bool SendStream::refuse_if_too_large(std::uint64_t bytes) {
  if (window_.takes(bytes)) return false;
  VERBLINE_PROBE("channel.too_large_for_peer");
  finish_reason_ = errorf(
      Errc::too_large,
      "a message has {} bytes, and Config::max_message_bytes of {} is {}; split it, or raise the limit there",
      bytes - spec_.format.head_bytes, context_.endpoint.peer_address(), context_.terms.max_message_bytes);
  outbox_->refuse(*finish_reason_);
  window_.seal(window_.packed());
  next_large_.reset();
  context_.loop.schedule(review_);
  return true;
}

void SendStream::on_record(const Record& record) {
  if (ended()) return;
  expect(window_.state() == SendWindow::State::open, "credit for a channel that was not accepted");
  if (record.header.kind == Kind::credit) [[likely]] {
    const auto credit = parse_plain<CreditRecord>(record.payload);
    credited_ = true;
    ++context_.counters.progress;
    if (!window_.has_credit()) make_ready();
    window_.handle_credit(credit);
    outbox_->follow_window(window_.credit());
    confirm(credit.confirmed);
    outbox_->set_confirmed(credit.confirmed, credit.confirmed_bytes + withdrawn_bytes_);
    outbox_->notify_soon();
    if (window_.settled()) context_.loop.schedule(review_);
    if (!window_.has_credit() && credit.confirmed == window_.packed())
        [[unlikely]] {  // its reader has stopped
      context_.link.free_acked_frames();
      outbox_->queue().free_spares();
    }
    if (!idle_check_.is_linked() && credit.confirmed != confirmed_at_idle_check_) [[unlikely]]
      check_idle();
  } else if (record.header.kind == Kind::clock_request) {
    clock_asked_at_ = parse_plain<Duration>(record.payload);
    make_ready();
  } else if (record.header.kind == Kind::chunk_request) {
    transfers_.on_chunk_request(parse_plain<ChunkRequest>(record.payload));
    make_ready();
  } else if (record.header.kind == Kind::fetched) {
    transfers_.on_fetched(parse_plain<FetchedRecord>(record.payload));
    make_ready();
  } else if (record.header.kind == Kind::key_request) {
    transfers_.on_key_request(parse_plain<KeyRequest>(record.payload));
    make_ready();
  } else if (const auto yield =
                 window_.handle_recall(parse_plain<RecallRecord>(record.payload), published())) {
    context_.scheduler.send_control(Kind::yield, id_, plain_bytes(*yield));
  }
}

void SendStream::confirm(std::uint64_t messages) {
  window_.handle_confirmed(messages, !piece_.empty());
  transfers_.give_back(messages);
}

void SendStream::on_requests(unsigned requests) noexcept {
  context_.link.guard([&] {
    if ((requests & OutboxState::kCancelled) != 0) cancel();
    if ((requests & OutboxState::kAnnounced) != 0) on_announced();
    if ((requests & OutboxState::kRoomWanted) != 0) {
      if (outbox_->waits_for_confirmation()) window_.want_flush();
      if (outbox_->has_paused_senders() && !spec_.never_full())
        context_.loop.start(long_pause_, context_.loop.now() + kLongPause);
      outbox_->notify_soon();
    }
    if ((requests & OutboxState::kLoanEnded) != 0) on_loan_ended();
    if ((requests & OutboxState::kFlushWanted) != 0) window_.want_flush();
    flush();
    if ((requests & OutboxState::kHandleDestroyed) != 0)
      finish(Error(Errc::closed, "its handle was destroyed"));
    if ((requests & OutboxState::kOutOfMemory) != 0) throw std::bad_alloc();
  });
}

void SendStream::cancel() {
  if (ended() || std::exchange(cancelled_, true)) return;
  VERBLINE_PROBE("channel.cancelled");
  finish_reason_ = make_error(Errc::cancelled, [] { return kCancelledHere; });
  window_.seal(window_.packed());
  next_large_.reset();
  outbox_->notify_soon();
  end_if_unreachable();
}

// The peer cannot read our Buffers if it has confirmed them all, or while there is no link.
void SendStream::end_if_unreachable() {
  if (ended()) return;
  if (window_.settled() || context_.link.let_go_of_buffers()) end(*finish_reason_);
  context_.loop.schedule(review_);
}

// While a message is unconfirmed, the credit that confirms it starts this anew.
void SendStream::check_idle() {
  const std::uint64_t confirmed = window_.confirmed();
  if (std::exchange(confirmed_at_idle_check_, confirmed) != confirmed)
    return context_.loop.start(idle_check_, context_.loop.now() + kIdlePeriod);
  if (published() != confirmed) return;
  VERBLINE_PROBE("channel.trimmed");
  request_ = ByteVector();
  outbox_->begin_trimming();
  context_.loop.schedule(trim_);
}

void SendStream::warn_of_long_pause() {
  if (!outbox_->has_paused_senders()) return;
  context_.loop.context().log.warn({},
                                   "{} at {}: the outbox has been full for {}, and a handler that sends into "
                                   "it is paused; handlers that send in a cycle must use try_send",
                                   spec_.operation, context_.endpoint.peer_address(),
                                   duration_text(kLongPause));
}

void SendStream::flush() {
  const std::optional<FlushRecord> record = window_.poll_flush(published());
  if (!record) return;
  context_.scheduler.want_reply();
  context_.scheduler.send_control(Kind::flush, id_, plain_bytes(*record));
}

// A writer on another thread may have passed its check, so only the seal says how many messages there are.
void SendStream::finish(const Error& why) {
  if (finish_reason_ || ended()) return;
  finish_reason_ = why;
  outbox_->refuse(why);
  outbox_->notify_soon();
  context_.loop.note_flags_set();
  context_.loop.schedule(seal_);
}

void SendStream::seal() {
  if (ended()) return;
  context_.loop.fence();
  window_.seal(outbox_->seal());
  make_ready();
  window_.want_flush();
  flush();
  context_.loop.schedule(review_);
}

void SendStream::end(const Error& why) {
  if (!window_.end()) return;
  MessageSource::unlink();
  Watch::unlink();
  piece_ = {};
  transfers_.give_back(UINT64_MAX);
  next_large_.reset();
  outbox_->set_confirmed(window_.confirmed(), 0);
  outbox_->end(why);
}

// The queue is empty. A writer on another thread is watched for a while, which spares it from announcing.
void SendStream::rest() {
  if (context_.loop.manual()) {
    std::atomic<std::uint8_t>& attention = outbox_->producer.attention;
    return attention.store(attention.load(std::memory_order_relaxed) | ProducerCursor::kIdle,
                           std::memory_order_relaxed);
  }
  // A handler's next answer can go alone only if it announces it.
  if (context_.scheduler.pace.seems_to_answer()) ask_writer_to_announce();
  context_.loop.watch(*this);
}

void SendStream::look() {
  if (unpacked() != 0) make_ready();
}

}  // namespace verbline::VERBLINE_ABI::detail
