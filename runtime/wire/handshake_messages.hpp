// What two ends tell each other before records flow, and the MACs that prove a shared secret.
#pragma once
#include <array>
#include <boost/container/static_vector.hpp>
#include <optional>
#include <string>

#include "runtime/wire/frame.hpp"
#include "verbline/config.hpp"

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

// Says what a link is dialled for. The answer repeats it, and both MACs cover it.
enum class Purpose : std::uint8_t { new_endpoint = 1, resume, extra_rail, path_probe, knock };

// Each parse() gives nothing for bytes that are not ours, and ignores trailing padding.
struct Hello {
  std::uint8_t version = kWireVersion;  // if it is another, parse() reads nothing else
  Purpose purpose = Purpose::new_endpoint;
  bool has_secret = false;
  bool remote_read = false;
  bool has_certificate = false;
  Encryption encryption = Encryption::off;  // the least that this side accepts
  Token id{};
  std::uint32_t epoch = 0;
  FrameSizes sizes;
  std::uint64_t last_received = kSequenceOrigin;  // travels only for a new or resumed endpoint
  std::uint32_t rail = 0;                         // travels only for an extra rail
  Token pass{};  // from a knock; it travels in the place of the MAC, if there is no secret

  ByteVector encode(std::string_view secret) const;
  static std::optional<Hello> parse(Bytes);
  static bool authentic(Bytes hello, std::string_view secret);
};

// A listener answers to the first id that it gave out, and to the last eight.
using ListenerIds = boost::container::static_vector<std::uint64_t, 9>;

// What an answer says about the listener that took the hello.
struct ListenerFacts {
  std::uint8_t offers = 0;      // has a bit for each Scheme that the listener serves
  std::uint16_t rdma_port = 0;  // says where it serves RDMA, if iWARP cannot have the usual port
  ListenerIds ids{};
};

// The members that a Hello also has mean the same here.
struct Answer {
  std::uint8_t version = kWireVersion;
  Purpose purpose = Purpose::new_endpoint;
  bool remote_read = false;
  Encryption encryption = Encryption::off;
  Token id{};
  std::uint32_t epoch = 0;
  FrameSizes sizes;
  std::uint64_t last_received = kSequenceOrigin;
  std::uint32_t rail = 0;
  std::uint64_t instance = 0;
  Token nonce{};
  ListenerFacts listener{};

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
    path_works,   // answers a path probe, which never makes a link
    knock_first,  // it takes a new peer over RDMA only with a pass
    knock_heard,
  };

  Reason reason{};
  std::uint64_t instance = 0;
  std::string detail{};    // cut to fit the private data
  std::uint64_t host = 0;  // Platform::host_id(); travels only with unknown_endpoint
  Token pass{};            // these two travel only with knock_heard
  std::uint16_t rdma_port = 0;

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
  std::uint64_t host = 0;  // Platform::host_id()
  std::uint64_t path = 0;  // Link::path_digest()

  ByteVector encode() const;
  static std::optional<Greeting> parse(Bytes);
};
inline constexpr std::size_t kMaxGreetingFrameBytes = 384;

// What a greeting must hold to answer the nonce of its link.
Token greeting_proof(const Token& nonce, bool from_dialler, std::string_view secret);
// Shows that an endpoint's dialler has reached the TCP port in that period.
Token pass_for(const Token& id, std::int64_t period, const Token& secret);
bool same_token(const Token&, const Token&);  // in constant time

}  // namespace verbline::VERBLINE_ABI::detail
