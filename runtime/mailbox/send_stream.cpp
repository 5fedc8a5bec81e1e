#include "runtime/mailbox/send_stream.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t kSmallestFragment = 64;
constexpr std::uint64_t kCallsWorthHalving = 48;
constexpr Duration kLongPause = 5s;

}  // namespace

SendStream::SendStream(ChannelContext& context, std::shared_ptr<OutboxState> outbox, Job& review)
    : context_(context),
      outbox_(std::move(outbox)),
      stride_(outbox_->spec().stride),
      review_(review),
      notify_([this] { std::shared_ptr(outbox_)->notify(); }),
      seal_(context.carrier.guarded([this] { seal(); })),
      pause_timer_([this] { warn_of_long_pause(); }),
      pinned_(context.loop, [this] { make_ready(); }) {
  outbox_->stream = this;
}

SendStream::~SendStream() { outbox_->stream = nullptr; }

void SendStream::open(std::uint32_t id, std::size_t window_bytes) {
  id_ = id;
  opened_ = true;
  longest_ = longest_message(context_.terms.max_message_bytes, outbox_->spec().head_bytes);
  outbox_->set_terms(window_bytes, context_.terms.frame_room);
  if (flush_on_open_) on_flush_wanted();
}

void SendStream::make_ready() {
  if (ended_) return;
  Watch::unlink();
  if (!ListHook<>::is_linked()) context_.ready.push_back(*this);
  context_.carrier.transmit_soon();
}

void SendStream::on_announced() { context_.pace.take_first_send() ? transmit_now(UINT32_MAX) : make_ready(); }

void SendStream::transmit_now(unsigned max_frames) {
  if (ended_) return;
  if (!ListHook<>::is_linked()) context_.ready.push_back(*this);
  context_.carrier.transmit_now(max_frames);
}

bool SendStream::pack(FrameBuilder& frame) {
  const std::uint64_t packed_before = packed_;
  const bool had_piece = !piece_.empty();
  while (pack_messages(frame)) {
  }
  while (!pulls_.empty() && pack_chunk(frame)) {
  }
  if (outbox_->room_wanted() && (had_piece || packed_ != packed_before)) context_.loop.schedule(notify_);

  if (!piece_.empty() || !pulls_.empty()) return true;
  if (next_parcel_) return false;
  if (unpacked() == 0) {
    rest();
    return false;
  }
  // Once for each limit that holds messages back; waiting for the first credit is no stall.
  if (credit_.available() == 0 && std::exchange(stalled_at_limit_, credit_.limit()) != credit_.limit()) {
    context_.counters.credit_stalls.add();
    context_.loop.counters.channel_credit_stalls.add();
  }
  return credit_.available() != 0;
}

// Adds one record, and says whether another might follow in this frame.
bool SendStream::pack_messages(FrameBuilder& frame) {
  if (!piece_.empty()) return pack_piece(frame);
  const std::uint64_t waiting = unpacked();
  if (waiting == 0 || credit_.available() == 0) return false;
  const std::span<std::byte> queue = outbox_->queue().front();
  // A burst of calls leaves in two frames, so that from then on caller and service work at the same time.
  const bool requests = outbox_->spec().head_bytes == kRequestHeadBytes;
  const bool halve = requests && waiting >= kCallsWorthHalving && waiting * stride_ < frame.room() &&
                     !std::exchange(halved_, true);
  const Span run =
      whole_messages(queue, std::min<std::uint64_t>(halve ? waiting / 2 : waiting, UINT16_MAX), frame.room());
  if (run.count == 0) return pack_single(frame, queue);

  if (requests) set_remaining_times(queue, run.count);
  frame.add(Kind::messages, id_, run.count, queue.first(run.bytes));
  pop_run(run);
  if (halve) frame.close();
  return run.count != waiting;
}

// The books are kept afterwards, while the message is on its way.
bool SendStream::send_alone() {
  if (!context_.pace.may_go_alone() || context_.has_records() || unpacked() != 1 || credit_.available() == 0)
    return false;
  const std::span<std::byte> queue = outbox_->queue().front();
  const Span run = whole_messages(queue, 1, context_.terms.frame_room);
  if (run.count == 0 || !context_.carrier.may_post_alone()) return false;
  VERBLINE_PROBE("channel.sent_alone");
  if (outbox_->spec().head_bytes == kRequestHeadBytes) set_remaining_times(queue, 1);
  context_.carrier.post_alone(id_, queue.first(run.bytes));
  pop_run(run);
  (void)context_.pace.take_first_send();
  if (outbox_->room_wanted()) context_.loop.schedule(notify_);
  return true;
}

inline void SendStream::pop_run(Span run) {
  outbox_->queue().pop(run.bytes);
  outbox_->on_packed(run.bytes);
  count_packed(run.count, run.bytes, batch_cost(run.bytes, run.count));
}

// The longest run that the frame, the credit and the peer's limit allow.
inline SendStream::Span SendStream::whole_messages(Bytes queue, std::uint64_t most, std::size_t room) const {
  const std::uint64_t credit = credit_.available();
  room = std::min(room, queue.size());
  if (stride_ != 0) {
    if (stride_ > longest_) return {};
    if (most * stride_ > room) most = room / stride_;
    if (batch_cost(most * stride_, most) > credit) most = (credit - 1) / batch_cost(stride_, 1) + 1;
    return {most, most * stride_};
  }
  Span run;
  while (run.count < most && room - run.bytes >= kLengthBytes && batch_cost(run.bytes, run.count) < credit) {
    const std::size_t length = load<std::uint32_t>(&queue[run.bytes]);
    if (length > longest_ || length > room - run.bytes - kLengthBytes) break;
    run.bytes += kLengthBytes + length;
    ++run.count;
  }
  return run;
}

// The next message is large, too large, or does not fit.
[[gnu::noinline]] bool SendStream::pack_single(FrameBuilder& frame, std::span<std::byte> queue) {
  const std::uint32_t length = stride_ != 0 ? stride_ : load<std::uint32_t>(queue.data());
  if (length == kLargeMarker) return announce_large();
  const std::size_t bytes = length + (stride_ == 0 ? kLengthBytes : 0);
  if (refuse_if_too_large(length) || bytes < kSmallestFragmented || frame.room() < kSmallestFragment)
    return false;
  if (outbox_->spec().head_bytes == kRequestHeadBytes) set_remaining_times(queue, 1);
  piece_ = queue.first(bytes);
  piece_of_ = {Kind::fragment, 0, static_cast<std::uint16_t>(bytes)};
  count_packed(1, bytes, batch_cost(bytes, 1));
  return true;
}

[[gnu::noinline]] bool SendStream::pack_piece(FrameBuilder& frame) {
  const Bytes part = piece_.first(std::min(piece_.size(), frame.room()));
  if (part.empty()) return false;
  frame.add(piece_of_.kind, id_, piece_of_.count, part);
  piece_ = piece_.subspan(part.size());
  if (!piece_.empty()) return false;
  const std::size_t queued = piece_of_.kind == Kind::fragment ? piece_of_.count : kLengthBytes;
  outbox_->queue().pop(queued);
  outbox_->on_packed(queued);
  return true;
}

void SendStream::set_remaining_times(std::span<std::byte> requests, std::size_t count) const {
  const TimePoint now = context_.loop.exact_now();
  for (std::byte* next = requests.data(); count != 0; --count) {
    const std::size_t length =
        stride_ != 0 ? stride_ : load<std::uint32_t>(std::exchange(next, next + kLengthBytes));
    set_remaining_time(std::exchange(next, next + length), now);
  }
}

// A request waits in the queue with its deadline, and leaves with the time that remains: 0 if its call has
// ended.
void SendStream::set_remaining_time(std::byte* head, TimePoint now) {
  std::byte* field = head + sizeof(std::uint64_t);
  const auto deadline = load<TimePoint>(field);
  store(field, deadline == kNever ? forever : std::max(deadline - now, Duration::zero()));
}

// The messages before it are still delivered.
bool SendStream::refuse_if_too_large(std::uint64_t bytes) {
  if (bytes <= longest_) return false;
  VERBLINE_PROBE("channel.too_large_for_peer");
  finish_reason_ =
      Error(Errc::too_large, fmt::format("a message has {} bytes, and Config::max_message_bytes of {} is {}; "
                                         "split it, or raise the limit there",
                                         bytes - outbox_->spec().head_bytes, context_.endpoint.peer_address(),
                                         context_.terms.max_message_bytes));
  outbox_->refuse(*finish_reason_);
  last_ = packed_;
  next_parcel_.reset();
  context_.loop.schedule(review_);
  return true;
}

void SendStream::on_record(const Record& record) {
  if (ended_) return;
  expect(opened_, "credit for a channel that was not accepted");
  if (record.header.kind == Kind::credit) return on_credit(parse_plain<CreditRecord>(record.payload));
  if (record.header.kind == Kind::recall) return on_recall(parse_plain<RecallRecord>(record.payload));
  on_pull(parse_plain<ChunkRequest>(record.payload));
}

void SendStream::on_credit(const CreditRecord& record) {
  expect(record.confirmed_bytes <= packed_bytes_, "a confirmation of bytes that were not sent");
  const bool had_none = credit_.available() == 0;
  credit_.raise_to(record.limit);
  if (had_none) make_ready();
  confirm(record.confirmed);
  outbox_->set_confirmed(confirmed_, record.confirmed_bytes);
  context_.loop.schedule(notify_);
  if (settled()) context_.loop.schedule(review_);
}

void SendStream::on_recall(const RecallRecord& recall) {
  if (unpacked() != 0 || credit_.available() <= recall.keep) return;
  const YieldRecord yield{credit_.available() - recall.keep};
  credit_.spend(yield.credit);
  context_.send_control(Kind::yield, id_, yield);
}

void SendStream::confirm(std::uint64_t messages) {
  expect(messages >= confirmed_ && messages <= packed_ - (piece_.empty() ? 0 : 1),
         "a confirmation of messages that were not sent");
  confirmed_ = messages;
  while (!announced_.empty() && announced_.front().position < confirmed_) {
    pulls_.remove(&announced_.front());
    announced_.pop_front();
  }
}

void SendStream::on_requests(unsigned requests) noexcept {
  context_.carrier.guard([&] {
    if ((requests & OutboxState::kAnnounced) != 0) on_announced();
    if ((requests & OutboxState::kRoomWanted) != 0) on_room_wanted();
    if ((requests & OutboxState::kFlushWanted) != 0) on_flush_wanted();
    if ((requests & OutboxState::kReleased) != 0) finish(Error(Errc::closed, "its handle was destroyed"));
    if ((requests & OutboxState::kOutOfMemory) != 0) throw std::bad_alloc();
  });
}

void SendStream::on_room_wanted() {
  if (outbox_->waits_for_confirmation()) on_flush_wanted();
  if (outbox_->has_paused_senders() && !outbox_->spec().never_full)
    context_.loop.start(pause_timer_, context_.loop.now() + kLongPause);
  context_.loop.schedule(notify_);
}

void SendStream::warn_of_long_pause() {
  if (!outbox_->has_paused_senders()) return;
  context_.context.log.write(
      LogLevel::warning,
      fmt::format("{} at {}: the outbox has been full for {}, and a handler that sends into it is paused; "
                  "handlers that send in a cycle must use try_send",
                  outbox_->spec().operation, context_.endpoint.peer_address(), duration_text(kLongPause)));
}

void SendStream::on_flush_wanted() {
  flush_on_open_ = !opened_;
  const std::uint64_t sent = packed_ + unpacked();
  if (!opened_ || ended_ || sent <= std::max(confirmed_, flush_asked_)) return;
  flush_asked_ = sent;
  context_.reply_wanted = true;
  context_.send_control(Kind::flush, id_, FlushRecord{sent});
}

// A writer on another thread may have passed its check, so only the seal says how many messages there are.
void SendStream::finish(const Error& why) {
  if (finish_reason_ || ended_) return;
  finish_reason_ = why;
  outbox_->refuse(why);
  context_.loop.schedule(notify_);
  context_.loop.note_flags_set();
  context_.loop.schedule(seal_);
}

void SendStream::seal() {
  if (ended_) return;
  context_.loop.fence();
  last_ = std::min(last_, outbox_->seal());
  make_ready();
  on_flush_wanted();
  context_.loop.schedule(review_);
}

void SendStream::end(const Error& why) {
  if (std::exchange(ended_, true)) return;
  ListHook<>::unlink();
  Watch::unlink();
  last_ = packed_;
  piece_ = {};
  pulls_.clear();
  announced_.clear();
  next_parcel_.reset();
  outbox_->set_confirmed(confirmed_, 0);
  outbox_->end(why);
}

// The queue is empty. A writer on another thread is watched for a while, which spares it from announcing.
void SendStream::rest() {
  halved_ = false;
  if (context_.loop.manual()) {
    std::atomic<std::uint8_t>& attention = outbox_->producer.attention;
    attention.store(attention.load(std::memory_order_relaxed) | ProducerCursor::kIdle,
                    std::memory_order_relaxed);
  } else {
    // A handler's next answer can go alone only if it announces it.
    if (context_.pace.seems_to_answer()) ask_writer_to_announce();
    context_.loop.watch(*this);
  }
}

void SendStream::look() {
  if (unpacked() != 0) make_ready();
}

void SendStream::ask_writer_to_announce() { outbox_->producer.attention.fetch_or(ProducerCursor::kIdle); }

}  // namespace verbline::detail
