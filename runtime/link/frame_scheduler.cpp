#include "runtime/link/frame_scheduler.hpp"

namespace verbline::VERBLINE_ABI::detail {

void FrameScheduler::send_control(Kind kind, std::uint32_t id, Bytes payload) {
  const std::size_t before = control_.bytes();
  const bool may_be_long = kind == Kind::open || kind == Kind::accept;
  for (; may_be_long && payload.size() > kPartBytes; payload = payload.subspan(kPartBytes))
    control_.push(Kind::part, 0, payload.first(kPartBytes));
  control_.push(kind, id, payload);
  if (kind == Kind::open) open_bytes_ = std::min(open_bytes_, before) + (control_.bytes() - before);
  transmit_soon();
}

void FrameScheduler::begin_to_owe(CreditSource& source) {
  source.credit_is_due = false;
  credit_owed_.push_back(source);
  loop_.start(credit_timer_);
}

void FrameScheduler::send_credit_now(CreditSource& source) {
  if (source.is_linked() && source.credit_is_due) return;
  source.unlink();
  source.credit_is_due = true;
  credit_due_.push_back(source);
  if (credit_owed_.empty()) credit_timer_.cancel();
  transmit_soon();
}

void FrameScheduler::send_all_credit_now() {
  for (CreditSource& source : credit_owed_) source.credit_is_due = true;
  credit_due_.splice(credit_due_.end(), credit_owed_);
  credit_timer_.cancel();
}

void FrameScheduler::pack(FrameBuilder& frame) {
  for (; !control_.empty(); control_.pop()) {
    const Record record = control_.front();
    if (!frame.fits(record.payload.size())) return;
    frame.add(record.header.kind, record.header.id, 0, record.payload);
    goodbye_is_packed_ |= record.header.kind == Kind::goodbye;
  }
  if (pace.take_credit_ride()) send_all_credit_now();
  while (!credit_due_.empty()) {
    if (!frame.fits(sizeof(CreditRecord))) return;
    take_front(credit_due_).pack_credit(frame);
  }
  if (bulk_.open()) ready_.splice(ready_.end(), held_);
  while (!ready_.empty() && frame.room() != 0) {
    RecordSource& source = take_front(ready_);
    const RecordSource::Left left = source.pack(frame);
    if (left == RecordSource::Left::held && !source.is_linked()) held_.push_back(source);
    if (left != RecordSource::Left::more) continue;
    add(source);
    if (frame.room() < RecordSource::kSmallestFragmented) return;
  }
}

}  // namespace verbline::VERBLINE_ABI::detail
