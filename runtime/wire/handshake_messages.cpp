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

constexpr std::size_t kHelloSignedBytes = 38;
constexpr std::uint16_t kMaxDetailBytes = 133;
constexpr std::uint8_t kResume = 1;
constexpr std::uint8_t kHasSecret = 2;
constexpr std::uint8_t kForRail = 4;
constexpr std::uint8_t kRemoteRead = 8;

// HMAC-SHA-256, cut to 128 bits; zeros without a secret.
Token mac(Bytes data, std::string_view secret) {
  Token token{};
  if (!secret.empty()) std::memcpy(token.data(), hmac_sha256(secret, data).data(), token.size());
  return token;
}

bool signed_by(Bytes message, std::size_t signed_bytes, std::string_view secret) {
  ByteReader in(message);
  const Token expected = mac(in.take(signed_bytes), secret);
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

}  // namespace

ByteVector Hello::encode(std::string_view secret) const {
  const auto flags =
      static_cast<std::uint16_t>((resume ? kResume : 0) | (for_rail ? kForRail : 0) |
                                 (secret.empty() ? 0 : kHasSecret) | (remote_read ? kRemoteRead : 0));
  // Every version begins with the newest and the oldest that it speaks, so that any listener can name them.
  ByteVector bytes = pack(bytes_of(kHelloMagic), version, version, id, epoch, flags);
  append(bytes, short_form(sizes), last_received);
  append(bytes, mac(bytes, secret));
  return bytes;
}

std::optional<Hello> Hello::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kHelloMagic)) return std::nullopt;
  Hello hello;
  in.read(hello.version);
  in.get<std::uint8_t>();
  if (in.ok() && hello.version != kWireVersion) return hello;
  in.read(hello.id, hello.epoch);
  const auto flags = in.get<std::uint16_t>();
  hello.resume = (flags & kResume) != 0;
  hello.for_rail = (flags & kForRail) != 0;
  hello.has_secret = (flags & kHasSecret) != 0;
  hello.remote_read = (flags & kRemoteRead) != 0;
  hello.sizes = get_sizes(in);
  hello.last_received = in.get<std::uint64_t>();
  in.get<Token>();
  return in.ok() ? std::optional(hello) : std::nullopt;
}

bool Hello::authentic(Bytes hello, std::string_view secret) {
  return signed_by(hello, kHelloSignedBytes, secret);
}

ByteVector Answer::encode(std::string_view secret) const {
  const auto flags = static_cast<std::uint8_t>((for_rail ? kForRail : 0) | (remote_read ? kRemoteRead : 0));
  ByteVector bytes = pack(bytes_of(kAnswerMagic), version, offers, flags, id, epoch, short_form(sizes));
  append(bytes, last_received, instance, nonce, list_digest, tcp_port,
         static_cast<std::uint8_t>(later_digests.size()));
  for (const std::uint64_t digest : later_digests) append(bytes, digest);
  append(bytes, mac(bytes, secret));
  return bytes;
}

std::optional<Answer> Answer::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kAnswerMagic)) return std::nullopt;
  Answer answer;
  in.read(answer.version);
  if (in.ok() && answer.version != kWireVersion) return answer;
  in.read(answer.offers);
  const auto flags = in.get<std::uint8_t>();
  answer.for_rail = (flags & kForRail) != 0;
  answer.remote_read = (flags & kRemoteRead) != 0;
  in.read(answer.id, answer.epoch);
  answer.sizes = get_sizes(in);
  in.read(answer.last_received, answer.instance, answer.nonce, answer.list_digest, answer.tcp_port);
  const auto count = in.get<std::uint8_t>();
  if (count > ListDigests::static_capacity) return std::nullopt;
  while (answer.later_digests.size() < count) answer.later_digests.push_back(in.get<std::uint64_t>());
  in.get<Token>();
  return in.ok() ? std::optional(answer) : std::nullopt;
}

bool Answer::authentic(Bytes answer, std::string_view secret) {
  const std::optional<Answer> parsed = parse(answer);
  return parsed && signed_by(answer, parsed->encode({}).size() - sizeof(Token), secret);
}

bool Answer::is_from_list(std::uint64_t digest) const {
  return digest == list_digest || std::ranges::find(later_digests, digest) != later_digests.end();
}

ByteVector Rejection::encode() const {
  return pack(bytes_of(kRejectionMagic), reason, instance, WireText{detail, kMaxDetailBytes});
}

std::optional<Rejection> Rejection::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kRejectionMagic)) return std::nullopt;
  const Rejection rejection{in.get<Reason>(), in.get<std::uint64_t>(), std::string(in.get_text())};
  return in.ok() ? std::optional(rejection) : std::nullopt;
}

ByteVector Greeting::encode() const {
  return pack(proof, instance, max_message_bytes, max_channels, max_streams, WireText{name, kMaxNameBytes});
}

std::optional<Greeting> Greeting::parse(Bytes bytes) {
  ByteReader in(bytes);
  const Greeting greeting{in.get<Token>(),         in.get<std::uint64_t>(), in.get<std::uint64_t>(),
                          in.get<std::uint32_t>(), in.get<std::uint32_t>(), std::string(in.get_text())};
  return in.ok() && greeting.name.size() <= kMaxNameBytes ? std::optional(greeting) : std::nullopt;
}

Token greeting_proof(const Token& nonce, bool from_dialler, std::string_view secret) {
  return secret.empty() ? nonce : mac(pack(bytes_of(from_dialler ? "VBLd" : "VBLl"), nonce), secret);
}

bool same_token(const Token& left, const Token& right) {
  return CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

}  // namespace verbline::VERBLINE_ABI::detail
