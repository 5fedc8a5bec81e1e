#include "runtime/channel/receive_stream.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

constexpr std::size_t kDenseMessageBytes = 4 * kCacheLine;  // a reader of longer ones may skip most lines

// What is in flight should stay in a core's cache, where shared memory also has its ring.
std::uint64_t widest_on_short_path(const MailboxState::Spec& mailbox, const PeerTerms& terms) {
  if (!mailbox.window_grows) return 0;
  return terms.posts_by_copy ? 384 << 10 : 1 << 20;
}

// Messages with lengths are found one from another, so their lines would come from the writer one by one.
// Unless it is inlined, g++ takes this for a function without effect.
[[gnu::always_inline]] inline void fetch_ahead(Bytes batch) {
  constexpr std::size_t kMostBytes = 4 << 10;
  for (std::size_t at = kCacheLine; at < std::min(batch.size(), kMostBytes); at += kCacheLine)
    __builtin_prefetch(&batch[at]);
}

}  // namespace

ReceiveStream::ReceiveStream(const ChannelContext& context, std::uint32_t id, std::shared_ptr<Inlet> sender,
                             Job& review)
    : context_(context),
      id_(id),
      inlet_(std::move(sender)),
      mailbox_(inlet_->mailbox()),
      format_(inlet_->format()),
      longest_(format_.longest(context.loop.context().config.max_message_bytes)),
      longest_pushed_(std::min<std::uint64_t>(longest_, kMaxEagerBytes + format_.head_bytes)),
      review_(review),
      window_(mailbox_.first_window(), mailbox_.spec().window_bytes,
              widest_on_short_path(mailbox_.spec(), context.terms)) {
  const bool attached = mailbox_.attach(inlet_);
  inlet_->stream = this;
  attached ? return_credit(true) : on_wake();
}

ReceiveStream::~ReceiveStream() {
  stop_taking();
  inlet_->stream = nullptr;
  inlet_->detach_if_finished();
}

void ReceiveStream::on_record(const Record& record) {
  expect(!sender_finished_, "a record after its channel's end");
  if (stopped_) return;
  if (record.header.flags != 0 || window_.sender_is_stopped()) [[unlikely]]
    note_pause(record.header);
  switch (record.header.kind) {
    case Kind::messages:
      expect(partial_.empty(), "messages in the middle of another");
      return (void)on_batch(record.payload, record.header.count);
    case Kind::chunk: return transfers_.on_chunk(record.payload);
    case Kind::keys: return transfers_.on_keys(record.payload);
    case Kind::verdict: return transfers_.on_verdict(parse_plain<VerdictRecord>(record.payload));
    case Kind::finish: return on_finish(FinishRecord::parse(record.payload));
    case Kind::clock: return on_clock(parse_plain<ClockRecord>(record.payload));
    case Kind::flush:
      window_.handle_flush(parse_plain<FlushRecord>(record.payload));
      return window_.flushing() ? void() : return_credit(true);
    case Kind::yield: {
      const auto yield = parse_plain<YieldRecord>(record.payload);
      window_.handle_yield(yield);
      return refund_unused(yield.credit);
    }
    default: return on_piece(record);
  }
}

[[gnu::noinline]] void ReceiveStream::on_finish(const FinishRecord& record) {
  inlet_->sealed = true;
  if (record.failure) stop(Errc::cancelled, "its sender cancelled it");
}

[[gnu::noinline]] void ReceiveStream::on_clock(const ClockRecord& record) {
  const TimePoint now = context_.loop.exact_now();
  if (peer_clock_.handle_record(record, now))
    context_.scheduler.send_control(Kind::clock_request, id_, plain_bytes(now.time_since_epoch()));
}

void ReceiveStream::note_pause(const RecordHeader& record) {
  Loop& loop = context_.loop;
  window_.note_path(context_.path.inbound_bytes());
  if (window_.sender_is_stopped()) window_.note_sender_resumed(loop.passes(), loop.exact_now());
  if ((record.flags & RecordHeader::kOutOfCredit) != 0)
    window_.note_sender_stopped(loop.passes(), loop.exact_now());
}

// True if the bytes are needed until deliver().
inline bool ReceiveStream::on_batch(Bytes bytes, std::uint32_t count) {
  if (bytes.size() > kCacheLine && bytes.size() <= count * kDenseMessageBytes) fetch_ahead(bytes);
  check_batch(bytes, count, format_.stride, longest_pushed_);
  window_.handle_messages(batch_cost(bytes.size(), count), batch_cost(kLengthBytes + longest_pushed_, 1));
  const ReceivedBatch batch{bytes.data(), bytes.size(), count, peer_clock_.sent_at(context_.loop.now())};
  if (IncomingLarge* ahead = transfers_.last()) [[unlikely]] {
    follow(*ahead, batch);
    return false;
  }
  arrived_.push_back(batch);
  deliver_soon();
  return true;
}

// Requests keep the time at which each was sent.
[[gnu::noinline]] void ReceiveStream::follow(IncomingLarge& ahead, const ReceivedBatch& batch) const {
  std::vector<ReceivedBatch>& batches = ahead.follower_batches;
  if (batches.empty() || (format_.two_way && batches.back().time != batch.time))
    batches.push_back({.time = batch.time});
  ahead.followers.insert(ahead.followers.end(), batch.data, batch.data + batch.length);
  batches.back().length += batch.length;
  batches.back().count += batch.count;
}

[[gnu::noinline]] void ReceiveStream::on_piece(const Record& record) {
  if (partial_.empty()) partial_of_ = record.header;
  expect(record.header.kind == partial_of_.kind && record.header.count == partial_of_.count &&
             !record.payload.empty() && partial_.size() + record.payload.size() <= partial_of_.count,
         "a fragment that does not fit its message");
  partial_.reserve(partial_of_.count);
  partial_.insert(partial_.end(), record.payload.begin(), record.payload.end());
  if (partial_.size() < partial_of_.count) return;
  if (partial_of_.kind == Kind::fragment) {
    assembled_.resize(assembled_in_use_ + 1);
    if (on_batch(partial_, 1)) partial_.swap(assembled_[assembled_in_use_++]);
  } else {
    on_large(partial_, partial_of_.kind == Kind::push);
  }
  partial_.clear();
}

void ReceiveStream::on_large(Bytes announcement, bool pushed) {
  expect(format_.stride == 0, "a large message on a stream of small ones");
  RendezvousRequest request = RendezvousRequest::parse(announcement);
  expect(request.total() <= longest_, "a message over max_message_bytes");
  const std::uint64_t cost = rendezvous_cost(announcement.size());
  const std::uint64_t cost_if_pushed = push_cost(announcement.size(), request.total());
  const bool takes_pushes = mailbox_.takes_pushes();
  expect(takes_pushes || !pushed, "a push that was not agreed");
  pushed ? window_.handle_pushed(cost_if_pushed) : window_.handle_messages(cost, cost);
  if (takes_pushes) window_.note_large(cost_if_pushed);
  transfers_.add(std::move(request), cost, pushed, peer_clock_.sent_at(context_.loop.now()));
}

void ReceiveStream::refund_unused(std::uint64_t credit) {
  inlet_->accepted_cost += credit;
  inlet_->refund(credit);
}

inline void ReceiveStream::deliver_soon() {
  context_.loop.defer(deliver_);
  context_.delivery.note_due();
}

void ReceiveStream::deliver() {
  context_.link.guard([&] {
    for (const ReceivedBatch& batch : arrived_) hand_over(batch);
    while (taking() && transfers_.last() != nullptr) {
      const auto [large, transfer] = transfers_.take_complete();
      if (!large) break;
      hand_over({large->body().data(), large->body().size(), 1, transfer->sent_at, large.get()});
      return_credit(true);  // the sender's Buffers wait for it
      const std::byte* next = transfer->followers.data();
      for (ReceivedBatch batch : transfer->follower_batches) {
        batch.data = std::exchange(next, next + batch.length);
        hand_over(batch);
      }
    }
  });
  arrived_.clear();
  assembled_in_use_ = 0;
}

void ReceiveStream::hand_over(ReceivedBatch batch) {
  if (!taking()) return;
  const std::size_t offered = batch.count;
  const std::uint64_t offered_bytes = batch.size();
  const bool flushing = window_.flushing();
  inlet_->accepted_cost += batch.cost();  // what is not accepted was refused by a closed mailbox
  try {
    inlet_->accept(batch);
  } catch (const std::bad_alloc&) {
    inlet_->accepted_cost -= batch.cost();
    if (batch.large != nullptr) mailbox_.release_large(batch.large->bytes);
    stop_taking();  // nothing may follow a gap
    throw;
  }
  const std::size_t count = offered - batch.count;
  const std::uint64_t bytes = offered_bytes - batch.size();
  window_.handle_accepted(count, bytes);
  context_.counters.messages_received.add(count);
  context_.loop.counters.messages_received.add(count);
  context_.loop.counters.bytes_received.add(bytes);
  if (flushing && !window_.flushing()) context_.loop.schedule(review_);
  batch.count != 0 ? on_wake() : return_credit(flushing);
}

void ReceiveStream::on_wake() noexcept {
  context_.link.guard([&] {
    if (mailbox_.closed()) {
      VERBLINE_PROBE("channel.mailbox_closed");
      return stop(Errc::mailbox_closed,
                  context_.loop.context().shutting_down ? kShuttingDown : "the mailbox was closed");
    }
    if (!taking()) return;
    update_window() ? return_credit(true) : watch_use();
    transfers_.advance();
  });
}

void ReceiveStream::request_chunks(const ChunkRequest& request) {
  context_.scheduler.send_control(Kind::chunk_request, id_, plain_bytes(request));
}

void ReceiveStream::request_keys(const KeyRequest& request) {
  context_.scheduler.send_control(Kind::key_request, id_, plain_bytes(request));
}

void ReceiveStream::report_fetched(const FetchedRecord& record) {
  context_.scheduler.send_control(Kind::fetched, id_, plain_bytes(record));
}

void ReceiveStream::report_progress() { return_credit(false); }

void ReceiveStream::on_no_memory(std::uint64_t bytes) {
  stop(Errc::out_of_memory, fmt::format("the receiver has no memory for a message of {} bytes", bytes));
}

void ReceiveStream::stop(Errc errc, std::string reason) {
  if (stopped_) return;
  stopped_ = ClosedRecord{window_.accepted(), 0, errc, std::move(reason)};
  stop_taking();
  context_.loop.schedule(review_);
}

void ReceiveStream::on_sender_finished() {
  sender_finished_ = true;
  stop_taking();
}

void ReceiveStream::stop_taking() {
  window_.close();
  unlink();
  use_review_.cancel();
  inlet_->on_sender_left();
  transfers_.abandon();
}

void ReceiveStream::on_refund() {
  sender_finished_ ? context_.loop.schedule(review_)
                   : return_credit(inlet_->refunded() >= window_.urgent_from());
}

void ReceiveStream::on_refunds_reported() {
  const std::uint64_t refunded = inlet_->refunded();
  if (sender_finished_ || refunded != window_.refunded_when_granted()) on_refund();
  if (!taking() || (is_linked() && credit_is_due)) return;  // pack_credit() asks again
  inlet_->report_refunds_from(std::max(is_linked() ? window_.urgent_from() : 0, refunded + 1));
}

inline void ReceiveStream::return_credit(bool urgent) {
  if (taking()) urgent ? context_.scheduler.send_credit_now(*this) : context_.scheduler.owe_credit(*this);
}

void ReceiveStream::pack_credit(FrameBuilder& frame) {
  const std::uint64_t refunded = inlet_->refunded();
  window_.note_demand(refunded + transfers_.cost_under_way());
  if (format_.two_way) window_.note_in_progress(inlet_->cost_in_progress());
  update_window();
  frame.add(Kind::credit, id_, 0, plain_bytes(window_.make_credit(refunded)));
  inlet_->report_refunds_from(refunded + 1);
  watch_use();
  gave_credit_lately_ = true;
  if (!idle_check_.is_linked()) [[unlikely]]
    check_idle();
}

// Credit follows whatever arrives or is taken.
void ReceiveStream::check_idle() {
  if (std::exchange(gave_credit_lately_, false))
    return context_.loop.start(idle_check_, context_.loop.now() + kIdlePeriod);
  if (partial_.empty()) partial_ = ByteVector();
  if (arrived_.empty()) {
    arrived_.shrink_to_fit();
    assembled_ = std::vector<ByteVector>();
  }
  mailbox_.trim();
}

// True if it has grown.
bool ReceiveStream::update_window() {
  bool grown = false;
  mailbox_.with_room([&](MailboxRoom& room) {
    const std::uint64_t window =
        room.resize(*inlet_, window_.outstanding(inlet_->refunded()), window_.wanted());
    grown = window_.handle_grant(window, room.scarce());
  });
  return grown;
}

void ReceiveStream::watch_use() {
  if (window_.poll_watch()) context_.loop.start(use_review_, context_.loop.now() + ReceiveWindow::kUsePeriod);
}

void ReceiveStream::review_use() {
  const std::optional<RecallRecord> recall = window_.end_watch(inlet_->refunded());
  if (recall) {
    VERBLINE_PROBE("window.recalled");
    context_.scheduler.send_control(Kind::recall, id_, plain_bytes(*recall));
  }
  if (update_window()) return_credit(true);
  if (window_.used_while_watched()) watch_use();
}

}  // namespace verbline::VERBLINE_ABI::detail
