#include "runtime/wire/handshake_messages.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "runtime/wire/records.hpp"

namespace verbline::detail {
namespace {

// "VBL" and a letter for the kind, which also keeps one kind's MAC from passing for another's.
constexpr std::string_view kHelloMagic = "VBLh";
constexpr std::string_view kAnswerMagic = "VBLa";
constexpr std::string_view kRejectionMagic = "VBLr";

constexpr std::size_t kHelloSignedBytes = 40;
constexpr std::size_t kAnswerSignedBytes = 62;
constexpr std::uint16_t kMaxDetailBytes = 133;
constexpr std::uint8_t kResume = 1;
constexpr std::uint8_t kHasSecret = 2;

// HMAC-SHA-256, cut to 128 bits; zeros without a secret.
Token mac(Bytes data, std::string_view secret) {
  Token token{};
  if (secret.empty()) return token;
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(data.data()), data.size(), digest.data(),
           nullptr) == nullptr) {
    throw Error(Errc::bad_config, "Config::secret needs HMAC-SHA-256, which OpenSSL did not provide");
  }
  std::memcpy(token.data(), digest.data(), token.size());
  return token;
}

bool signed_by(Bytes message, std::size_t signed_bytes, std::string_view secret) {
  ByteReader in(message);
  const Token expected = mac(in.take(signed_bytes), secret);
  return same_token(in.get<Token>(), expected) && in.ok();
}

void put_sizes(ByteWriter& out, const FrameSizes& sizes) {
  out.put(static_cast<std::uint8_t>(sizes.frame_bytes >> 10));
  out.put(static_cast<std::uint8_t>(sizes.wire_bytes >> 12));
}

FrameSizes get_sizes(ByteReader& in) {
  const std::uint32_t frame_bytes = std::uint32_t{in.get<std::uint8_t>()} << 10;
  return {frame_bytes, std::max(frame_bytes, std::uint32_t{in.get<std::uint8_t>()} << 12)};
}

bool starts_with(ByteReader& in, std::string_view magic) { return chars_of(in.take(magic.size())) == magic; }

}  // namespace

ByteVector Hello::encode(std::string_view secret) const {
  ByteVector bytes;
  ByteWriter out(bytes);
  out.put_bytes(bytes_of(kHelloMagic));
  out.put(newest_version);
  out.put(oldest_version);
  out.put(features);
  out.put(id);
  out.put(epoch);
  out.put(static_cast<std::uint16_t>((resume ? kResume : 0) | (secret.empty() ? 0 : kHasSecret)));
  put_sizes(out, sizes);
  out.put(last_received);
  out.put(mac(bytes, secret));
  return bytes;
}

std::optional<Hello> Hello::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kHelloMagic)) return std::nullopt;
  Hello hello;
  hello.newest_version = in.get<std::uint8_t>();
  hello.oldest_version = in.get<std::uint8_t>();
  // Only this much is fixed for all versions.
  if (in.ok() && (hello.oldest_version > kNewestVersion || hello.newest_version < kOldestVersion))
    return hello;
  hello.features = in.get<std::uint16_t>();
  hello.id = in.get<Token>();
  hello.epoch = in.get<std::uint32_t>();
  const auto flags = in.get<std::uint16_t>();
  hello.resume = (flags & kResume) != 0;
  hello.has_secret = (flags & kHasSecret) != 0;
  hello.sizes = get_sizes(in);
  hello.last_received = in.get<std::uint64_t>();
  in.get<Token>();
  return in.ok() ? std::optional(hello) : std::nullopt;
}

bool Hello::authentic(Bytes hello, std::string_view secret) {
  return signed_by(hello, kHelloSignedBytes, secret);
}

ByteVector Answer::encode(std::string_view secret) const {
  ByteVector bytes;
  ByteWriter out(bytes);
  out.put_bytes(bytes_of(kAnswerMagic));
  out.put(version);
  out.put(offers);
  out.put(features);
  out.put(id);
  out.put(epoch);
  put_sizes(out, sizes);
  out.put(last_received);
  out.put(instance);
  out.put(nonce);
  if ((features & kListDigest) != 0) out.put(list_digest);
  out.put(mac(bytes, secret));
  return bytes;
}

std::optional<Answer> Answer::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kAnswerMagic)) return std::nullopt;
  Answer answer;
  answer.version = in.get<std::uint8_t>();
  answer.offers = in.get<std::uint8_t>();
  answer.features = in.get<std::uint16_t>();
  answer.id = in.get<Token>();
  answer.epoch = in.get<std::uint32_t>();
  answer.sizes = get_sizes(in);
  answer.last_received = in.get<std::uint64_t>();
  answer.instance = in.get<std::uint64_t>();
  answer.nonce = in.get<Token>();
  if ((answer.features & kListDigest) != 0) answer.list_digest = in.get<std::uint64_t>();
  in.get<Token>();
  return in.ok() ? std::optional(answer) : std::nullopt;
}

bool Answer::authentic(Bytes answer, std::string_view secret) {
  const std::optional<Answer> parsed = parse(answer);
  if (!parsed) return false;
  const std::size_t digest_bytes = (parsed->features & kListDigest) != 0 ? sizeof parsed->list_digest : 0;
  return signed_by(answer, kAnswerSignedBytes + digest_bytes, secret);
}

ByteVector Rejection::encode() const {
  ByteVector bytes;
  ByteWriter out(bytes);
  out.put_bytes(bytes_of(kRejectionMagic));
  out.put(reason);
  out.put(instance);
  out.put_text(detail, kMaxDetailBytes);
  return bytes;
}

std::optional<Rejection> Rejection::parse(Bytes bytes) {
  ByteReader in(bytes);
  if (!starts_with(in, kRejectionMagic)) return std::nullopt;
  const Rejection rejection{in.get<Reason>(), in.get<std::uint64_t>(), std::string(in.get_text())};
  return in.ok() ? std::optional(rejection) : std::nullopt;
}

ByteVector Greeting::encode() const {
  ByteVector bytes;
  ByteWriter out(bytes);
  out.put(proof);
  out.put(instance);
  out.put(max_message_bytes);
  out.put(max_channels);
  out.put_text(name, kMaxNameBytes);
  return bytes;
}

std::optional<Greeting> Greeting::parse(Bytes bytes) {
  ByteReader in(bytes);
  const Greeting greeting{in.get<Token>(), in.get<std::uint64_t>(), in.get<std::uint64_t>(),
                          in.get<std::uint32_t>(), std::string(in.get_text())};
  return in.ok() && greeting.name.size() <= kMaxNameBytes ? std::optional(greeting) : std::nullopt;
}

Token greeting_proof(const Token& nonce, bool from_dialler, std::string_view secret) {
  if (secret.empty()) return nonce;
  ByteVector bytes;
  ByteWriter out(bytes);
  out.put_bytes(bytes_of(from_dialler ? "VBLd" : "VBLl"));
  out.put(nonce);
  return mac(bytes, secret);
}

bool same_token(const Token& left, const Token& right) {
  return CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

}  // namespace verbline::detail
