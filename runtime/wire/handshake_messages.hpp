// What two ends tell each other before records flow, and the MACs that prove a shared secret.
#pragma once
#include <array>
#include <boost/container/static_vector.hpp>
#include <optional>
#include <string>

#include "runtime/wire/frame.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Peers of different versions refuse each other.
inline constexpr std::uint8_t kWireVersion = 2;

using Token = std::array<std::byte, 16>;  // an endpoint id, a nonce or a MAC

struct FrameSizes {
  std::uint32_t frame_bytes = 0;
  std::uint32_t wire_bytes = 0;  // with a tail

  bool usable() const { return frame_bytes >= 4096 && wire_bytes >= frame_bytes; }
  FrameSizes shared_with(const FrameSizes& other) const {
    return {std::min(frame_bytes, other.frame_bytes), std::min(wire_bytes, other.wire_bytes)};
  }
  bool operator==(const FrameSizes&) const = default;
};

// Each parse gives nothing for bytes that are not ours; trailing padding is ignored.
struct Hello {
  std::uint8_t version = kWireVersion;  // if it is another, parse() reads nothing else
  Token id{};
  std::uint32_t epoch = 0;
  bool resume = false;
  bool has_secret = false;
  FrameSizes sizes;
  std::uint64_t last_received = kSequenceOrigin;  // or a rail's id
  bool for_rail = false;

  bool remote_read = false;
  ByteVector encode(std::string_view secret) const;
  static std::optional<Hello> parse(Bytes);
  static bool authentic(Bytes hello, std::string_view secret);  // of one that parses
};

using ListDigests = boost::container::static_vector<std::uint64_t, 8>;

// What an answer says about the listener that took the hello.
struct ListenerFacts {
  std::uint8_t offers = 0;
  std::uint64_t list_digest = 0;  // 0 unless its first address was a marked list
  ListDigests later_digests{};    // of the lists that it has given out since
  std::uint16_t tcp_port = 0;     // where it serves TCP, if iWARP has taken the port
};

struct Answer {
  std::uint8_t version = kWireVersion;  // likewise
  std::uint8_t offers = 0;              // a bit for each Scheme that the listener has
  bool remote_read = false;
  bool for_rail = false;
  Token id{};
  std::uint32_t epoch = 0;
  FrameSizes sizes;
  std::uint64_t last_received = kSequenceOrigin;
  std::uint64_t instance = 0;
  Token nonce{};
  std::uint64_t list_digest = 0;
  std::uint16_t tcp_port = 0;
  ListDigests later_digests{};

  bool is_from_list(std::uint64_t digest) const;

  ByteVector encode(std::string_view secret) const;
  static std::optional<Answer> parse(Bytes);
  static bool authentic(Bytes answer, std::string_view secret);
};

struct Rejection {
  enum class Reason : std::uint8_t {
    version = 1,
    secret,
    not_allowed,
    unknown_endpoint,
    stale_epoch,
    not_listening,
    no_room,
  };

  Reason reason{};
  std::uint64_t instance = 0;
  std::string detail{};  // cut to fit the private data

  ByteVector encode() const;
  static std::optional<Rejection> parse(Bytes);
};

// The payload of each side's first frame on a link.
struct Greeting {
  Token proof{};
  std::uint64_t instance = 0;
  std::uint64_t max_message_bytes = 0;
  std::uint32_t max_channels = 0;
  std::uint32_t max_streams = 0;
  std::string name;

  ByteVector encode() const;
  static std::optional<Greeting> parse(Bytes);
};
inline constexpr std::size_t kMaxGreetingFrameBytes = 320;

// What a greeting must hold to answer the nonce of its link.
Token greeting_proof(const Token& nonce, bool from_dialler, std::string_view secret);
bool same_token(const Token&, const Token&);  // in constant time

}  // namespace verbline::VERBLINE_ABI::detail
