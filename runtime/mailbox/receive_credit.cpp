// The part of ReceiveStream that sizes its window and returns credit.
#include "base/probe.hpp"
#include "runtime/mailbox/receive_stream.hpp"

namespace verbline::detail {
namespace {

constexpr Duration kUsePeriod = 100ms;  // while room is scarce, a sender keeps twice what it spends in this

}  // namespace

void ReceiveStream::on_refund() {
  if (sender_finished_) return context_.loop.schedule(review_);
  sender_->refunded() - refunded_when_granted_ >= window_ / 2 ? hurry_credit() : owe_credit();
}

void ReceiveStream::on_refunds_reported() {
  const std::uint64_t refunded = sender_->refunded();
  if (sender_finished_ || refunded != refunded_when_granted_) on_refund();
  if (!taking() || (is_linked() && credit_is_due)) return;  // pack_credit() asks again
  const std::uint64_t half = std::max(refunded_when_granted_ + window_ / 2, refunded + 1);
  sender_->report_refunds_from(is_linked() ? half : refunded + 1);
}

void ReceiveStream::owe_credit() {
  if (is_linked() || !taking()) return;
  credit_is_due = false;
  context_.credit_owed.push_back(*this);
  context_.loop.start(context_.credit_timer);
}

void ReceiveStream::hurry_credit() {
  if ((is_linked() && credit_is_due) || !taking()) return;
  unlink();
  credit_is_due = true;
  context_.credit_due.push_back(*this);
  if (context_.credit_owed.empty()) context_.credit_timer.cancel();
  context_.carrier.transmit_soon();
}

void ReceiveStream::pack_credit(FrameBuilder& frame) {
  // A sender that has used half its window wants more, whether or not it is being read.
  const bool has_sent = std::exchange(spent_when_granted_, credit_.spent()) != credit_.spent();
  if (has_sent && credit_.available() <= window_ / 2)
    wanted_window_ = std::min<std::uint64_t>(4 * window_, mailbox_.spec().options.window_bytes);
  update_window();
  refunded_when_granted_ = sender_->refunded();
  credit_.raise_to(refunded_when_granted_ + window_);
  const CreditRecord record{credit_.limit(), accepted_, accepted_bytes_};
  frame.add(Kind::credit, id_, 0, std::as_bytes(std::span(&record, 1)));
  sender_->report_refunds_from(refunded_when_granted_ + 1);
  watch_use();
}

void ReceiveStream::update_window() {
  const std::uint64_t outstanding = credit_.limit() - std::min(credit_.limit(), sender_->refunded());
  const MailboxState::Grant grant = mailbox_.resize_window(*sender_, outstanding, wanted_window_);
  window_ = grant.window;
  room_is_scarce_ = grant.scarce;
}

void ReceiveStream::watch_use() {
  if (!room_is_scarce_ || use_review_.is_linked() || credit_.available() <= mailbox_.first_window()) return;
  spent_when_watched_ = credit_.spent();
  context_.loop.start(use_review_, context_.loop.now() + kUsePeriod);
}

// Credit cannot be taken back from a version 1 sender, whose window narrows only as it spends it.
void ReceiveStream::review_use() {
  const std::uint64_t spent = credit_.spent() - spent_when_watched_;
  const std::uint64_t keep = std::max(mailbox_.first_window(), 2 * spent);
  if (room_is_scarce_ && credit_.available() > keep) {
    VERBLINE_PROBE("window.recalled");
    wanted_window_ = std::min(wanted_window_, credit_.spent() - sender_->refunded() + keep);
    if ((context_.terms.features & kCreditRecall) != 0)
      context_.send_control(Kind::recall, id_, RecallRecord{keep});
  }
  const std::uint64_t before = window_;
  update_window();
  if (window_ > before) hurry_credit();
  if (spent != 0) watch_use();
}

void ReceiveStream::on_yield(const YieldRecord& yield) {
  expect(yield.credit <= credit_.available(), "a yield of credit that it did not have");
  credit_.spend(yield.credit);
  spent_when_granted_ += yield.credit;
  spent_when_watched_ += yield.credit;
  sender_->accepted_cost += yield.credit;
  sender_->refund(yield.credit);
}

}  // namespace verbline::detail
