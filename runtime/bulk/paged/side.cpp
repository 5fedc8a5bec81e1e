#include "runtime/bulk/paged/side.hpp"

#include "base/probe.hpp"
#include "runtime/bulk/paged/paged_transfers.hpp"

namespace verbline::VERBLINE_ABI::detail {

void Side::begin(std::shared_ptr<TransferState> handle, TransferState::Order order) {
  handle_ = std::move(handle);
  handle_->serve_with(review_);
  record_ = order.record;
  memory_ = std::move(order.memory);
  extents_ = std::move(order.extents);
  size_class_ = size_class_of(order.bytes);
  review_soon();
}

void Side::answer(const TransferRecord& record, const ShareTable& shares) {
  record_ = record;
  opened_ = announced_ = true;
  review_soon();
  auto found = shares.find(record.share);
  if (const Error* error = std::get_if<Error>(&found)) return stop(*error);
  auto& share = std::get<std::shared_ptr<ShareState>>(found);
  const bool reads = record.direction == Direction::read;
  if (share->permit == (reads ? Permit::write : Permit::read)) {
    return stop(
        errorf(Errc::refused, "the memory was shared with Permit::{} only", reads ? "write" : "read"));
  }
  expect(record.reach <= record.share.size, "a transfer beyond the end of its share");

  if (!share->lives_on(loop_)) user_.wake = woken_.waker();
  std::optional<Buffer> memory = share->join(user_);
  if (!memory) return stop(Error(Errc::revoked, "its Share has been revoked"));
  share_ = std::move(share);
  memory_ = std::move(*memory);
  const Rail* first = links_.reads.rail_at(0);
  if (record.is_grant &&
      (share_->has_admit || first == nullptr || !ShareKeys::can_have_window(memory_, *first)))
    return stop(Error(Errc::unsupported, "each read of it has to be asked for"));
  awaits_admit_ = share_->has_admit;
  if (awaits_admit_) loop_.defer(admit_due_);
  advance();
}

void Side::ask_admit() {
  if (failure_) return;
  const bool admitted = share_->admits(table_.peer);
  heed_application();
  if (!admitted) stop(Error(Errc::refused, "the `admit` of its Share did not admit this peer"));
  if (failure_) return;
  awaits_admit_ = false;
  on_admitted();
}

void Side::open() {
  opened_ = true;
  talk();
  review_soon();
}

void Side::on_record(const Record& record) {
  expect(announced_ && !end_heard_, "a record for a transfer that is not open");
  note_progress();
  if (record.header.kind == Kind::transfer_end) return on_end(TransferEnd::parse(record.payload));
  on_extents(record.payload);
}

void Side::on_end(const TransferEnd& end) {
  end_heard_ = true;
  if (end.failure) stop(*end.failure);
  expect(may_say_end() || failure_, "the success of a transfer that is not complete");
  if (end_sent_) table_.on_exchanged(*this);
  review_soon();
}

// Last before an end is said, so that nothing succeeds whose bytes moved after the application's call.
void Side::heed_application() {
  if (failure_) return;
  if (handle_ && handle_->cancelled()) {
    stop(TransferState::cancellation());
  } else if (share_ && share_->revoked()) {
    VERBLINE_PROBE("transfer.revoked");
    stop(Error(Errc::revoked, "its Share was revoked before it had finished"));
  }
}

void Side::stop(const Error& why) noexcept {
  if (failure_) return;
  failure_ = why;
  halt();
  review_soon();
}

// `cancelled` promises that the destination's memory is still too, and only the destination can say that.
bool Side::awaits_destination() const {
  return handle_ && record_.direction == Direction::write && announced_ && !end_heard_ && failure_ &&
         failure_->errc() == Errc::cancelled;
}

void Side::stop_awaiting_destination(Errc errc, std::string_view why) noexcept {
  if (!awaits_destination()) return;
  VERBLINE_PROBE("transfer.cancel_unconfirmed");
  failure_ = make_error(errc, [&] {
    return fmt::format(
        "it was cancelled, but the destination has not confirmed that, so its memory may still change until "
        "its Share is revoked: {}",
        why);
  });
  review_soon();
}

void Side::review() {
  heed_application();
  if (!failure_ && announced_) advance();
  if (announced_ && !end_sent_ && may_say_end()) talk();
  const bool exchanged = end_sent_ && end_heard_;
  const bool decided = (failure_ && !awaits_destination()) || exchanged || (end_sent_ && !is_ours());
  if (!decided || memory_is_in_use()) return;
  on_memory_given_back();
  give_back();
  if (announced_ && !exchanged) return;
  if (!announced_) table_.on_exchanged(*this);
  table_.remove(*this);
}

void Side::give_back() noexcept {
  admit_due_.unlink();
  memory_ = {};
  if (const auto share = std::exchange(share_, {})) share->leave(user_);
  if (const auto handle = std::exchange(handle_, {})) handle->finish(failure_);
}

void Side::end(const Error& why) noexcept {
  stop_awaiting_destination(why.errc(), why.what());
  if (!end_sent_ || !end_heard_) stop(why);
}

Side::Left Side::pack(FrameBuilder& frame) {
  const bool was_announced = announced_;
  const bool extents_are_left = !failure_ && is_ours() && !pack_opening(frame);
  if (announced_ && !was_announced) advance();  // so that a request for keys shares the frame
  if (extents_are_left) return Left::more;
  if (!announced_ || end_sent_) return Left::nothing;
  heed_application();
  if (!may_say_end() || (awaits_admit_ && !failure_)) return Left::nothing;
  const ByteVector end = TransferEnd{failure_}.encode();
  if (!frame.fits(end.size())) return Left::more;
  frame.add(Kind::transfer_end, id, 0, end);
  end_sent_ = true;
  if (end_heard_) table_.on_exchanged(*this);
  review_soon();
  return Left::nothing;
}

bool Side::pack_opening(FrameBuilder& frame) {
  if (!announced_) {
    const ByteVector record = record_.encode();
    if (!frame.fits(record.size())) return false;
    frame.add(Kind::transfer, id, 0, record);
    announced_ = true;
  }
  if (extents_packed_ == record_.extents) return true;
  const std::size_t count = std::min(extents_.size() - extents_packed_, frame.room() / sizeof(Extent));
  if (count != 0)
    frame.add(Kind::extents, id, 0, std::as_bytes(std::span(&extents_[extents_packed_], count)));
  extents_packed_ += count;
  if (extents_packed_ != record_.extents) return false;
  extents_ = Extents();
  return true;
}

std::optional<Error> Side::pin_failure() const {
  const std::shared_ptr<MemoryRange> range = Storage::range_of(memory_);
  if (const Rail* first = links_.reads.rail_at(0); first != nullptr && first->is_ruled_out_by({memory_})) {
    const Error why = *range->why_ruled_out(*first->domain);
    return errorf(why.errc(), "no rail of this endpoint has a device that takes it: {}", why.what());
  }
  return range ? range->last_pin_failure()
               : Error(Errc::out_of_memory, "a Buffer is on the heap, since the pool was full");
}

bool Side::may_copy(const std::optional<Error>& why_not_read) {
  const bool rdma = links_.is_rdma();
  if ((!rdma || links_.seals_reads()) && Storage::cpu_access(memory_)) return true;
  Error why(Errc::unsupported, "the endpoint is not on RDMA");
  if (links_.seals_reads()) {
    why = Error(Errc::unsupported,
                "so it cannot be encrypted; set Config::encryption to Encryption::messages on both sides, "
                "which leaves READs in the clear");
  } else if (!links_.can_read() && rdma) {
    why = Error(Errc::unsupported, "the link cannot READ; check Config::remote_read on both sides");
  } else if (rdma) {
    why = why_not_read.value_or(
        Error(Errc::out_of_memory, "the other side's memory cannot be pinned or read; its log says why"));
  }
  if (Storage::never_copied(memory_)) {
    VERBLINE_PROBE("transfer.cannot_copy");
    stop(errorf(why.errc(), "memory with MemoryOptions::{} is never copied, and {}",
                Storage::cpu_access(memory_) ? "pin" : "cpu_access = false", why.what()));
    return false;
  }
  if (std::exchange(fell_back_, true)) return true;
  loop_.counters.copy_fallbacks.add();
  loop_.context().log.warn("transfer copied",
                           "a transfer with {} is copied through frames instead of read: {}",
                           links_.peer_title(), why.what());
  return true;
}

}  // namespace verbline::VERBLINE_ABI::detail
