#include "runtime/mailbox/receive_stream.hpp"

#include "runtime/base/probe.hpp"

namespace verbline::detail {

ReceiveStream::ReceiveStream(Hub& hub, std::uint32_t id, std::shared_ptr<Inlet> inlet,
                             std::uint32_t head_bytes, Job& review)
    : hub_(hub),
      id_(id),
      inlet_(std::move(inlet)),
      destination_(inlet_->destination()),
      stride_(inlet_->stride()),
      longest_(longest_message(hub.context.config.max_message_bytes, head_bytes)),
      longest_pushed_(std::min<std::uint64_t>(longest_, kMaxPushedBytes + head_bytes)),
      carries_calls_(head_bytes != 0),
      review_(review),
      window_(std::min(kFirstWindowBytes, destination_.spec().options.window_bytes)) {
  inlet_->stream = this;
  destination_.stats.granted += window_;
  destination_.attach(*inlet_) ? hurry_credit() : on_wake();
}

ReceiveStream::~ReceiveStream() {
  abandon_transfers();
  for (const auto& transfer : transfers_) transfer->stream = nullptr;
  destination_.stats.granted -= window_;
  inlet_->stream = nullptr;
  inlet_->detach_if_finished();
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
    default: return on_piece(record);
  }
}

void ReceiveStream::on_run(Bytes run, std::uint32_t count) {
  check_run(run, count, stride_, longest_pushed_);
  // Only the last message may overdraw.
  const std::uint64_t cost = run_cost(run.size(), count);
  expect(credit_.available() != 0 && cost < credit_.available() + run_cost(kLengthBytes + longest_pushed_, 1),
         "messages sent without channel credit");
  credit_.spend(cost);
  if (transfers_.empty()) [[likely]]
    return accept_run(run, count, hub_.loop.now());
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
  Arrival arrival{run.data(), run.size(), count, arrived, nullptr};
  accept(arrival);
}

void ReceiveStream::accept(Arrival& arrival) {
  const std::size_t offered = arrival.count;
  const std::uint64_t offered_bytes = arrival.size();
  const bool flushing = accepted_ < flush_until_;
  destination_.accept(*inlet_, arrival);
  const std::size_t count = offered - arrival.count;
  accepted_ += count;
  if (carries_calls_) hub_.calls_handled += count;
  accepted_bytes_ += offered_bytes - arrival.size();
  hub_.counters.messages_received.add(count);
  hub_.loop.counters.messages_received.add(count);
  hub_.loop.counters.bytes_received.add(offered_bytes - arrival.size());
  if (arrival.count != 0) return on_wake();
  flushing ? hurry_credit() : owe_credit();
}

void ReceiveStream::on_wake() {
  if (destination_.closed()) {
    VERBLINE_PROBE("channel.mailbox_closed");
    return stop(Errc::mailbox_closed, "the mailbox was closed");
  }
  resume_transfers();
}

void ReceiveStream::stop(Errc errc, std::string reason) {
  if (stopped_) return;
  stopped_ = ClosedRecord{accepted_, 0, errc, std::move(reason)};
  unlink();
  abandon_transfers();
  hub_.loop.schedule(review_);
}

void ReceiveStream::on_sender_finished() {
  sender_finished_ = true;
  unlink();
  abandon_transfers();
  on_refunds_reported();
}

void ReceiveStream::on_refund() {
  if (sender_finished_) {
    if (!all_taken()) inlet_->report_refunds_from(credit_.spent());
    return hub_.loop.schedule(review_);
  }
  inlet_->refunded() - refunded_when_granted_ >= window_ / 2 ? hurry_credit() : owe_credit();
}

void ReceiveStream::on_refunds_reported() {
  const std::uint64_t refunded = inlet_->refunded();
  if (sender_finished_ || refunded != refunded_when_granted_) on_refund();
  if (!taking() || (is_linked() && credit_is_due)) return;  // pack_credit() asks again
  const std::uint64_t half = std::max(refunded_when_granted_ + window_ / 2, refunded + 1);
  inlet_->report_refunds_from(is_linked() ? half : refunded + 1);
}

void ReceiveStream::owe_credit() {
  if (is_linked() || !taking()) return;
  credit_is_due = false;
  hub_.credit_owed.push_back(*this);
  hub_.loop.start(hub_.credit_timer);
}

void ReceiveStream::hurry_credit() {
  if ((is_linked() && credit_is_due) || !taking()) return;
  unlink();
  credit_is_due = true;
  hub_.credit_due.push_back(*this);
  if (hub_.credit_owed.empty()) hub_.credit_timer.cancel();
  hub_.carrier.transmit_soon();
}

void ReceiveStream::pack_credit(FrameBuilder& frame) {
  const std::uint64_t refunded = inlet_->refunded();
  const std::uint64_t largest = destination_.spec().options.window_bytes;
  // A sender that is being read, and has used half its window, may have more.
  const bool pressed = refunded != refunded_when_granted_ && credit_.available() <= window_ / 2;
  if (pressed && window_ < largest) window_ += destination_.grant(std::min(3 * window_, largest - window_));
  refunded_when_granted_ = refunded;
  credit_.raise_to(refunded + window_);
  const CreditRecord record{credit_.limit(), accepted_, accepted_bytes_};
  frame.add(Kind::credit, id_, 0, std::as_bytes(std::span(&record, 1)));
  inlet_->report_refunds_from(refunded + 1);
}

}  // namespace verbline::detail
