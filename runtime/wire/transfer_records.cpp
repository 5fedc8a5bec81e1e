#include "runtime/wire/transfer_records.hpp"

#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {

ByteVector KeysRecord::encode() const {
  ByteVector bytes = pack(epoch, rail, first_part, flags);
  for (const Part& part : parts) append(bytes, part.address, part.key);
  return bytes;
}

KeysRecord KeysRecord::parse(Bytes payload) {
  ByteReader in(payload);
  KeysRecord record;
  in.read(record.epoch, record.rail, record.first_part, record.flags);
  expect(in.ok() && in.rest().size() % kBytesPerPart == 0, "a bad keys record");
  while (!in.rest().empty()) record.parts.push_back({in.get<std::uint64_t>(), in.get<std::uint32_t>()});
  return record;
}

TransferRecord TransferRecord::parse(Bytes payload) {
  ByteReader in(payload);
  TransferRecord record;
  in.read(record.share, record.reach, record.extents, record.direction);
  record.is_grant = in.get<std::uint8_t>() != 0;
  expect(in.ok() && record.direction <= Direction::write &&
             record.extents <= (record.direction == Direction::write ? kMaxExtents : 0),
         "a bad transfer record");
  return record;
}

ByteVector TransferEnd::encode() const {
  if (!failure) return pack(std::uint8_t{0}, WireText{});
  return pack(static_cast<std::uint8_t>(failure->errc()), WireText{failure->what(), kLongestReason});
}

TransferEnd TransferEnd::parse(Bytes payload) {
  ByteReader in(payload);
  const auto said = static_cast<Errc>(in.get<std::uint8_t>());
  const std::string_view reason = in.get_text();
  expect(in.ok() && reason.size() <= kLongestReason, "a bad end of a transfer");
  if (said == Errc{}) return {};
  Errc errc = said == Errc::closed ? Errc::peer_closed : Errc::remote_error;
  for (const Errc known : {Errc::bad_config, Errc::no_device, Errc::out_of_memory, Errc::unreachable,
                           Errc::refused, Errc::revoked, Errc::unsupported}) {
    if (said == known) errc = known;
  }
  return {Error(errc, printable(reason))};
}

}  // namespace verbline::VERBLINE_ABI::detail
