// The layout of frames. docs/wire-protocol.md is its specification.
#pragma once

#include "base/bytes.hpp"

namespace verbline::VERBLINE_ABI::detail {

struct FrameHeader {
  static constexpr std::uint16_t kReplyWanted = 1;
  static constexpr std::uint16_t kMoreWanted = 2;  // data waits for link credit
  static constexpr std::uint16_t kGiveBack = 4;    // spend your credit above the reserve
  static constexpr std::uint16_t kGreeting = 8;    // a link's first frame, with a Greeting and no records
  static constexpr std::uint16_t kDone = 16;       // both goodbyes have arrived
  static constexpr std::uint16_t kAbort = 32;      // the sender's endpoint has failed
  static constexpr std::uint16_t kPiece = 64;      // of a replayed frame that this link cannot carry whole
  static constexpr std::uint16_t kLastPiece = 128;
  static constexpr std::uint16_t kReplaying = 256;  // on a greeting: frames follow that the peer lacks
  static constexpr std::uint16_t kRenewing = 512;   // this link is to make way for a better one
  static constexpr std::uint16_t kKeyGone = 1024;   // with kAbort
  static constexpr std::uint16_t kKnownFlags = 2047;

  std::uint16_t flags = 0;
  std::uint16_t credit = 0;  // these three are the low bits of cumulative counters
  std::uint32_t sequence = 0;
  std::uint32_t ack = 0;
};

enum class Kind : std::uint8_t {
  // From the sender of one direction of a channel.
  messages = 1,
  fragment,
  rendezvous,
  flush,
  yield,
  clock,
  verdict,
  finish,
  // From its receiver.
  credit,
  recall,
  clock_request,
  fetched,
  closed,
  // About the channel as a whole.
  open,
  accept,
  cancel,
  end,
  // Between the reader and the source of a large message or a paged transfer.
  key_request,
  keys,
  pull,
  pulled,
  // Between the two sides of a paged transfer.
  transfer,
  extents,
  transfer_end,
  // About the session.
  rails_wanted,
  rail_lost,
  part,  // holds the start of the next open or accept record, if that is long
  goodbye,
  draining,  // its sender asks for no new calls or streams, and for a close once the others are over
  gap,       // from a topic, about one of its channels
  // The READs of an encrypted session, whose id is an epoch.
  sealed_read,
  sealed_bytes,
};

struct RecordHeader {
  static constexpr std::uint8_t kOutOfCredit = 1;  // its sender can send no more for now

  Kind kind{};
  std::uint8_t flags = 0;
  std::uint16_t count = 0;  // of messages; for a fragment or rendezvous, the bytes of the whole
  // Of a channel or transfer: twice its number, plus one from the side that did not begin it.
  std::uint32_t id = 0;
  std::uint32_t size = 0;  // of the payload
};
static_assert(sizeof(FrameHeader) == 12 && sizeof(RecordHeader) == 12);

// Of a frame with one record.
inline constexpr std::size_t kLoneFrameHeaderBytes = sizeof(FrameHeader) + sizeof(RecordHeader);

// Headers are stored and loaded as words: a struct that is copied whole and used by field stalls the
// processor's store forwarding.
inline void store_header(std::byte* to, const FrameHeader& header) {
  store(to, header.flags | std::uint64_t{header.credit} << 16 | std::uint64_t{header.sequence} << 32);
  store(to + sizeof(std::uint64_t), header.ack);
}
inline void store_header(std::byte* to, const RecordHeader& header) {
  store(to, static_cast<std::uint64_t>(header.kind) | std::uint64_t{header.count} << 16 |
                std::uint64_t{header.id} << 32);
  store(to + sizeof(std::uint64_t), header.size);
}

// Each side knows a channel or a transfer by the id that its own records carry.
constexpr std::uint32_t our_id(const RecordHeader& theirs) { return theirs.id ^ 1; }
constexpr bool was_begun_here(std::uint32_t id) { return id % 2 == 0; }

// Counters start just below their wrap on the wire, so that every session crosses it.
inline constexpr std::uint64_t kSequenceOrigin = (std::uint64_t{1} << 32) - 16;
inline constexpr std::uint64_t kCreditOrigin = (1 << 16) - 16;

// The first value from `known` on whose low bits are `truncated`.
template <class Truncated>
constexpr std::uint64_t widen(Truncated truncated, std::uint64_t known) {
  return known + static_cast<Truncated>(truncated - known);
}

// Throws Errc::malformed, which fails the peer's endpoint and nothing else.
[[noreturn]] void malformed(std::string_view what);

inline void expect(bool holds, const char* otherwise) {
  if (!holds) [[unlikely]]
    malformed(otherwise);
}

inline FrameHeader take_frame_header(Bytes& frame) {
  expect(frame.size() >= sizeof(FrameHeader), "a frame shorter than its header");
  const auto word = load<std::uint64_t>(frame.data());
  const FrameHeader header{static_cast<std::uint16_t>(word), static_cast<std::uint16_t>(word >> 16),
                           static_cast<std::uint32_t>(word >> 32),
                           load<std::uint32_t>(frame.data() + sizeof word)};
  expect((header.flags & ~FrameHeader::kKnownFlags) == 0, "unknown frame flags");
  frame = frame.subspan(sizeof header);
  return header;
}

struct Record {
  RecordHeader header;
  Bytes payload;
};

// The payload of a frame's last record may lie apart from the rest, as its `tail`.
[[gnu::always_inline]] inline Record take_record(Bytes& records, Bytes tail = {}) {
  expect(records.size() >= sizeof(RecordHeader), "a record shorter than its header");
  const auto word = load<std::uint64_t>(records.data());
  const auto size = load<std::uint32_t>(records.data() + sizeof word);
  records = records.subspan(sizeof(RecordHeader));
  Bytes payload = tail;
  if (size <= records.size()) {
    payload = records.first(size);
    records = records.subspan(size);
  } else {
    expect(records.empty() && size == tail.size(), "a record longer than its frame");
  }
  return {{static_cast<Kind>(word), static_cast<std::uint8_t>(word >> 8),
           static_cast<std::uint16_t>(word >> 16), static_cast<std::uint32_t>(word >> 32), size},
          payload};
}

}  // namespace verbline::VERBLINE_ABI::detail
