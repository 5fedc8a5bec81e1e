#include "runtime/wire/records.hpp"

#include "verbline/detail/encoding/coder.hpp"

namespace verbline::VERBLINE_ABI::detail {

void malformed(std::string_view what) { throw Error(Errc::malformed, std::string(what)); }

std::uint64_t RendezvousRequest::total() const {
  std::uint64_t bytes = inline_body.size();
  for (const Part& part : parts) bytes += part.size;
  return bytes;
}

ByteVector RendezvousRequest::encode() const {
  ByteVector bytes;
  bytes.reserve(encoded_bytes(parts.size(), inline_body.size()));
  append(bytes, id, pushed, epoch, static_cast<std::uint16_t>(parts.size()));
  for (const Part& part : parts) append(bytes, part.size, part.address, part.key);
  append(bytes, WireText{chars_of({inline_body.data(), inline_body.size()}), kMaxInlineBody});
  return bytes;
}

RendezvousRequest RendezvousRequest::parse(Bytes payload) {
  constexpr std::uint64_t kMaxPartBytes = std::uint64_t{1} << 48;  // so that the total cannot overflow
  ByteReader in(payload);
  RendezvousRequest request;
  request.id = in.get<std::uint32_t>();
  request.pushed = in.get<std::uint8_t>() != 0;
  request.epoch = in.get<std::uint32_t>();
  const std::size_t count = in.get<std::uint16_t>();
  expect(count >= 1 && count <= 1 + kMaxAttachments, "a rendezvous request with no or too many parts");
  request.parts.reserve(count);
  for (std::size_t index = 0; index < count; ++index) {
    const Part part{in.get<std::uint64_t>(), in.get<std::uint64_t>(), in.get<std::uint32_t>()};
    expect(part.size <= kMaxPartBytes && (index == 0 || part.size > kMaxEagerBytes),
           "a rendezvous request with a bad part");
    request.parts.push_back(part);
  }
  const Bytes body = bytes_of(in.get_text());
  expect(in.ok() && body.size() <= kMaxInlineBody, "a bad rendezvous request");
  request.inline_body.assign(body.begin(), body.end());
  expect(request.total() > kMaxEagerBytes, "a rendezvous request for a small message");
  return request;
}

void check_lengths(Bytes batch, std::uint32_t count, std::size_t longest, std::size_t most_padding) {
  for (; count != 0; --count) {
    expect(batch.size() >= kLengthBytes, "fewer messages than their record says");
    const auto prefix = load<LengthPrefix>(batch.data());
    // If the padding exceeds `following`, length() wraps round and is refused as too long.
    expect(prefix.following <= batch.size() - kLengthBytes && prefix.length() <= longest &&
               prefix.padding <= most_padding,
           "a message longer than its record or the limit");
    batch = batch.subspan(kLengthBytes + prefix.following);
  }
  expect(batch.empty(), "more messages than their record says");
}

void RecordQueue::push(Kind kind, std::uint32_t id, Bytes payload) {
  append(bytes_, RecordHeader{kind, 0, 0, id, static_cast<std::uint32_t>(payload.size())}, payload);
}

Record RecordQueue::front() const {
  Bytes rest = Bytes(bytes_).subspan(taken_);
  return take_record(rest);
}

void RecordQueue::pop() {
  taken_ += sizeof(RecordHeader) + front().payload.size();
  if (taken_ < bytes()) return;
  bytes_.erase(bytes_.begin(), bytes_.begin() + static_cast<std::ptrdiff_t>(taken_));
  taken_ = 0;
}

void throw_size_changed() {
  throw Error(Errc::malformed,
              "cannot send: Codec::size gave two different sizes for one value; it must not change while the "
              "value is being sent");
}

}  // namespace verbline::VERBLINE_ABI::detail
