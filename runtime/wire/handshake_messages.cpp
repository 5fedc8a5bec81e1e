#include "runtime/wire/handshake_messages.hpp"

#include <openssl/crypto.h>

#include "runtime/wire/hmac.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// "VBL" and a letter for the kind, which also keeps one kind's MAC from passing for another's.
constexpr std::string_view kHelloMagic = "VBLh";
constexpr std::string_view kAnswerMagic = "VBLa";
constexpr std::string_view kRejectionMagic = "VBLr";

constexpr std::uint16_t kMaxDetailBytes = 133;
constexpr std::uint8_t kHasSecret = 1;
constexpr std::uint8_t kRemoteRead = 2;
constexpr std::uint8_t kSealFrames = 4;
constexpr std::uint8_t kSealReads = 8;
constexpr std::uint8_t kHasCertificate = 16;

// The flags that a hello and an answer share.
template <class Message>
std::uint8_t flags_of(const Message& message) {
  return static_cast<std::uint8_t>((message.remote_read ? kRemoteRead : 0) |
                                   (message.encryption != Encryption::off ? kSealFrames : 0) |
                                   (message.encryption == Encryption::automatic ? kSealReads : 0));
}

template <class Message>
void take_flags(Message& message, std::uint8_t flags) {
  message.remote_read = (flags & kRemoteRead) != 0;
  if ((flags & kSealFrames) != 0) message.encryption = Encryption::messages;
  if ((flags & kSealReads) != 0) message.encryption = Encryption::automatic;
}

// HMAC-SHA-256, cut to 128 bits; zeros without a secret.
Token mac(Bytes data, std::string_view secret) {
  Token token{};
  if (!secret.empty()) std::memcpy(token.data(), hmac_sha256(secret, data).data(), token.size());
  return token;
}

// Padding may follow the MAC, so only the message's own fields say where the MAC lies.
template <class Message>
bool signed_by(Bytes bytes, std::string_view secret) {
  const std::optional<Message> message = Message::parse(bytes);
  if (!message) return false;
  ByteReader in(bytes);
  const Token expected = mac(in.take(message->encode({}).size() - sizeof(Token)), secret);
  return same_token(in.get<Token>(), expected) && in.ok();
}

std::array<std::uint8_t, 2> short_form(const FrameSizes& sizes) {
  return {static_cast<std::uint8_t>(sizes.frame_bytes >> 10),
          static_cast<std::uint8_t>(sizes.wire_bytes >> 12)};
}

FrameSizes get_sizes(ByteReader& in) {
  const std::uint32_t frame_bytes = std::uint32_t{in.get<std::uint8_t>()} << 10;
  return {frame_bytes, std::max(frame_bytes, std::uint32_t{in.get<std::uint8_t>()} << 12)};
}

bool starts_with(ByteReader& in, std::string_view magic) { return chars_of(in.take(magic.size())) == magic; }

// A hello and an answer both describe the link in this form. The last field depends on the purpose, since a
// hello has no room for both.
template <class Message>
void append_link_fields(ByteVector& bytes, const Message& message) {
  append(bytes, message.purpose, message.id, message.epoch, short_form(message.sizes));
  if (message.purpose <= Purpose::resume) append(bytes, message.last_received);
  if (message.purpose == Purpose::extra_rail) append(bytes, message.rail);
}

// Returns false if the purpose is unknown.
template <class Message>
bool read_link_fields(ByteReader& in, Message& message) {
  in.read(message.purpose, message.id, message.epoch);
  message.sizes = get_sizes(in);
  if (message.purpose <= Purpose::resume) in.read(message.last_received);
  if (message.purpose == Purpose::extra_rail) in.read(message.rail);
  return message.purpose >= Purpose::new_endpoint && message.purpose <= Purpose::knock;
}

}  // namespace

ByteVector Hello::encode(std::string_view secret) const {
  const auto flags = static_cast<std::uint8_t>(flags_of(*this) | (secret.empty() ? 0 : kHasSecret) |
                                               (has_certificate ? kHasCertificate : 0));
  // Every version begins with the newest and the oldest that it speaks, so that any listener can name them.
  ByteVector bytes = pack(bytes_of(kHelloMagic), version, version, flags);
  append_link_fields(bytes, *this);
  append(bytes, secret.empty() ? pass : mac(bytes, secret));
  return bytes;
}

std::optional<Hello> Hello::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kHelloMagic)) return std::nullopt;
  Hello hello;
  in.read(hello.version);
  in.get<std::uint8_t>();
  if (in.ok() && hello.version != kWireVersion) return hello;
  const auto flags = in.get<std::uint8_t>();
  hello.has_secret = (flags & kHasSecret) != 0;
  hello.has_certificate = (flags & kHasCertificate) != 0;
  take_flags(hello, flags);
  if (!read_link_fields(in, hello)) return std::nullopt;
  const auto last = in.get<Token>();
  if (!hello.has_secret) hello.pass = last;
  return in.ok() ? std::optional(hello) : std::nullopt;
}

bool Hello::authentic(Bytes hello, std::string_view secret) { return signed_by<Hello>(hello, secret); }

ByteVector Answer::encode(std::string_view secret) const {
  ByteVector bytes = pack(bytes_of(kAnswerMagic), version, listener.offers, flags_of(*this));
  append_link_fields(bytes, *this);
  append(bytes, instance, nonce, listener.rdma_port, static_cast<std::uint8_t>(listener.ids.size()));
  for (const std::uint64_t listener_id : listener.ids) append(bytes, listener_id);
  append(bytes, mac(bytes, secret));
  return bytes;
}

std::optional<Answer> Answer::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kAnswerMagic)) return std::nullopt;
  Answer answer;
  in.read(answer.version);
  if (in.ok() && answer.version != kWireVersion) return answer;
  in.read(answer.listener.offers);
  take_flags(answer, in.get<std::uint8_t>());
  if (!read_link_fields(in, answer)) return std::nullopt;
  in.read(answer.instance, answer.nonce, answer.listener.rdma_port);
  const auto count = in.get<std::uint8_t>();
  if (count > ListenerIds::static_capacity) return std::nullopt;
  while (answer.listener.ids.size() < count) answer.listener.ids.push_back(in.get<std::uint64_t>());
  in.get<Token>();
  return in.ok() ? std::optional(answer) : std::nullopt;
}

bool Answer::authentic(Bytes answer, std::string_view secret) { return signed_by<Answer>(answer, secret); }

ByteVector Rejection::encode() const {
  if (reason == Reason::unknown_endpoint)
    return pack(bytes_of(kRejectionMagic), reason, instance, WireText{{}, 0}, host);
  if (reason == Reason::knock_heard)
    return pack(bytes_of(kRejectionMagic), reason, instance, WireText{{}, 0}, pass, rdma_port);
  return pack(bytes_of(kRejectionMagic), reason, instance, WireText{detail, kMaxDetailBytes});
}

std::optional<Rejection> Rejection::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kRejectionMagic)) return std::nullopt;
  Rejection rejection{in.get<Reason>(), in.get<std::uint64_t>(), std::string(in.get_text())};
  if (rejection.reason == Reason::unknown_endpoint) in.read(rejection.host);
  if (rejection.reason == Reason::knock_heard) in.read(rejection.pass, rejection.rdma_port);
  return in.ok() ? std::optional(rejection) : std::nullopt;
}

ByteVector Greeting::encode() const {
  return pack(proof, instance, max_message_bytes, max_channels, max_streams, WireText{name, kMaxNameBytes},
              host, path);
}

std::optional<Greeting> Greeting::parse(Bytes bytes) {
  ByteReader in(bytes);
  const Greeting greeting{in.get<Token>(),         in.get<std::uint64_t>(), in.get<std::uint64_t>(),
                          in.get<std::uint32_t>(), in.get<std::uint32_t>(), std::string(in.get_text()),
                          in.get<std::uint64_t>(), in.get<std::uint64_t>()};
  return in.ok() && greeting.name.size() <= kMaxNameBytes ? std::optional(greeting) : std::nullopt;
}

Token greeting_proof(const Token& nonce, bool from_dialler, std::string_view secret) {
  return secret.empty() ? nonce : mac(pack(bytes_of(from_dialler ? "VBLd" : "VBLl"), nonce), secret);
}

Token pass_for(const Token& id, std::int64_t period, const Token& secret) {
  return mac(pack(bytes_of("VBLp"), id, period), chars_of(secret));
}

bool same_token(const Token& left, const Token& right) {
  return CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

}  // namespace verbline::VERBLINE_ABI::detail
