#include "runtime/mailbox/inlet.hpp"

#include "runtime/base/failure.hpp"
#include "runtime/base/text.hpp"
#include "runtime/mailbox/receive_stream.hpp"

namespace verbline::detail {

Errc errc_of(Decoded why) { return why == Decoded::no_memory ? Errc::out_of_memory : Errc::malformed; }

std::string why_undecoded(const Origin& origin, Decoded why) {
  if (why == Decoded::malformed) return "does not decode; check that both ends use the same Codec";
  if (why == Decoded::no_memory) return "does not fit in the receiver's memory once it is decoded";
  return text("would decode to more than the receiver's Config::max_decoded_bytes, ",
              size_text(origin.max_decoded_bytes), "; split it, or raise the limit there");
}

SharedError undecodable_error(const Origin& origin, Decoded why) noexcept {
  const auto words = [&] {
    return text(origin.replies ? "a reply of " : "a message for ", quote(origin.mailbox), " from ",
                origin.sender.peer_address(), " ", why_undecoded(origin, why));
  };
  return share(make_error(errc_of(why), words, origin.replies));
}

void Inlet::settle(const Arrival& arrival) {
  if (arrival.large != nullptr) destination_->release_large(arrival.large->bytes);
  refund(arrival.cost());
}

void Inlet::refund(std::uint64_t cost) {
  if (loop_->is_mine()) {
    refunded_here_ += cost;
    if (sender_left_) on_sender_left();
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
  if (report_from_.exchange(kReported) != kReported) loop_->post(refunds_reported_, shared_from_this());
}

void Inlet::on_refunds_reported() {
  if (sender_left_) on_sender_left();
  if (stream != nullptr) stream->on_refunds_reported();
}

void Inlet::on_sender_left() {
  sender_left_ = true;
  const std::uint64_t taken = std::min(refunded(), accepted_cost);
  destination_->leave(*this, accepted_cost - taken);
  if (taken != accepted_cost) report_refunds_from(taken + 1);
}

void Inlet::on_woken() {
  destination_->resume(*this);
  if (stream != nullptr) stream->on_wake();
  detach_if_finished();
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
