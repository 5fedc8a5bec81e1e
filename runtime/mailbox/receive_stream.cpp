#include "runtime/mailbox/receive_stream.hpp"

#include "base/probe.hpp"

namespace verbline::detail {

ReceiveStream::ReceiveStream(ChannelContext& context, std::uint32_t id, std::shared_ptr<MailboxSender> inlet,
                             std::uint32_t head_bytes, Job& review)
    : context_(context),
      id_(id),
      sender_(std::move(inlet)),
      mailbox_(sender_->mailbox()),
      stride_(sender_->stride()),
      longest_(longest_message(context.context.config.max_message_bytes, head_bytes)),
      longest_pushed_(std::min<std::uint64_t>(longest_, kMaxPushedBytes + head_bytes)),
      carries_calls_(head_bytes != 0),
      review_(review),
      use_review_(context.carrier.guarded([this] { review_use(); })) {
  const bool attached = mailbox_.attach(*sender_);
  sender_->stream = this;
  attached ? hurry_credit() : on_wake();
}

ReceiveStream::~ReceiveStream() {
  stop_taking();
  for (const auto& transfer : transfers_) transfer->stream = nullptr;
  sender_->stream = nullptr;
  sender_->detach_if_finished();
}

void ReceiveStream::on_record(const Record& record) {
  expect(!sender_finished_, "a record after its channel's end");
  if (stopped_) return;
  switch (record.header.kind) {
    case Kind::messages:
      expect(partial_.empty(), "messages in the middle of another");
      return on_run(record.payload, record.header.count);
    case Kind::chunk: return on_chunk(record.payload);
    case Kind::flush:
      flush_until_ = parse_plain<FlushRecord>(record.payload).messages;
      if (accepted_ >= flush_until_) hurry_credit();
      return;
    case Kind::yield: return on_yield(parse_plain<YieldRecord>(record.payload));
    default: return on_piece(record);
  }
}

void ReceiveStream::on_run(Bytes run, std::uint32_t count) {
  check_batch(run, count, stride_, longest_pushed_);
  // Only the last message may overdraw.
  const std::uint64_t cost = batch_cost(run.size(), count);
  expect(
      credit_.available() != 0 && cost < credit_.available() + batch_cost(kLengthBytes + longest_pushed_, 1),
      "messages sent without channel credit");
  credit_.spend(cost);
  if (transfers_.empty()) [[likely]]
    return accept_run(run, count, context_.loop.now());
  Transfer& ahead = *transfers_.back();
  ahead.followers.insert(ahead.followers.end(), run.begin(), run.end());
  ahead.follower_count += count;
}

[[gnu::noinline]] void ReceiveStream::on_piece(const Record& record) {
  if (partial_.empty()) partial_of_ = record.header;
  expect(record.header.kind == partial_of_.kind && record.header.count == partial_of_.count &&
             !record.payload.empty() && partial_.size() + record.payload.size() <= partial_of_.count,
         "a fragment that does not fit its message");
  partial_.reserve(partial_of_.count);
  partial_.insert(partial_.end(), record.payload.begin(), record.payload.end());
  if (partial_.size() < partial_of_.count) return;
  partial_of_.kind == Kind::fragment ? on_run(partial_, 1) : on_descriptor(partial_);
  partial_.clear();
}

void ReceiveStream::accept_run(Bytes run, std::uint32_t count, TimePoint arrived) {
  ReceivedBatch arrival{run.data(), run.size(), count, arrived, nullptr};
  accept(arrival);
}

void ReceiveStream::accept(ReceivedBatch& arrival) {
  const std::size_t offered = arrival.count;
  const std::uint64_t offered_bytes = arrival.size();
  const bool flushing = accepted_ < flush_until_;
  sender_->accepted_cost += arrival.cost();  // what is not accepted was refused by a closed mailbox
  try {
    mailbox_.accept(*sender_, arrival);
  } catch (const std::bad_alloc&) {
    sender_->accepted_cost -= arrival.cost();
    if (arrival.large != nullptr) mailbox_.release_large(arrival.large->bytes);
    throw;
  }
  const std::size_t count = offered - arrival.count;
  accepted_ += count;
  if (carries_calls_) context_.calls_handled += count;
  accepted_bytes_ += offered_bytes - arrival.size();
  context_.counters.messages_received.add(count);
  context_.loop.counters.messages_received.add(count);
  context_.loop.counters.bytes_received.add(offered_bytes - arrival.size());
  if (arrival.count != 0) return on_wake();
  flushing ? hurry_credit() : owe_credit();
}

void ReceiveStream::on_wake() noexcept {
  context_.carrier.guard([&] {
    if (mailbox_.closed()) {
      VERBLINE_PROBE("channel.mailbox_closed");
      return stop(Errc::mailbox_closed, "the mailbox was closed");
    }
    if (!taking()) return;
    const std::uint64_t before = window_;
    update_window();
    window_ > before ? hurry_credit() : watch_use();
    resume_transfers();
  });
}

void ReceiveStream::stop(Errc errc, std::string reason) {
  if (stopped_) return;
  stopped_ = ClosedRecord{accepted_, 0, errc, std::move(reason)};
  stop_taking();
  context_.loop.schedule(review_);
}

void ReceiveStream::on_sender_finished() {
  sender_finished_ = true;
  stop_taking();
  context_.loop.schedule(review_);
}

void ReceiveStream::stop_taking() {
  unlink();
  use_review_.cancel();
  sender_->on_sender_left();
  abandon_transfers();
}

}  // namespace verbline::detail
