#include "runtime/crypto/frame_cipher.hpp"

#include <openssl/evp.h>

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// It is never freed, since a Runtime in a static may need it to the end.
const EVP_CIPHER* aes_gcm() {
  static const EVP_CIPHER* const cipher = [] {
    const EVP_CIPHER* fetched = EVP_CIPHER_fetch(nullptr, "AES-128-GCM", nullptr);
    require_openssl(fetched != nullptr, "provide AES-GCM");
    return fetched;
  }();
  return cipher;
}

}  // namespace

void FrameCipher::load_algorithm() {
  const InOpenSsl inside;
  aes_gcm();
}

void FrameCipher::free_state(EVP_CIPHER_CTX* state) { EVP_CIPHER_CTX_free(state); }

FrameCipher::FrameCipher(const Secret& secret, std::uint64_t bytes_per_key)
    : state_(EVP_CIPHER_CTX_new()), bytes_per_key_(bytes_per_key), secret_(secret) {
  const ForkGuard guard;
  require_openssl(state_ && EVP_CipherInit_ex2(state_.get(), aes_gcm(), nullptr, nullptr, 1, nullptr) == 1,
                  "set AES-GCM up");
  install_key();
}

void FrameCipher::install_key() {
  constexpr std::size_t kKeyBytes = 16;
  const Secret material = secret_.derive("key");
  std::copy_n(&material.bytes[kKeyBytes], salt_.size(), salt_.begin());
  require_openssl(EVP_CipherInit_ex2(state_.get(), nullptr, unsigned_chars(material.bytes.data()), nullptr,
                                     -1, nullptr) == 1,
                  "set a key");
}

void FrameCipher::begin_frame(bool sealing, std::size_t bytes) {
  if (frames_left_ == 0 || bytes_ >= bytes_per_key_) [[unlikely]] {
    VERBLINE_PROBE("seal.key_changed");
    secret_ = secret_.derive("next");
    install_key();
    frames_left_ = kFramesPerKey;
    bytes_ = 0;
  }
  --frames_left_;
  bytes_ += bytes;
  const std::uint64_t count = frames_++;
  if (sealing) VERBLINE_NONCE_USED(load<std::uint64_t>(secret_.bytes.data()), count);
  std::array nonce = salt_;
  store(nonce.data(), load<std::uint64_t>(nonce.data()) ^ count);
  require_openssl(EVP_CipherInit_ex2(state_.get(), nullptr, nullptr, unsigned_chars(nonce.data()),
                                     sealing ? 1 : 0, nullptr) == 1,
                  "set a nonce");
}

void FrameCipher::transform(Bytes from, std::byte* to) {
  int written = 0;
  require_openssl(
      from.empty() || EVP_CipherUpdate(state_.get(), unsigned_chars(to), &written,
                                       unsigned_chars(from.data()), static_cast<int>(from.size())) == 1,
      "run AES-GCM");
}

void FrameCipher::seal(Bytes head, Bytes tail, std::byte* sealed) {
  begin_frame(true, head.size() + tail.size());
  transform(head, sealed);
  transform(tail, sealed + head.size());
  std::byte* const tag = sealed + head.size() + tail.size();
  int written = 0;
  require_openssl(EVP_CipherFinal_ex(state_.get(), unsigned_chars(tag), &written) == 1 &&
                      EVP_CIPHER_CTX_ctrl(state_.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, tag) == 1,
                  "make a tag");
}

bool FrameCipher::open(Bytes sealed, std::byte* plain) {
  if (std::exchange(spoilt_, true) || sealed.size() < kTagBytes) return false;
  const Bytes body = sealed.first(sealed.size() - kTagBytes);
  auto tag = load<std::array<unsigned char, kTagBytes>>(sealed.data() + body.size());
  begin_frame(false, body.size());
  transform(body, plain);
  int written = 0;
  spoilt_ = EVP_CIPHER_CTX_ctrl(state_.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, tag.data()) != 1 ||
            EVP_CipherFinal_ex(state_.get(), tag.data(), &written) != 1;
  return !spoilt_;
}

}  // namespace verbline::VERBLINE_ABI::detail
