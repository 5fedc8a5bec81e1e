// The payloads of the records that open and end a channel. Every parser throws Errc::malformed.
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

// An open or accept record can be longer than a frame, so it travels in parts.
inline constexpr std::size_t kPartBytes = 2 << 10;
inline constexpr std::size_t kMaxBytesInParts = 64 << 10;

// Shapes that do not fit in a record are left out, so that only the same type matches.
struct OpenRecord {
  std::uint64_t fingerprint = 0;
  Duration patience{};  // how long to wait for the mailbox to appear
  std::uint32_t stride = 0;
  Carries carries{};
  std::string mailbox;
  std::string signature;
  std::shared_ptr<const Shapes> shapes{};
  Metadata metadata{};

  ByteVector encode() const;
  static OpenRecord parse(Bytes);
};

struct AcceptRecord {
  std::uint64_t window_bytes = 0;
  bool takes_pushes = false;
  // These two describe the acceptor's type, and only if it differs from the opener's.
  std::uint32_t stride = 0;
  std::shared_ptr<const Shapes> shapes{};

  ByteVector encode() const;
  static AcceptRecord parse(Bytes);
};

// A receiver says this when it takes no more messages.
struct ClosedRecord {
  std::uint64_t confirmed = 0;
  std::uint64_t started = 0;  // requests that reached the handler
  Errc errc = Errc::mailbox_closed;
  std::string reason;

  ByteVector encode() const;
  static ClosedRecord parse(Bytes);
};

struct CancelRecord {
  std::uint64_t call;
  std::uint64_t position;  // of its request in the channel
};

struct GapRecord {
  std::uint64_t position;  // in the channel, of the message that follows the gap
  std::uint64_t missed;    // messages of the topic
};

// A sender says this once it knows how many messages it sends in all.
struct FinishRecord {
  std::uint64_t messages = 0;
  std::optional<Errc> failure{};
  std::string reason{};

  ByteVector encode() const;
  static FinishRecord parse(Bytes);
};

}  // namespace verbline::VERBLINE_ABI::detail
