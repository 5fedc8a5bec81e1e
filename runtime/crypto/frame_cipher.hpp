#pragma once
#include <openssl/types.h>

#include "runtime/crypto/openssl.hpp"
#include "runtime/crypto/secret.hpp"

namespace verbline::VERBLINE_ABI::detail {

// AES-128-GCM for one direction of one link. The nonce is the count of frames, so a frame that is dropped,
// repeated or moved does not open. Both ends change the key after the same frame. One thread at a time uses
// it, and every call may throw out_of_memory.
class FrameCipher {
 public:
  static constexpr std::uint32_t kTagBytes = 16;
  // RFC 8446, section 5.5, allows a key 2^24.5 records of 16 KiB.
  static constexpr std::uint64_t kFramesPerKey = 1 << 24;
  static constexpr std::uint64_t kBytesPerKey = std::uint64_t{1} << 36;
  static constexpr std::uint64_t kFramesOfFirstKey = 16;  // so that a change is no rare event

  explicit FrameCipher(const Secret&, std::uint64_t bytes_per_key = kBytesPerKey);

  // Writes `head`, `tail` and the tag to `sealed`.
  void seal(Bytes head, Bytes tail, std::byte* sealed);
  // Writes all but the tag to `plain`. After false those bytes mean nothing, and no later frame opens.
  [[nodiscard]] bool open(Bytes sealed, std::byte* plain);

  static void load_algorithm();  // takes milliseconds the first time, so a helper thread does it beforehand

 private:
  static void free_state(EVP_CIPHER_CTX*);

  void install_key();
  void begin_frame(bool sealing, std::size_t bytes);
  void transform(Bytes from, std::byte* to);

  const Owned<EVP_CIPHER_CTX, &free_state> state_;
  const std::uint64_t bytes_per_key_;
  Secret secret_;
  std::array<std::byte, 12> salt_{};
  std::uint64_t frames_ = 0;
  std::uint64_t frames_left_ = kFramesOfFirstKey;  // these two are of the present key
  std::uint64_t bytes_ = 0;
  bool spoilt_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
