#include "runtime/wire/hmac.hpp"

// OpenSSL's HMAC() takes global locks, and its first call reads a file. Its plain SHA-256 calls do neither,
// so a progress thread may make them.
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <algorithm>

namespace verbline::VERBLINE_ABI::detail {

namespace {

using Digest = std::array<std::byte, SHA256_DIGEST_LENGTH>;

Digest sha256(Bytes first, Bytes second = {}) {
  Digest digest{};
  SHA256_CTX state;
  SHA256_Init(&state);
  for (const Bytes part : {first, second}) SHA256_Update(&state, part.data(), part.size());
  SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), &state);
  return digest;
}

}  // namespace

Digest hmac_sha256(std::string_view secret, Bytes data) {
  std::array<std::byte, SHA256_CBLOCK> key{};
  if (secret.size() > key.size()) {
    std::ranges::copy(sha256(bytes_of(secret)), key.begin());
  } else {
    std::ranges::copy(bytes_of(secret), key.begin());
  }
  constexpr std::byte kInnerPad{0x36};
  constexpr std::byte kOuterPad{0x5c};
  for (std::byte& each : key) each ^= kInnerPad;
  const Digest inner = sha256(key, data);
  for (std::byte& each : key) each ^= kInnerPad ^ kOuterPad;
  const Digest outer = sha256(key, inner);
  OPENSSL_cleanse(key.data(), key.size());
  return outer;
}

}  // namespace verbline::VERBLINE_ABI::detail
