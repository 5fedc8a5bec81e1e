#include "runtime/channel/receiving/channel_receiver.hpp"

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
// Long ones are taken to be of one size. Unless it is inlined, g++ takes this for a function without effect.
[[gnu::always_inline]] inline void fetch_ahead(Bytes batch, std::uint32_t count) {
  constexpr std::size_t kMostLines = 64;
  const bool is_dense = batch.size() <= count * kDenseMessageBytes;
  const std::size_t step = is_dense ? kCacheLine : batch.size() / count;
  for (std::size_t at = step; at < std::min(batch.size(), kMostLines * step); at += step)
    __builtin_prefetch(&batch[at]);
}

}  // namespace

ChannelReceiver::ChannelReceiver(const ChannelContext& context, std::uint32_t id,
                                 std::shared_ptr<Inlet> inlet, EarlyMessages early, Job& review)
    : context_(context),
      id_(id),
      inlet_(std::move(inlet)),
      mailbox_(inlet_->mailbox()),
      format_(inlet_->format()),
      longest_(format_.longest(context.loop.context().config.max_message_bytes)),
      longest_eager_(std::min<std::uint64_t>(longest_, kMaxEagerBytes + format_.head_bytes)),
      review_(review),
      window_(mailbox_.first_window(), mailbox_.spec().window_bytes,
              widest_on_short_path(mailbox_.spec(), context.links.terms()),
              !context.links.terms().posts_by_copy),
      early_(std::move(early)) {
  const bool attached = mailbox_.attach(inlet_);
  inlet_->receiver = this;
  deliver_.is_internal = true;
  attached ? return_credit(true) : on_wake();
  if (!early_.empty()) context_.loop.defer(deliver_);
}

ChannelReceiver::~ChannelReceiver() {
  stop_taking();
  inlet_->receiver = nullptr;
  inlet_->detach_if_finished();
}

inline void ChannelReceiver::return_credit(bool urgent) {
  FrameScheduler& scheduler = context_.links.scheduler;
  if (taking()) urgent ? scheduler.send_credit_now(*this) : scheduler.owe_credit(*this);
}

inline void ChannelReceiver::count_accepted(std::size_t count, std::uint64_t bytes) {
  window_.handle_accepted(count, bytes);
  context_.links.counters.messages_received.add(count);
  context_.loop.counters.messages_received.add(count);
  context_.loop.counters.bytes_received.add(bytes);
}

[[gnu::always_inline]] inline ReceivedBatch ChannelReceiver::book(Bytes bytes, std::uint32_t count) {
  if (bytes.size() > kCacheLine && count != 0) fetch_ahead(bytes, count);
  // A request's credit returns by the length of its body, so calls have no padding.
  check_batch(bytes, count, format_.stride, longest_eager_, format_.two_way ? 0 : kMostPadding);
  window_.handle_messages(batch_cost(bytes.size(), count),
                          batch_cost(kLengthBytes + kMostPadding + longest_eager_, 1));
  return {bytes.data(), bytes.size(), count, peer_clock_.sent_at(context_.loop.now())};
}

[[gnu::always_inline]] inline void ChannelReceiver::hand_over(ReceivedBatch& batch) {
  if (!taking()) return;
  const std::size_t offered = batch.count;
  const std::uint64_t offered_bytes = batch.size();
  inlet_->accepted_cost += batch.cost();  // what is not accepted was refused by a closed mailbox
  try {
    inlet_->accept(batch);
  } catch (const std::bad_alloc&) {
    inlet_->accepted_cost -= batch.cost();
    if (batch.large != nullptr) mailbox_.release_large(batch.large->bytes);
    stop_taking();  // nothing may follow a gap
    throw;
  }
  if (batch.count != 0 || window_.flushing()) [[unlikely]]
    return finish_hand_over(offered - batch.count, offered_bytes - batch.size(), batch.count == 0);
  count_accepted(offered, offered_bytes);
  return_credit(inlet_->refunded() >= window_.urgent_from());
}

[[gnu::noinline]] void ChannelReceiver::finish_hand_over(std::size_t count, std::uint64_t bytes, bool all) {
  const bool flushing = window_.flushing();
  count_accepted(count, bytes);
  if (flushing && !window_.flushing()) context_.loop.schedule(review_);
  all ? return_credit(true) : on_wake();
}

void ChannelReceiver::on_messages(Bytes bytes, std::uint32_t count, std::uint8_t flags) {
  const bool is_usual = taking() && flags == 0 && !window_.sender_is_stopped() && partial_.empty() &&
                        window_.has_credit() && early_.empty();
  if (!is_usual && !prepare_for(bytes, count, flags)) [[unlikely]]
    return;
  ReceivedBatch batch = book(bytes, count);
  if (larges_ && larges_->keep_behind(batch)) [[unlikely]]
    return;
  context_.loop.call_application([&]() __attribute__((always_inline)) { hand_over(batch); });
}

// False if the messages are dropped, or kept as early ones.
[[gnu::noinline]] bool ChannelReceiver::prepare_for(Bytes bytes, std::uint32_t count, std::uint8_t flags) {
  if (!early_.empty()) context_.loop.call_application([this] { deliver_early(); });
  if (!taking()) return false;
  if (flags != 0 || window_.sender_is_stopped()) note_pause(flags);
  expect(partial_.empty(), "messages in the middle of another");
  if (early_.empty() && !window_.has_credit()) extend_credit();
  if (early_.empty() && window_.has_credit()) return true;
  expect(larges_ == nullptr, "messages sent without channel credit");
  early_.push({{Kind::messages, 0, static_cast<std::uint16_t>(count)}, bytes});
  return false;
}

// Early messages need not wait until their sender has heard of the credit.
void ChannelReceiver::extend_credit() {
  update_window();
  window_.extend_credit(inlet_->refunded());
}

void ChannelReceiver::deliver_early() {
  if (early_.empty() || !taking()) return;
  extend_credit();
  for (; !early_.empty() && taking() && window_.has_credit(); early_.pop()) {
    VERBLINE_PROBE("channel.early_message_waited");
    ReceivedBatch batch = book(early_.front(), 1);
    hand_over(batch);
  }
}

void ChannelReceiver::on_record(const Record& record) {
  if (!taking()) return;
  if (record.header.flags != 0 || window_.sender_is_stopped()) note_pause(record.header.flags);
  switch (record.header.kind) {
    case Kind::verdict:
      if (larges_) larges_->on_verdict(parse_plain<VerdictRecord>(record.payload));
      return;
    case Kind::clock: return on_clock(parse_plain<ClockRecord>(record.payload));
    case Kind::flush: return await(parse_plain<FlushRecord>(record.payload).messages);
    case Kind::yield: {
      const auto yield = parse_plain<YieldRecord>(record.payload);
      window_.handle_yield(yield);
      return refund_unused(yield.credit);
    }
    default: return on_piece(record);
  }
}

void ChannelReceiver::await(std::uint64_t messages) {
  window_.handle_flush({messages});
  if (!window_.flushing()) return_credit(true);
}

void ChannelReceiver::on_finish(std::uint64_t messages) {
  inlet_->sealed = true;
  await(messages);
}

[[gnu::noinline]] void ChannelReceiver::on_clock(const ClockRecord& record) {
  const TimePoint now = context_.loop.exact_now();
  if (peer_clock_.handle_record(record, now))
    context_.links.scheduler.send_control(Kind::clock_request, id_, plain_bytes(now.time_since_epoch()));
}

[[gnu::noinline]] void ChannelReceiver::note_pause(std::uint8_t flags) {
  Loop& loop = context_.loop;
  window_.note_path(context_.links.path().inbound_bytes());
  if (window_.sender_is_stopped()) window_.note_sender_resumed(loop.passes(), loop.exact_now());
  if ((flags & RecordHeader::kOutOfCredit) != 0) window_.note_sender_stopped(loop.passes(), loop.exact_now());
}

[[gnu::noinline]] void ChannelReceiver::on_piece(const Record& record) {
  if (partial_.empty()) partial_of_ = record.header;
  expect(record.header.kind == partial_of_.kind && record.header.count == partial_of_.count &&
             !record.payload.empty() && partial_.size() + record.payload.size() <= partial_of_.count,
         "a fragment that does not fit its message");
  partial_.reserve(partial_of_.count);
  partial_.insert(partial_.end(), record.payload.begin(), record.payload.end());
  if (partial_.size() < partial_of_.count) return;
  ByteVector whole = std::exchange(partial_, {});
  if (partial_of_.kind == Kind::fragment) {
    on_messages(whole, 1, record.header.flags);  // else it would seem to end the pause that it began
  } else {
    on_large(whole);
  }
  whole.clear();
  partial_ = std::move(whole);  // keeps its capacity
}

void ChannelReceiver::on_large(Bytes announcement) {
  context_.loop.call_application([this] { deliver_early(); });
  if (!taking()) return;
  expect(format_.stride == 0 && early_.empty(),
         "a large message on a channel of small ones, or without credit");
  RendezvousRequest request = RendezvousRequest::parse(announcement);
  expect(request.total() <= longest_, "a message over max_message_bytes");
  const std::uint64_t cost = rendezvous_cost(announcement.size());
  const std::uint64_t cost_if_pushed = push_cost(announcement.size(), request.total());
  const bool takes_pushes = mailbox_.takes_pushes();
  expect(takes_pushes || !request.pushed, "a push that was not agreed");
  request.pushed ? window_.handle_pushed(cost_if_pushed) : window_.handle_messages(cost, cost);
  if (takes_pushes) window_.note_large(cost_if_pushed);
  if (!larges_) larges_ = std::make_unique<IncomingLarges>(*this);
  larges_->add(std::move(request), cost, peer_clock_.sent_at(context_.loop.now()));
}

void ChannelReceiver::deliver_larges() {
  while (larges_ && taking()) {
    const auto [large, incoming] = larges_->take_complete();
    if (!large) return;
    ReceivedBatch alone{large->body().data(), large->body().size(), 1, incoming->sent_at, large.get()};
    hand_over(alone);
    const std::byte* next = incoming->followers.data();
    for (ReceivedBatch& batch : incoming->follower_batches) {
      batch.data = std::exchange(next, next + batch.length);
      hand_over(batch);
    }
    return_credit(true);  // the sender's Buffers wait for it
  }
}

void ChannelReceiver::refund_unused(std::uint64_t credit) {
  inlet_->accepted_cost += credit;
  inlet_->refund(credit);
}

void ChannelReceiver::on_wake() noexcept {
  context_.links.guard([&] {
    if (mailbox_.closed()) {
      VERBLINE_PROBE("channel.mailbox_closed");
      return stop(Errc::mailbox_closed,
                  context_.loop.context().shutting_down ? kShuttingDown : "the mailbox was closed");
    }
    if (!taking()) return;
    update_window() ? return_credit(true) : watch_use();
    if (larges_) larges_->advance();
  });
}

void ChannelReceiver::stop(Errc errc, std::string reason) {
  if (stopped_) return;
  stopped_ = ClosedRecord{window_.accepted(), 0, errc, std::move(reason)};
  stop_taking();
  context_.loop.schedule(review_);
}

void ChannelReceiver::on_sender_ended() {
  sender_ended_ = true;
  stop_taking();
}

void ChannelReceiver::stop_taking() {
  window_.close();
  unlink();
  use_review_.cancel();
  inlet_->on_sender_left();
  if (larges_) larges_->abandon();
}

void ChannelReceiver::on_refund() {
  sender_ended_ ? context_.loop.schedule(review_)
                : return_credit(inlet_->refunded() >= window_.urgent_from());
}

void ChannelReceiver::on_refunds_reported() {
  const std::uint64_t refunded = inlet_->refunded();
  if (sender_ended_ || refunded != window_.refunded_when_granted()) on_refund();
  if (!taking() || (is_linked() && credit_is_due)) return;  // pack_credit() asks again
  inlet_->report_refunds_from(std::max(is_linked() ? window_.urgent_from() : 0, refunded + 1));
}

void ChannelReceiver::pack_credit(FrameBuilder& frame) {
  const std::uint64_t refunded = inlet_->refunded();
  window_.note_demand(refunded + (larges_ ? larges_->cost_under_way() : 0));
  if (format_.two_way) window_.note_in_progress(inlet_->cost_in_progress());
  update_window();
  frame.add(Kind::credit, id_, 0, plain_bytes(window_.make_credit(refunded)));
  inlet_->report_refunds_from(refunded + 1);
  watch_use();
  if (!early_.empty()) context_.loop.defer(deliver_);
  gave_credit_lately_ = true;
  if (!idle_check_.is_linked()) [[unlikely]]
    check_idle();
}

// Credit follows whatever arrives or is taken.
void ChannelReceiver::check_idle() {
  if (std::exchange(gave_credit_lately_, false))
    return context_.loop.start(idle_check_, context_.loop.now() + kIdlePeriod);
  if (partial_.empty()) partial_ = ByteVector();
  if (larges_ && larges_->empty()) larges_.reset();
  // Credit that was spent has all gone into the mailbox, so none of the window has leaked.
  VERBLINE_INVARIANT(larges_ || !taking() || !partial_.empty() || window_.all_taken(inlet_->accepted_cost));
  mailbox_.trim();
}

// True if it has grown.
bool ChannelReceiver::update_window() {
  bool grown = false;
  mailbox_.with_room([&](MailboxRoom& room) {
    const std::uint64_t window =
        room.resize(*inlet_, window_.outstanding(inlet_->refunded()), window_.wanted());
    grown = window_.handle_grant(window, room.scarce());
  });
  return grown;
}

void ChannelReceiver::watch_use() {
  if (window_.poll_watch()) context_.loop.start(use_review_, context_.loop.now() + ReceiveWindow::kUsePeriod);
}

void ChannelReceiver::review_use() {
  const std::optional<RecallRecord> recall = window_.end_watch(inlet_->refunded());
  if (recall) {
    VERBLINE_PROBE("window.recalled");
    context_.links.scheduler.send_control(Kind::recall, id_, plain_bytes(*recall));
  }
  if (update_window()) return_credit(true);
  if (window_.used_while_watched()) watch_use();
}

}  // namespace verbline::VERBLINE_ABI::detail
