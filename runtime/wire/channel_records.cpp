#include "runtime/wire/channel_records.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kMaxShapeBytes = 24 << 10;

ByteVector encode_shape(const Shape& shape) {
  ByteVector bytes = pack(static_cast<std::uint16_t>(shape.size()));
  for (const ShapeNode& node : shape) {
    append(bytes, node.kind, node.count, WireText{node.name, UINT16_MAX},
           static_cast<std::uint16_t>(node.parts.size()));
    for (const std::uint32_t part : node.parts) append(bytes, static_cast<std::uint16_t>(part));
    append(bytes, static_cast<std::uint16_t>(node.labels.size()));
    for (const Label& label : node.labels) append(bytes, label.value, WireText{label.name, UINT16_MAX});
  }
  return bytes;
}

bool is_sound(const ShapeNode& node) {
  using enum ShapeNode::Kind;
  if (node.kind != fields && node.kind != enumeration && !node.labels.empty()) return false;
  switch (node.kind) {
    case fixed:
    case enumeration: return node.parts.empty() && node.count != 0;
    case counted:
    case buffer: return node.parts.empty();
    case optional:
    case vector:
    case array:
    case set: return node.parts.size() == 1;
    case map: return node.parts.size() == 2;
    case fields: return node.count <= node.parts.size() && node.labels.size() == node.parts.size();
    case tuple: return true;
    case variant: return !node.parts.empty();
  }
  return false;
}

Shape parse_shape(ByteReader& in) {
  Shape shape;
  const std::size_t nodes = in.get<std::uint16_t>();
  while (shape.size() < nodes) {
    ShapeNode& node = shape.emplace_back();
    in.read(node.kind, node.count);
    node.name = in.get_text();
    for (std::size_t left = in.get<std::uint16_t>(); left != 0; --left)
      expect(node.parts.emplace_back(in.get<std::uint16_t>()) < nodes && in.ok(),
             "a shape with a part that it lacks");
    for (std::size_t left = in.get<std::uint16_t>(); left != 0 && in.ok(); --left) {
      const auto value = in.get<std::int64_t>();
      node.labels.push_back({std::string(in.get_text()), value});
    }
    expect(in.ok() && is_sound(node), "a bad shape");
  }
  return shape;
}

ByteVector encode_shapes(const std::shared_ptr<const Shapes>& shapes) {
  ByteVector forth = encode_shape(shapes ? shapes->forth : Shape());
  ByteVector back = encode_shape(shapes ? shapes->back : Shape());
  if (std::max(forth.size(), back.size()) > kMaxShapeBytes) forth = back = encode_shape({});
  return pack(Bytes(forth), Bytes(back));
}

std::shared_ptr<const Shapes> parse_shapes(ByteReader& in) {
  Shapes both{parse_shape(in), parse_shape(in)};
  return both.forth.empty() ? nullptr : std::make_shared<const Shapes>(std::move(both));
}

}  // namespace

ByteVector encode_metadata(const Metadata& metadata) {
  std::size_t total = 0;
  for (const auto& [name, value] : metadata) total += name.size() + value.size();
  if (total > kMaxMetadataBytes || metadata.size() > kMaxMetadataPairs) {
    throw errorf(Errc::too_large,
                 "the metadata has {} bytes in {} pairs, and may have {} in {}; put the rest in the message",
                 total, metadata.size(), kMaxMetadataBytes, kMaxMetadataPairs);
  }
  ByteVector bytes;
  for (const auto& [name, value] : metadata)
    append(bytes, WireText{name, UINT16_MAX}, WireText{value, UINT16_MAX});
  return bytes;
}

Metadata parse_metadata(Bytes bytes) {
  Metadata metadata;
  for (ByteReader in(bytes); !in.rest().empty();) {
    const std::string_view name = in.get_text();
    metadata.emplace_back(name, in.get_text());
    expect(in.ok() && metadata.size() <= kMaxMetadataPairs, "bad metadata");
  }
  expect(bytes.size() - 4 * metadata.size() <= kMaxMetadataBytes, "too much metadata");
  return metadata;
}

ByteVector OpenRecord::encode() const {
  return pack(fingerprint, patience, stride, carries, WireText{mailbox, kMaxNameBytes},
              WireText{signature, kMaxSignatureBytes}, Bytes(encode_shapes(shapes)),
              WireText{chars_of(encode_metadata(metadata)), UINT16_MAX});
}

OpenRecord OpenRecord::parse(Bytes payload) {
  ByteReader in(payload);
  OpenRecord open;
  in.read(open.fingerprint, open.patience, open.stride, open.carries);
  open.mailbox = in.get_text();
  open.signature = in.get_text();
  open.shapes = parse_shapes(in);
  open.metadata = parse_metadata(bytes_of(in.get_text()));
  expect(in.ok() && open.carries <= Carries::topic && open.mailbox.size() <= kMaxNameBytes &&
             open.signature.size() <= kMaxSignatureBytes,
         "a bad open record");
  return open;
}

ByteVector AcceptRecord::encode() const {
  return pack(window_bytes, takes_pushes, stride, Bytes(encode_shapes(shapes)));
}

AcceptRecord AcceptRecord::parse(Bytes payload) {
  ByteReader in(payload);
  AcceptRecord accept{in.get<std::uint64_t>(), in.get<std::uint8_t>() != 0, in.get<std::uint32_t>(),
                      parse_shapes(in)};
  expect(in.ok() && accept.window_bytes != 0 && accept.stride <= kMaxEagerBytes, "a bad accept record");
  return accept;
}

ByteVector ClosedRecord::encode() const {
  const WireText words{reason, kMaxReasonBytes + 2 * kMaxSignatureBytes};
  return pack(confirmed, started, static_cast<std::uint8_t>(errc), words);
}

ClosedRecord ClosedRecord::parse(Bytes payload) {
  ByteReader in(payload);
  ClosedRecord closed;
  in.read(closed.confirmed, closed.started);
  const auto errc = static_cast<Errc>(in.get<std::uint8_t>());
  for (const Errc known :
       {Errc::no_such_mailbox, Errc::type_mismatch, Errc::out_of_memory, Errc::peer_closed, Errc::refused,
        Errc::remote_error, Errc::cancelled, Errc::too_large, Errc::too_slow}) {
    if (errc == known) closed.errc = known;
  }
  closed.reason = in.get_text();
  expect(in.ok(), "a bad closed record");
  return closed;
}

ByteVector FinishRecord::encode() const {
  return ClosedRecord{messages, failure ? 1U : 0U, failure.value_or(Errc::mailbox_closed), reason}.encode();
}

FinishRecord FinishRecord::parse(Bytes payload) {
  ClosedRecord same = ClosedRecord::parse(payload);
  return {same.confirmed, same.started != 0 ? std::optional(same.errc) : std::nullopt,
          std::move(same.reason)};
}

}  // namespace verbline::VERBLINE_ABI::detail
