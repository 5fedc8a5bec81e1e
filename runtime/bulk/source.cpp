#include "runtime/bulk/source.hpp"

namespace verbline::VERBLINE_ABI::detail {

Context::Pinned::Status find_keys(Context& context, const Rail& rail, const Buffer& buffer,
                                  std::uint32_t source, std::size_t part, ExactPins& exact,
                                  RemoteWaker& waker, KeysRecord::Part& found) {
  using Status = Context::Pinned::Status;
  if (buffer.size() == 0) return Status::ready;
  if (rail.sealed) {
    found = {std::uint64_t{part} << SealedRead::kOffsetBits, source};
    return Storage::cpu_access(buffer) ? Status::ready : Status::impossible;
  }
  if (rail.domain) {
    const Context::Pinned pinned =
        rail.expose(context, buffer, Access::read_source, exact, [&] { return waker.waker(); });
    found = {reinterpret_cast<std::uintptr_t>(buffer.data()), pinned.keys.remote};
    return pinned.status;
  }
  const std::shared_ptr<MemoryRange> range = Storage::range_of(buffer);
  if (!range || !range->file()) return Status::impossible;
  found = {static_cast<std::uint64_t>(buffer.data() - range->memory().data()),
           rail.link->lend(range->file())};
  return found.key != 0 ? Status::ready : Status::impossible;
}

void Source::on_bulk_record(const Record& record) {
  expect(record.header.kind == Kind::pull || record.header.kind == Kind::key_request,
         "a record for the other end of a transfer");
  if (halted_) return;
  note_progress();
  if (record.header.kind == Kind::pull) return on_pull(record.payload);
  const auto request = parse_plain<KeyRequest>(record.payload);
  if (request.epoch != links_.epoch()) return;
  peer_has_keys = true;
  keys_wanted_ |= request.places & ((1U << kMaxRails) - 1);
  first_part_ = 0;
  talk();
}

Bytes Source::bytes_for(const SealedRead& read) {
  if (halted_ || held_) return {};
  const std::uint64_t part = read.address >> SealedRead::kOffsetBits;
  const std::uint64_t offset = read.address - (part << SealedRead::kOffsetBits);
  expect(part < parts.size() && lies_within(offset, read.size, parts[part].size()) &&
             Storage::cpu_access(parts[part]),
         "a sealed read outside the memory that it was offered");
  note_progress();
  return {parts[part].data() + offset, read.size};
}

// A rail whose pin is pending stays wanted, and its waker asks for another turn.
Source::Left Source::pack(FrameBuilder& frame) {
  using Status = Context::Pinned::Status;
  for (unsigned place = 0; place < kMaxRails && !held_; ++place) {
    if ((keys_wanted_ >> place & 1) == 0) continue;
    const Rail* rail = links_.reads.rail_at(place);
    KeysRecord record{links_.epoch(), rail != nullptr ? rail->id : 0};
    if (record.rail == begun_rail_) record.first_part = first_part_;
    if (!frame.fits(KeysRecord::kHeadBytes + KeysRecord::kBytesPerPart)) return Left::more;
    const std::size_t most = (frame.room() - KeysRecord::kHeadBytes) / KeysRecord::kBytesPerPart;
    Status status = rail != nullptr ? Status::ready : Status::impossible;
    std::size_t next = record.first_part;
    for (; status == Status::ready && next < parts.size() && record.parts.size() < most; ++next)
      status = find_keys_of(next, *rail, pinned_, record.parts.emplace_back());
    if (status == Status::pending) continue;
    if (status == Status::impossible) {
      record.parts.clear();
      record.flags = KeysRecord::kRefused;
      if (rail != nullptr && rail->is_ruled_out_by(parts)) record.flags |= KeysRecord::kOnOtherDevices;
    }
    if (any_of(parts, &Storage::never_copied)) record.flags |= KeysRecord::kNeverCopied;
    if (rail != nullptr || place == 0) frame.add(Kind::keys, id, 0, record.encode());
    if (status == Status::ready && next < parts.size()) {
      begun_rail_ = record.rail;
      first_part_ = static_cast<std::uint16_t>(next);
      return Left::more;
    }
    keys_wanted_ &= ~(1U << place);
  }
  return Left::nothing;
}

void Source::on_pull(Bytes payload) {
  if (!may_be_pulled()) return;
  pulls_.erase(pulls_.begin(), pulls_.begin() + static_cast<std::ptrdiff_t>(std::exchange(next_pull_, 0)));
  expect(payload.size() % sizeof(Pull) == 0 && pulls_.size() + payload.size() / sizeof(Pull) <= kMaxPulls,
         "a bad pull record, or too many pulls at once");
  for (; !payload.empty(); payload = payload.subspan(sizeof(Pull))) {
    const auto pull = load<Pull>(payload.data());
    expect(pull.size != 0 && pull.part < parts.size() &&
               lies_within(pull.offset, pull.size, parts[pull.part].size()),
           "a pull outside the memory that it was offered");
    pulls_.push_back(pull);
    bytes_pulled_ += pull.size;
  }
  if (!held_) queue_.add(*this);
}

void Source::hold(bool held) {
  if (!std::exchange(held_, held) || held) return;
  if (keys_wanted_ != 0) talk();
  if (has_pulls()) queue_.add(*this);
}

// What is pushed fits in a window, so each part is one pull.
void Source::push() {
  if (halted_) return;
  for (std::uint32_t part = 0; part < parts.size(); ++part)
    if (parts[part].size() != 0) pulls_.push_back({0, static_cast<std::uint32_t>(parts[part].size()), part});
  queue_.add(*this);
}

std::size_t Source::pack_pulled(FrameBuilder& frame) {
  std::size_t packed = 0;
  while (has_pulls()) {
    Pull& pull = pulls_[next_pull_];
    const Buffer& part = parts[pull.part];
    const std::size_t bytes = add_pulled(frame, {part.data() + pull.offset, pull.size}, part);
    if (bytes == 0 || halted_) break;
    packed += bytes;
    pull.offset += bytes;
    pull.size -= static_cast<std::uint32_t>(bytes);
    if (pull.size == 0) ++next_pull_;
  }
  if (packed != 0) note_progress();
  return packed;
}

void Source::halt() noexcept {
  halted_ = true;
  keys_wanted_ = 0;
  pulls_.clear();
  next_pull_ = 0;
}

// Pulls outlive a link, as all records do.
void Source::forget_link() noexcept {
  keys_wanted_ = 0;
  peer_has_keys = false;
}

void SourceQueue::add(Source& source) {
  const unsigned size_class = by_size_ ? size_class_of(source.bytes_pulled_) : 0;
  if (std::exchange(source.size_class, size_class) != size_class) source.ListHook<Source>::unlink();
  if (!source.ListHook<Source>::is_linked()) sources_.push_back(source);
  scheduler_.add_and_transmit(*this);
}

SourceQueue::Left SourceQueue::pack(FrameBuilder& frame) {
  while (Source* source = sources_.next([](const Source& /*any*/) { return true; })) {
    if (!scheduler_.takes_pulled_bytes()) return Left::held;
    const std::size_t bytes = source->pack_pulled(frame);
    sources_.handle_moved(*source, bytes, source->has_pulls());
    if (source->has_pulls()) return Left::more;
  }
  return Left::nothing;
}

}  // namespace verbline::VERBLINE_ABI::detail
