#include "runtime/mailbox/inlet.hpp"

#include "runtime/base/text.hpp"
#include "runtime/mailbox/receive_stream.hpp"

namespace verbline::detail {

SharedError undecodable_error(const Origin& origin) {
  return std::make_shared<const Error>(
      Errc::malformed,
      text("a message for ", quote(origin.mailbox), " from ", origin.sender.peer_address(),
           " does not decode; check that both ends use the same Codec, and that it fits in memory"));
}

void Inlet::settle(const Arrival& arrival) {
  if (arrival.large != nullptr) destination_->release_large(arrival.large->bytes);
  refund(arrival.cost());
}

void Inlet::refund(std::uint64_t cost) {
  if (loop_->is_mine()) {
    refunded_here_ += cost;
    if (stream != nullptr) stream->on_refund();
  } else if (refunded_elsewhere_.fetch_add(cost) + cost >= report_from_.load()) {
    report_refunds();
  }
}

void Inlet::report_refunds_from(std::uint64_t total) {
  if (loop_->manual()) return;
  const std::uint64_t threshold = total - std::min(total, refunded_here_);
  report_from_ = threshold;
  if (refunded_elsewhere_.load() >= threshold) report_refunds();
}

void Inlet::report_refunds() {
  if (report_from_.exchange(kReported) == kReported) return;
  loop_->post([self = shared_from_this()] {
    if (self->stream != nullptr) self->stream->on_refunds_reported();
  });
}

void Inlet::wake() {
  if (waking_.exchange(true)) return;
  loop_->post([self = shared_from_this()] {
    self->waking_ = false;
    self->destination_->resume(*self);
    if (self->stream != nullptr) self->stream->on_wake();
    self->detach_if_finished();
  });
}

void Inlet::drop_backlog() {
  while (!backlog.empty()) {
    const RunQueue::Entry entry = backlog.pop();
    destination_->note_removed(entry.arrival);
    settle(entry.arrival);
  }
}

void Inlet::detach_if_finished() {
  if (stream == nullptr && backlog.empty()) destination_->detach(*this);
}

}  // namespace verbline::detail
