// The payloads of records. Every parser throws Errc::malformed, and ignores bytes that a later version
// appended.
#pragma once
#include <algorithm>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "runtime/wire/frame.hpp"
#include "verbline/error.hpp"

namespace verbline::detail {

inline constexpr std::uint16_t kMaxNameBytes = 255;
inline constexpr std::uint16_t kMaxSignatureBytes = 512;  // only shown; the fingerprint covers all of it
inline constexpr std::uint16_t kMaxReasonBytes = 1024;
inline constexpr std::size_t kLengthBytes =
    sizeof(std::uint32_t);  // before each message of a stream with no stride
inline constexpr std::size_t kReplyHeadBytes = 8;

// With its head, by the receiver's limit. A failed call's reason must get through however small that is.
constexpr std::uint64_t longest_message(std::uint64_t max_message_bytes, std::uint32_t head_bytes) {
  const std::uint64_t least = head_bytes == kReplyHeadBytes ? kMaxReasonBytes : 0;
  return std::clamp(max_message_bytes, least, UINT64_MAX - head_bytes) + head_bytes;
}

struct CreditRecord {
  std::uint64_t limit;            // cumulative channel credit
  std::uint64_t confirmed;        // messages accepted
  std::uint64_t confirmed_bytes;  // and their bytes
};
struct FlushRecord {
  std::uint64_t messages;  // confirm without delay until this many are
};
struct ChunkRequest {
  std::uint64_t transfer;
  std::uint64_t offset;
};
struct RecallRecord {
  std::uint64_t keep;  // of the credit that is unspent
};
struct YieldRecord {
  std::uint64_t credit;  // spent on nothing
};
struct AcceptRecord {
  std::uint64_t window_bytes;
};

template <class Plain>
Plain parse_plain(Bytes payload) {
  expect(payload.size() >= sizeof(Plain), "a record too short for its kind");
  return load<Plain>(payload.data());
}

struct OpenRecord {
  std::uint64_t fingerprint = 0;
  Duration patience{};  // how long to wait for the mailbox to appear
  std::uint32_t stride = 0;
  bool calls = false;
  std::string mailbox;
  std::string signature;

  ByteVector encode() const;
  static OpenRecord parse(Bytes);
};
std::uint64_t fingerprint_of(std::string_view signature);

struct ClosedRecord {
  std::uint64_t confirmed = 0;
  std::uint64_t started = 0;  // requests that reached the handler
  Errc errc = Errc::mailbox_closed;
  std::string reason;

  ByteVector encode() const;
  static ClosedRecord parse(Bytes);
};

// Announces a large message. Its first part is the encoded body, and the rest are its attached Buffers.
struct RendezvousRequest {
  static constexpr std::size_t kMaxInlineBody = 4096;

  struct Part {
    std::uint64_t size = 0;
    std::uint64_t address = 0;
    std::uint32_t key = 0;
  };

  std::uint32_t epoch = 0;  // of the link that the keys are good for; 0 if there are none
  std::vector<Part> parts;
  ByteVector inline_body;  // a body that travels here leaves the first part empty

  std::uint64_t total() const;
  ByteVector encode() const;
  static RendezvousRequest parse(Bytes);
};

// Both check that `run` is exactly `count` messages, none longer than `longest`.
void check_lengths(Bytes run, std::uint32_t count, std::size_t longest);
inline void check_batch(Bytes run, std::uint32_t count, std::uint32_t stride, std::size_t longest) {
  expect(count != 0, "a record without messages");
  if (stride == 0) return check_lengths(run, count, longest);
  expect(run.size() == std::size_t{count} * stride && stride <= longest, "messages of the wrong size");
}

// Records that wait for a frame, in order.
class RecordQueue {
 public:
  void push(Kind, std::uint32_t stream, Bytes payload = {});
  template <class Plain>
  void push_plain(Kind kind, std::uint32_t stream, const Plain& payload) {
    push(kind, stream, std::as_bytes(std::span(&payload, 1)));
  }
  bool empty() const { return bytes_.empty(); }
  std::size_t bytes() const { return bytes_.size() - taken_; }
  Record front() const;
  void pop();

 private:
  ByteVector bytes_;
  std::size_t taken_ = 0;
};

}  // namespace verbline::detail
