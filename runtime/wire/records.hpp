// The payloads of records. Every parser throws Errc::malformed.
#pragma once
#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <vector>

#include "base/text.hpp"
#include "base/time.hpp"
#include "runtime/wire/frame.hpp"
#include "verbline/detail/encoding/channel_type.hpp"
#include "verbline/detail/encoding/encoding.hpp"
#include "verbline/error.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::uint16_t kMaxNameBytes = 255;
inline constexpr std::uint16_t kMaxSignatureBytes = 512;  // only shown; the fingerprint covers all of it
inline constexpr std::uint16_t kMaxReasonBytes = 1024;
inline constexpr std::size_t kLengthBytes = sizeof(LengthPrefix);
inline constexpr std::size_t kMostPadding = 63;  // after a LengthPrefix
// In an outbox's queue, where a large message has its turn. It never travels.
inline constexpr LengthPrefix kLargeMarker{UINT16_MAX};

// How the messages of one direction of a channel are laid out.
struct MessageFormat {
  std::uint32_t stride = 0;
  std::uint32_t head_bytes = 0;   // before each body, and outside max_message_bytes
  std::uint64_t least_limit = 0;  // so much gets through, however small max_message_bytes is
  bool two_way = false;
  bool lends_buffers = false;  // the sender may take a message's Buffers back: see Loan

  std::uint64_t longest(std::uint64_t max_message_bytes) const {
    return std::clamp(max_message_bytes, least_limit, UINT64_MAX - head_bytes) + head_bytes;
  }
};

struct CreditRecord {
  std::uint64_t limit;            // cumulative channel credit
  std::uint64_t confirmed;        // messages accepted
  std::uint64_t confirmed_bytes;  // and their bytes
};
struct FlushRecord {
  std::uint64_t messages;  // confirm without delay until this many are
};

struct FetchedRecord {
  std::uint32_t large;  // the id in its rendezvous request
};
struct VerdictRecord {
  std::uint32_t large;
  std::uint32_t intact;  // 0: the message is withdrawn, and stands for an empty one
};
struct ClockRecord {
  Duration time;      // the caller's, when it packed this
  Duration asked_at;  // from the clock request that this answers, or zero
};

struct RecallRecord {
  std::uint64_t keep;  // of the credit that is unspent
};
struct YieldRecord {
  std::uint64_t credit;  // spent on nothing
};

template <class Plain>
Plain parse_plain(Bytes payload) {
  expect(payload.size() >= sizeof(Plain), "a record too short for its kind");
  return load<Plain>(payload.data());
}

// Announces a large message. Its first part is the encoded body, and the rest are its attached Buffers.
struct RendezvousRequest {
  static constexpr std::size_t kMaxInlineBody = 4096;

  struct Part {
    std::uint64_t size = 0;
    std::uint64_t address = 0;
    std::uint32_t key = 0;
  };

  std::uint32_t id = 0;     // of its source in the bulk engine
  bool pushed = false;      // all its bytes follow without being pulled
  std::uint32_t epoch = 0;  // of the link that the keys are good for; 0 if there are none
  boost::container::small_vector<Part, 2> parts;
  // The start of the body, which the first part continues: a head, or all of a short one.
  boost::container::small_vector<std::byte, 64> inline_body;

  static constexpr std::size_t encoded_bytes(std::size_t parts, std::size_t inline_bytes) {
    return 13 + 20 * parts + inline_bytes;
  }
  std::uint64_t total() const;
  ByteVector encode() const;
  static RendezvousRequest parse(Bytes);
};

// Both check that `batch` is exactly `count` messages, none longer than `longest`.
void check_lengths(Bytes batch, std::uint32_t count, std::size_t longest, std::size_t most_padding);
inline void check_batch(Bytes batch, std::uint32_t count, std::uint32_t stride, std::size_t longest,
                        std::size_t most_padding) {
  expect(count != 0, "a record without messages");
  if (stride == 0) return check_lengths(batch, count, longest, most_padding);
  expect(batch.size() == std::size_t{count} * stride && stride <= longest, "messages of the wrong size");
}

// Records that wait for a frame, in order.
class RecordQueue {
 public:
  void push(Kind, std::uint32_t id, Bytes payload = {});
  bool empty() const { return bytes_.empty(); }
  std::size_t bytes() const { return bytes_.size() - taken_; }
  Record front() const;
  void pop();

 private:
  ByteVector bytes_;
  std::size_t taken_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
