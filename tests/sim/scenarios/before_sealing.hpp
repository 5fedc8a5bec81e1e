// Changes a process's frames before they are sealed, as a bad peer that holds the key could. The program must
// be linked with --wrap=EVP_CipherUpdate, and include this in one file only.
#pragma once
#include <openssl/evp.h>

#include "runtime/progress/loop.hpp"
#include "tests/sim/scenarios/chatter.hpp"

namespace verbline::sim {

class BeforeSealing : Immovable {
 public:
  BeforeSealing(std::string process, std::function<void(ByteVector&)> tamper)
      : process_(std::move(process)), tamper_(std::move(tamper)) {
    current = this;
  }
  ~BeforeSealing() { current = nullptr; }

  // The bytes keep their number.
  void edit(ByteVector& plain) const {
    const Loop* loop = Loop::current();
    const std::size_t size = plain.size();
    if (loop != nullptr && loop->context().config.name == process_ && size >= sizeof(FrameHeader))
      tamper_(plain);
    plain.resize(size);
  }

  static inline const BeforeSealing* current = nullptr;

 private:
  const std::string process_;
  const std::function<void(ByteVector&)> tamper_;
};

// As chat_with_bad_peer, on encrypted RDMA links with two rails.
inline bool chat_with_bad_key_holder(std::uint64_t seed, std::function<void(ByteVector&)> tamper) {
  Setting setting = setting_for_bad_peer(seed);
  setting.fabric = Fabric::rdma();
  setting.rails = 2;
  setting.server.secret = setting.client.secret = "sesame";
  Scene scene(setting);
  const BeforeSealing hook(fmt::format("p{}", scene.processes.size()), [&](ByteVector& plain) {
    if (scene.processes.back().host().tamper) tamper(plain);  // once it has connected
  });
  return chat_with_bad_peer(scene, [](ByteVector& /*sealed*/) {});
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-definitions-in-headers): the
// linker's names
extern "C" int __real_EVP_CipherUpdate(EVP_CIPHER_CTX*, unsigned char*, int*, const unsigned char*, int);
extern "C" int __wrap_EVP_CipherUpdate(EVP_CIPHER_CTX* state, unsigned char* to, int* written,
                                       const unsigned char* from, int size) {
  if (BeforeSealing::current == nullptr || EVP_CIPHER_CTX_is_encrypting(state) == 0)
    return __real_EVP_CipherUpdate(state, to, written, from, size);
  const Bytes given = std::as_bytes(std::span(from, static_cast<std::size_t>(size)));
  ByteVector plain(given.begin(), given.end());
  BeforeSealing::current->edit(plain);
  return __real_EVP_CipherUpdate(state, to, written, reinterpret_cast<const unsigned char*>(plain.data()),
                                 size);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-definitions-in-headers)

}  // namespace verbline::sim
