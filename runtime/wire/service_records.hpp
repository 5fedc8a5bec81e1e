// The payloads of the records for streams, cancels, metadata and shapes. Every parser throws Errc::malformed.
#pragma once
#include "runtime/wire/records.hpp"
#include "verbline/config.hpp"
#include "verbline/detail/encoding/channel_type.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::size_t kMaxMetadataBytes = 8 << 10;
inline constexpr std::size_t kMaxMetadataPairs = 1024;
inline constexpr std::size_t kMaxEncodedMetadata = kMaxMetadataBytes + 4 * kMaxMetadataPairs;

ByteVector encode_metadata(const Metadata&);  // throws too_large
Metadata parse_metadata(Bytes);

// What does not fit in an open or accept record. It goes ahead of that, in pieces.
struct Extension {
  static constexpr std::size_t kPieceBytes = 2 << 10;
  static constexpr std::size_t kMaxBytes = 64 << 10;

  std::uint32_t stride = 0;  // of the acceptor's messages on a Stream
  std::shared_ptr<const Shapes> shapes{};
  Metadata metadata{};

  bool empty() const { return stride == 0 && !shapes && metadata.empty(); }
  ByteVector encode() const;  // leaves out shapes that do not fit, so that only the same type matches
  static Extension parse(Bytes);
};

struct CancelRecord {
  std::uint64_t call;
  std::uint64_t position;  // of its request in the stream
};

// The end of one direction of a Stream.
struct FinishRecord {
  std::uint64_t messages = 0;  // before it
  std::optional<Errc> failure{};
  std::string reason{};

  ByteVector encode() const;
  static FinishRecord parse(Bytes);
};

// In the stream field of every record of a Stream.
inline constexpr std::uint32_t kStreamBit = 1U << 31;

}  // namespace verbline::VERBLINE_ABI::detail
