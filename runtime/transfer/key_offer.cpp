#include "runtime/transfer/key_offer.hpp"

namespace verbline::VERBLINE_ABI::detail {

Context::Pinned::Status find_keys(Context& context, const Rail& rail, const Buffer& buffer,
                                  RemoteWaker& waker, KeysRecord::Part& found) {
  using Status = Context::Pinned::Status;
  if (buffer.size() == 0) return Status::ready;
  if (rail.domain) {
    const Context::Pinned pinned = rail.pin(context, buffer, Access::read_source, waker.waker());
    found = {reinterpret_cast<std::uintptr_t>(buffer.data()), pinned.keys.remote};
    return pinned.status;
  }
  const std::shared_ptr<MemoryRange> range = Storage::range_of(buffer);
  if (!range || !range->file()) return Status::impossible;
  found = {static_cast<std::uint64_t>(buffer.data() - range->memory().data()),
           rail.link->lend(range->file())};
  return found.key != 0 ? Status::ready : Status::impossible;
}

bool KeyOffer::pack(FrameBuilder& frame, const Address& to, std::span<const Buffer> parts,
                    const ReadQueue& reads, Context& context, RemoteWaker& waker) {
  using Status = Context::Pinned::Status;
  for (unsigned place = 0; place < kMaxRails; ++place) {
    if ((wanted_ >> place & 1) == 0) continue;
    const Rail* rail = reads.rail_at(place);
    KeysRecord record{to.transfer, to.epoch, rail != nullptr ? rail->id : 0};
    if (record.rail == begun_rail_) record.first_part = first_part_;
    if (!frame.fits(KeysRecord::kHeadBytes + KeysRecord::kBytesPerPart)) return false;
    const std::size_t most = (frame.room() - KeysRecord::kHeadBytes) / KeysRecord::kBytesPerPart;
    Status status = rail != nullptr ? Status::ready : Status::impossible;
    std::size_t next = record.first_part;
    for (; status == Status::ready && next < parts.size() && record.parts.size() < most; ++next)
      status = find_keys(context, *rail, parts[next], waker, record.parts.emplace_back());
    if (status == Status::pending) continue;
    if (status == Status::impossible) {
      record.parts.clear();
      record.flags = KeysRecord::kRefused;
    }
    if (any_of(parts, &Storage::never_copied)) record.flags |= KeysRecord::kNeverCopied;
    if (rail != nullptr || place == 0) frame.add(to.kind, to.stream, 0, record.encode());
    if (status == Status::ready && next < parts.size()) {
      begun_rail_ = record.rail;
      first_part_ = static_cast<std::uint16_t>(next);
      return false;
    }
    wanted_ &= ~(1U << place);
  }
  return true;
}

}  // namespace verbline::VERBLINE_ABI::detail
