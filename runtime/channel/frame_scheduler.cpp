#include "runtime/channel/frame_scheduler.hpp"

namespace verbline::VERBLINE_ABI::detail {

void FrameScheduler::send_open(std::uint32_t stream, const Extension& extension, const OpenRecord& record) {
  const std::size_t before = control_.bytes();
  send_extension(extension);
  send_control(Kind::open, stream, record.encode());
  open_bytes_ = std::min(open_bytes_, before) + (control_.bytes() - before);
}

void FrameScheduler::send_extension(const Extension& extension) {
  if (extension.empty()) return;
  const ByteVector bytes = extension.encode();
  for (std::size_t at = 0; at < bytes.size(); at += Extension::kPieceBytes)
    send_control(Kind::extension, 0,
                 Bytes(bytes).subspan(at, std::min(Extension::kPieceBytes, bytes.size() - at)));
}

void FrameScheduler::owe_credit(CreditSource& source) {
  if (source.is_linked()) return;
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
  link_.transmit_soon();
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
    frame.add(record.header.kind, record.header.stream, 0, record.payload);
    goodbye_is_packed_ |= record.header.kind == Kind::goodbye;
  }
  if (pace.take_credit_ride()) send_all_credit_now();
  while (!credit_due_.empty()) {
    if (!frame.fits(sizeof(CreditRecord))) return;
    take_front(credit_due_).pack_credit(frame);
  }
  if (bulk_.open()) ready_.splice(ready_.end(), held_);
  while (!ready_.empty() && frame.room() != 0) {
    MessageSource& source = take_front(ready_);
    const MessageSource::Left left = source.pack(frame, bulk_.open());
    if (left == MessageSource::Left::only_chunks && !source.is_linked()) held_.push_back(source);
    if (left != MessageSource::Left::more) continue;
    add(source);
    if (frame.room() < MessageSource::kSmallestFragmented) return;
  }
}

}  // namespace verbline::VERBLINE_ABI::detail
