#pragma once
#include <openssl/types.h>

#include "runtime/crypto/openssl.hpp"
#include "verbline/config.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What TLS handshakes are made with: a certificate and the roots to trust, or neither. It never changes, and
// is safe from any thread. Making one takes milliseconds.
class Credentials : Immovable {
 public:
  static constexpr std::size_t kMaxChainBytes = 16 << 10;  // as DER, so that it fits a link's first receives

  explicit Credentials(const Tls&);  // throws bad_config
  static const Credentials& without_certificate();

  SSL_CTX* context() const { return context_.get(); }
  const std::string& name() const { return name_; }  // of our certificate

 private:
  static void free_context(SSL_CTX*);

  Credentials();
  void use_certificate(const Tls&);

  Owned<SSL_CTX, &free_context> context_;
  std::string name_;
};

}  // namespace verbline::VERBLINE_ABI::detail
