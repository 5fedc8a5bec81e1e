#include "runtime/channel/sending/channel_sender.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/protocol/peer_clock.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kSmallestFragment = 64;
constexpr Duration kLongPause = 5s;

}  // namespace

ChannelSender::ChannelSender(const ChannelContext& context, std::uint32_t id,
                             std::shared_ptr<OutboxState> outbox, Job& review)
    : context_(context), outbox_(std::move(outbox)), spec_(outbox_->spec()), review_(review), id_(id) {
  outbox_->sender = this;
}

void ChannelSender::open() {
  window_.open(spec_.format.longest(links_.terms().max_message_bytes));
  on_new_terms();
  flush();
  if (published() != 0) make_ready();
}

void ChannelSender::on_accepted(std::uint64_t window_bytes, bool takes_pushes) {
  may_push_ = takes_pushes;
  outbox_->set_window(window_bytes);
  if (spec_.stamper != nullptr) clock_asked_at_ = Duration::zero();
}

void ChannelSender::on_link_retired() {
  if (larges_) larges_->review_loans();
  if (cancelled_) end_if_unreachable();
}

void ChannelSender::on_new_terms() {
  if (window_.state() != SendWindow::State::open) return;
  outbox_->set_link(room_in_frame(), links_.terms().scheme);
  longest_alone_ = std::min<std::uint64_t>(room_in_frame(), window_.longest());
}

[[gnu::noinline]] void ChannelSender::make_ready() {
  if (ended()) return;
  Watch::unlink();
  links_.scheduler.add_and_transmit(*this);
}

void ChannelSender::on_announced() {
  links_.scheduler.pace.take_first_send() ? transmit_now(UINT32_MAX) : make_ready();
}

void ChannelSender::transmit_now(unsigned max_frames) {
  if (ended()) return;
  links_.scheduler.add(*this);
  links_.transmit_now(max_frames);
}

ChannelSender::Left ChannelSender::pack(FrameBuilder& frame) {
  if (clock_asked_at_ && !pack_clock(frame)) [[unlikely]]
    return Left::more;
  if (!window_.was_credited() && !pack_early(frame)) [[unlikely]]
    return Left::more;
  const std::uint64_t packed_before = window_.packed();
  const bool had_piece = !piece_.empty();
  while (pack_messages(frame)) continue;
  if (outbox_->room_wanted() && (had_piece || window_.packed() != packed_before)) outbox_->notify_soon();
  if (!piece_.empty()) return Left::more;
  if (larges_) {
    if (!larges_->pack_verdicts(frame, id_)) return Left::more;
    if (larges_->next)
      return larges_->next->is_withdrawn() && window_.has_credit() ? Left::more : Left::nothing;
  }
  if (unpacked() == 0) {
    if (window_.sealed_at()) context_.loop.schedule(review_);
    rest();
    return Left::nothing;
  }
  if (window_.poll_stall()) {
    links_.counters.credit_stalls.add();
    context_.loop.counters.channel_credit_stalls.add();
  }
  if (outbox_->waits_for_turn()) VERBLINE_PROBE("channel.waits_for_turn");
  return may_pack() ? Left::more : Left::nothing;
}

// Sends the first few messages without waiting for credit. False if the frame had no room for them. Requests
// do wait, so that a call which fails before its service has answered is known not to have run.
[[gnu::noinline]] bool ChannelSender::pack_early(FrameBuilder& frame) {
  const std::uint32_t stride = spec_.format.stride;
  while (spec_.kind != OutboxState::Kind::requests && unpacked() != 0 && !outbox_->waits_for_turn()) {
    const std::span<std::byte> queue = outbox_->queue().front();
    const std::size_t bytes = queued_size(queue.data(), stride);
    if (!window_.may_send_early(batch_cost(bytes, 1)) ||
        !window_.takes(queued_length(queue.data(), stride)) || bytes > links_.terms().frame_room)
      break;
    if (!frame.fits(bytes)) {
      frame.close();
      return false;
    }
    frame.add(Kind::messages, id_, 1, queue.first(bytes));
    pop_packed({1, bytes});
    if (outbox_->room_wanted()) outbox_->notify_soon();
  }
  return true;
}

// Frames keep their order. But a large message is overtaken while it is fetched, and so is an early one
// that waits for credit at the receiver.
void ChannelSender::end_turn_if_clear() {
  if (outbox_->holds_turn() && unpacked() == 0 && piece_.empty() && window_.has_credit() &&
      (!larges_ || larges_->empty()))
    outbox_->end_turn();
}

inline bool ChannelSender::clock_is_due_at(TimePoint now) const {
  return now - clock_told_at_ >= PeerClock::kPeriod;
}

// It also reads the time with which requests are then stamped.
inline bool ChannelSender::clock_is_due() const {
  return spec_.stamper != nullptr && clock_is_due_at(context_.loop.exact_now());
}

[[gnu::noinline]] bool ChannelSender::pack_clock(FrameBuilder& frame) {
  if (!frame.fits(sizeof(ClockRecord))) return false;
  clock_told_at_ = context_.loop.exact_now();
  const ClockRecord record{clock_told_at_.time_since_epoch(), clock_asked_at_.value_or(Duration::zero())};
  frame.add(Kind::clock, id_, 0, plain_bytes(record));
  clock_asked_at_.reset();
  return true;
}

inline void ChannelSender::flag_if_out_of_credit(FrameBuilder& frame) const {
  if (!window_.has_credit()) frame.flag_last_record(RecordHeader::kOutOfCredit);
}

// Adds one record, and says whether another might follow in this frame.
bool ChannelSender::pack_messages(FrameBuilder& frame) {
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

inline bool ChannelSender::post_now(std::span<std::byte> messages, std::size_t count) {
  if (!links_.may_post_alone() || (spec_.stamper != nullptr && !stamp_in_time(messages, count))) return false;
  VERBLINE_PROBE("channel.sent_alone");
  links_.post_alone(id_, count, messages, outbox_->queue().front_segment());
  // The books are kept afterwards, while the messages are on their way.
  pop_packed({count, messages.size()});
  if (outbox_->room_wanted()) outbox_->notify_soon();
  return true;
}

// False if a clock record must go first. The time at which the request began is used, to save reading the
// clock again. If that is stale, the service's deadline is still late by at most PeerClock::kPeriod.
[[gnu::noinline]] bool ChannelSender::stamp_in_time(std::span<std::byte> requests, std::size_t count) {
  const TimePoint now =
      std::max(context_.loop.now(), spec_.stamper->last_began.load(std::memory_order_relaxed));
  if (clock_is_due_at(now)) return false;
  spec_.stamper->stamp(requests.data(), count, spec_.format.stride, now);
  return true;
}

// The writer is this thread, so its cursor shows where the message ends.
bool ChannelSender::send_alone() {
  const FrameScheduler& scheduler = links_.scheduler;
  if (!scheduler.pace.may_go_alone() || scheduler.transmit_is_due() ||
      outbox_->producer.count != window_.packed() + 1 || !may_pack())
    return false;
  const std::span<std::byte> message(outbox_->queue().next_message(), outbox_->producer.cursor);
  return message.size() <= longest_alone_ && post_now(message, 1);
}

void ChannelSender::send_batch() {
  const std::uint64_t waiting = std::min<std::uint64_t>(unpacked(), UINT16_MAX);
  if (waiting == 0 || !piece_.empty() || !may_pack() || links_.scheduler.control_bytes() != 0) return;
  const std::span<std::byte> queue = outbox_->queue().front();
  const auto [count, bytes] = window_.whole_messages(queue, spec_.format.stride, waiting, room_in_frame());
  if (count != 0) post_now(queue.first(bytes), count);
}

inline void ChannelSender::count_packed(std::size_t messages, std::uint64_t bytes, std::uint64_t cost) {
  window_.handle_packed(messages, bytes, cost);
  links_.scheduler.pace.note_packed(messages);
  links_.counters.messages_sent.add(messages);
  context_.loop.counters.messages_sent.add(messages);
  context_.loop.counters.bytes_sent.add(bytes);
}

inline void ChannelSender::pop_packed(SendWindow::Span span) {
  outbox_->pop(span.bytes);
  count_packed(span.count, span.bytes, batch_cost(span.bytes, span.count));
}

// The next message is large, too large, or does not fit.
[[gnu::noinline]] bool ChannelSender::pack_single(FrameBuilder& frame, std::span<std::byte> queue) {
  const std::uint32_t stride = spec_.format.stride;
  const std::size_t length = queued_length(queue.data(), stride);
  if (length == kLargeMarker.length()) return announce_large(frame);
  const std::size_t bytes = queued_size(queue.data(), stride);
  if (refuse_if_too_large(length)) return false;
  if (bytes < kSmallestFragmented || bytes <= links_.terms().tail_room || frame.room() < kSmallestFragment) {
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
bool ChannelSender::pack_withdrawn(FrameBuilder& frame) {
  constexpr LengthPrefix kNoLength;
  if (!frame.fits(kLengthBytes)) return false;
  VERBLINE_PROBE("call.withdrawn_unsent");
  frame.add(Kind::messages, id_, 1, plain_bytes(kNoLength));
  outbox_->stamp(larges_->next->inline_body.data(), 1, spec_.format.head_bytes);
  withdrawn_bytes_ += std::exchange(larges_->next, {})->bytes - kLengthBytes;
  pop_packed({1, kLengthBytes});
  return true;
}

bool ChannelSender::announce_large(FrameBuilder& frame) {
  if (!larges_) larges_ = std::make_unique<OutgoingLarges>(context_, *this);
  std::optional<OutgoingLarge>& next = larges_->next;
  if (!next) {
    next = outbox_->take_large();
    if (next->loan) std::ranges::move(next->loan->take(), std::back_inserter(next->parts));
  }
  if (next->is_withdrawn()) return pack_withdrawn(frame);
  const std::uint64_t bytes = next->bytes;
  if (refuse_if_too_large(bytes)) return false;
  std::optional<RendezvousRequest> request = larges_->describe_next(may_push_ ? window_.credit() : 0);
  if (!request) return false;
  const bool pushed = request->pushed;
  outbox_->stamp(next->inline_body.data(), 1, spec_.format.head_bytes);
  piece_ = larges_->announce_next(std::move(*request), window_.packed());
  piece_of_ = {Kind::rendezvous, 0, static_cast<std::uint16_t>(piece_.size())};
  count_packed(1, bytes, pushed ? push_cost(piece_.size(), bytes) : rendezvous_cost(piece_.size()));
  return true;
}

[[gnu::noinline]] bool ChannelSender::pack_piece(FrameBuilder& frame) {
  const Bytes part = piece_.first(std::min(piece_.size(), frame.room()));
  if (part.empty()) return false;
  frame.add(piece_of_.kind, id_, piece_of_.count, part);
  piece_ = piece_.subspan(part.size());
  if (!piece_.empty()) return false;
  outbox_->pop(piece_of_.kind == Kind::fragment ? piece_of_.count : kLengthBytes);
  if (piece_of_.kind == Kind::rendezvous) larges_->on_announced();
  flag_if_out_of_credit(frame);
  return true;
}

// The messages before it are still delivered.
bool ChannelSender::refuse_if_too_large(std::uint64_t bytes) {
  if (window_.takes(bytes)) return false;
  VERBLINE_PROBE("channel.too_large_for_peer");
  drop_unsent(errorf(
      Errc::too_large,
      "a message has {} bytes, and Config::max_message_bytes of {} is {}; split it, or raise the limit there",
      bytes - spec_.format.head_bytes, links_.peer_title(), links_.terms().max_message_bytes));
  return true;
}

void ChannelSender::drop_unsent(const Error& why) {
  finish_reason_ = why;
  outbox_->refuse(why);
  window_.seal(window_.packed());
  if (larges_) larges_->next.reset();
  context_.loop.schedule(review_);
}

void ChannelSender::on_record(const Record& record) {
  if (ended()) return;
  if (record.header.kind == Kind::credit) return on_credit(parse_plain<CreditRecord>(record.payload));
  if (record.header.kind == Kind::clock_request) {
    clock_asked_at_ = parse_plain<Duration>(record.payload);
    make_ready();
  } else if (record.header.kind == Kind::fetched) {
    expect(larges_ != nullptr, "a fetched record for no request");
    larges_->on_fetched(parse_plain<FetchedRecord>(record.payload));
  } else if (const auto yield =
                 window_.handle_recall(parse_plain<RecallRecord>(record.payload), published())) {
    links_.scheduler.send_control(Kind::yield, id_, plain_bytes(*yield));
  }
}

void ChannelSender::on_credit(const CreditRecord& credit) {
  ++links_.counters.progress;
  if (!window_.has_credit()) make_ready();
  window_.handle_credit(credit);
  outbox_->follow_window(window_.credit());
  confirm(credit.confirmed);
  outbox_->set_confirmed(credit.confirmed, credit.confirmed_bytes + withdrawn_bytes_);
  outbox_->notify_soon();
  if (window_.sealed_at()) context_.loop.schedule(review_);
  const bool reader_has_stopped = !window_.has_credit() && credit.confirmed == window_.packed();
  if (reader_has_stopped) {
    links_.free_acked_frames();
    outbox_->queue().free_spares();
  }
  if (!idle_check_.is_linked() && credit.confirmed != confirmed_at_idle_check_) check_idle();
}

void ChannelSender::confirm(std::uint64_t messages) {
  window_.handle_confirmed(messages, !piece_.empty());
  if (larges_) larges_->give_back(messages);
}

void ChannelSender::on_requests(unsigned requests) noexcept {
  links_.guard([&] {
    if ((requests & OutboxState::kCancelled) != 0) cancel();
    if ((requests & OutboxState::kAnnounced) != 0) on_announced();
    if ((requests & OutboxState::kRoomWanted) != 0) {
      if (outbox_->waits_for_confirmation()) window_.want_flush();
      if (outbox_->has_paused_senders() && !spec_.never_full())
        context_.loop.start(long_pause_, context_.loop.now() + kLongPause);
      outbox_->notify_soon();
    }
    if ((requests & OutboxState::kLoanEnded) != 0 && larges_) {
      larges_->review_loans();
      make_ready();
    }
    if ((requests & OutboxState::kFlushWanted) != 0) window_.want_flush();
    flush();
    if ((requests & OutboxState::kFinished) != 0) finish(Error(Errc::closed, kFinishedHere));
    if ((requests & OutboxState::kHandleDestroyed) != 0)
      finish(Error(Errc::closed, "its handle was destroyed"));
    if ((requests & OutboxState::kOutOfMemory) != 0) throw std::bad_alloc();
  });
}

void ChannelSender::cancel() {
  if (ended() || std::exchange(cancelled_, true)) return;
  VERBLINE_PROBE("channel.cancelled");
  finish_reason_ = make_error(Errc::cancelled, [] { return kCancelledHere; });
  window_.seal(window_.packed());
  if (larges_) larges_->next.reset();
  outbox_->notify_soon();
  end_if_unreachable();
}

// The peer cannot read our Buffers if it has confirmed them all, or while there is no link.
void ChannelSender::end_if_unreachable() {
  if (ended()) return;
  if (window_.settled() || links_.let_go_of_buffers()) end(*finish_reason_);
  context_.loop.schedule(review_);
}

// While a message is unconfirmed, the credit that confirms it starts this anew.
void ChannelSender::check_idle() {
  const std::uint64_t confirmed = window_.confirmed();
  if (std::exchange(confirmed_at_idle_check_, confirmed) != confirmed)
    return context_.loop.start(idle_check_, context_.loop.now() + kIdlePeriod);
  if (published() != confirmed) return;
  VERBLINE_PROBE("channel.trimmed");
  larges_.reset();
  outbox_->begin_trimming();
  context_.loop.schedule(trim_);
}

void ChannelSender::warn_of_long_pause() {
  if (!outbox_->has_paused_senders()) return;
  context_.loop.context().log.warn({},
                                   "{} at {}: the outbox has been full for {}, and a handler that sends into "
                                   "it is paused; handlers that send in a cycle must use try_send",
                                   spec_.operation, peer_place(context_.endpoint), duration_text(kLongPause));
}

void ChannelSender::flush() {
  const std::optional<FlushRecord> record = window_.poll_flush(published());
  if (!record) return;
  links_.scheduler.want_reply();
  links_.scheduler.send_control(Kind::flush, id_, plain_bytes(*record));
}

// A writer on another thread may have passed its check, so only the seal says how many messages there are.
void ChannelSender::finish(const Error& why) {
  if (finish_reason_ || ended()) return;
  finish_reason_ = why;
  outbox_->refuse(why);
  outbox_->notify_soon();
  outbox_->note_flag_set();
  context_.loop.note_flags_set();
  context_.loop.schedule(seal_);
}

void ChannelSender::seal() {
  if (ended()) return;
  context_.loop.fence();
  window_.seal(outbox_->seal());
  make_ready();
  context_.loop.schedule(review_);
}

void ChannelSender::end(const Error& why) {
  if (!window_.end()) return;
  RecordSource::unlink();
  Watch::unlink();
  piece_ = {};
  if (larges_) links_.free_acked_frames();
  larges_.reset();
  outbox_->set_confirmed(window_.confirmed(), 0);
  outbox_->end(why);
}

// The queue is empty. A writer on another thread is watched for a while, which spares it from announcing.
void ChannelSender::rest() {
  if (context_.loop.manual()) {
    std::atomic<std::uint8_t>& attention = outbox_->producer.attention;
    return attention.store(attention.load(std::memory_order_relaxed) | ProducerCursor::kIdle,
                           std::memory_order_relaxed);
  }
  // Before a loop is offered, every writer has been told to announce.
  if (context_.loop.is_borrowed() && (outbox_->producer.attention & ProducerCursor::kIdle) != 0) return;
  // A handler's next answer can go alone only if it announces it.
  if (!context_.loop.is_borrowed() && links_.scheduler.pace.seems_to_answer()) ask_writer_to_announce();
  context_.loop.watch(*this);
}

void ChannelSender::look() {
  if (unpacked() != 0) make_ready();
}

}  // namespace verbline::VERBLINE_ABI::detail
