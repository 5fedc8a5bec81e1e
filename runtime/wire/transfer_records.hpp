// The payloads of the records for keys, rails and paged transfers. Every parser throws Errc::malformed.
#pragma once
#include "runtime/wire/records.hpp"
#include "verbline/transfer.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr unsigned kMaxRails = 8;
// What one side may have begun and not yet seen ended, and what a destination may have asked for.
inline constexpr std::size_t kMaxOpenTransfers = 256;
inline constexpr std::size_t kMaxExtents = 1 << 20;  // of one transfer, and of all open writes together
inline constexpr std::size_t kMaxPulls = 2048;       // unanswered, for each reader

// A number that rises within an epoch, above the rail's place. The link that carries the frames is rail 0.
using RailId = std::uint32_t;
using RailPlaces = std::uint32_t;  // a bit for each
constexpr unsigned place_of(RailId rail) { return rail % kMaxRails; }

struct KeyRequest {
  std::uint32_t epoch;
  RailPlaces places;
};

struct KeysRecord {
  static constexpr std::uint8_t kRefused = 1;
  static constexpr std::uint8_t kNeverCopied = 2;
  static constexpr std::uint8_t kOnOtherDevices = 4;  // with kRefused: another rail may reach it
  static constexpr std::size_t kHeadBytes = 11;
  static constexpr std::size_t kBytesPerPart = 12;

  struct Part {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
  };

  std::uint32_t epoch = 0;
  RailId rail = 0;
  std::uint16_t first_part = 0;
  std::uint8_t flags = 0;
  boost::container::small_vector<Part, 2> parts{};

  ByteVector encode() const;
  static KeysRecord parse(Bytes);
};

struct RailLostRecord {
  std::uint32_t epoch;
  RailId rail;
  std::uint32_t blackholed;  // 1 if READs were posted on it, and none landed
};

// A `sealed_read` record is a RailId, and then any number of these.
struct SealedRead {
  static constexpr unsigned kOffsetBits = 48;
  static constexpr std::size_t kMostOwed = 128;  // on one rail

  std::uint64_t address;  // the number of a part, above an offset in it
  std::uint32_t source;   // its id
  std::uint32_t size;
};

enum class Direction : std::uint8_t { read, write };

struct TransferRecord {
  ShareName share;
  std::uint64_t reach = 0;    // the end of the furthest extent in the share
  std::uint32_t extents = 0;  // that follow, for a write
  Direction direction{};
  bool is_grant = false;

  ByteVector encode() const { return pack(share, reach, extents, direction, is_grant); }
  static TransferRecord parse(Bytes);
};

// A `pull` record is any number of these.
struct Pull {
  std::uint64_t offset;
  std::uint32_t size;
  std::uint32_t part;
};

struct TransferEnd {
  static constexpr std::uint16_t kLongestReason = 480;
  std::optional<Error> failure;

  ByteVector encode() const;
  static TransferEnd parse(Bytes);
};

}  // namespace verbline::VERBLINE_ABI::detail
