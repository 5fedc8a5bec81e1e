#include "runtime/crypto/credentials.hpp"

#include <openssl/ssl.h>

#include "base/failure.hpp"
#include "base/ranges.hpp"
#include "runtime/crypto/certificate_names.hpp"
#include "runtime/crypto/pem.hpp"

namespace verbline::VERBLINE_ABI::detail {

void Credentials::free_context(SSL_CTX* context) { SSL_CTX_free(context); }

Credentials::Credentials() {
  const InOpenSsl inside;
  context_.reset(SSL_CTX_new(TLS_method()));
  require_openssl(context_ && SSL_CTX_set_min_proto_version(context(), TLS1_3_VERSION) == 1 &&
                      SSL_CTX_set_max_proto_version(context(), TLS1_3_VERSION) == 1 &&
                      SSL_CTX_set_ciphersuites(context(), "TLS_AES_128_GCM_SHA256") == 1,
                  "set TLS 1.3 up");
  // Every endpoint gets a whole handshake with a fresh key exchange, whatever openssl.cnf says.
  SSL_CTX_set_num_tickets(context(), 0);
  SSL_CTX_set_session_cache_mode(context(), SSL_SESS_CACHE_OFF);
  SSL_CTX_clear_options(context(), SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
  SSL_CTX_set_mode(context(), SSL_MODE_NO_AUTO_CHAIN);
}

Credentials::Credentials(const Tls& tls) : Credentials() {
  const InOpenSsl inside;
  use_certificate(tls);
  X509_STORE* store = SSL_CTX_get_cert_store(context());
  for (const Certificate& root : read_certificates(tls.trusted_roots, "trusted_roots"))
    require_openssl(X509_STORE_add_cert(store, root.get()) == 1, "keep a root");
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);  // what is trusted need not have signed itself
}

// It is never freed, since a Runtime in a static may need it to the end.
const Credentials& Credentials::without_certificate() {
  const ForkGuard guard;
  static const Credentials& none = *new Credentials;
  return none;
}

// Ours is the one that the key belongs to, wherever it stands.
void Credentials::use_certificate(const Tls& tls) {
  const std::vector<Certificate> chain = read_certificates(tls.certificate_chain, "certificate_chain");
  const PrivateKey key = read_private_key(tls.private_key, "private_key");
  const Certificate* ours = find_if(
      chain, [&](const Certificate& each) { return X509_check_private_key(each.get(), key.get()) == 1; });
  if (ours == nullptr)
    throw Error(Errc::bad_config, "Tls::private_key belongs to no certificate in Tls::certificate_chain");
  const std::vector<std::string> names = names_of(ours->get());
  if (names.empty()) {
    throw Error(Errc::bad_config,
                "Tls::certificate_chain names nobody; give the certificate a URI or a DNS name as its "
                "subjectAltName");
  }
  name_ = names.front();
  bool usable = SSL_CTX_use_certificate(context(), ours->get()) == 1 &&
                SSL_CTX_use_PrivateKey(context(), key.get()) == 1;
  std::size_t bytes = 0;
  for (const Certificate& each : chain) {
    bytes += static_cast<std::size_t>(i2d_X509(each.get(), nullptr));
    usable = usable && (&each == ours || SSL_CTX_add1_chain_cert(context(), each.get()) == 1);
  }
  if (!usable) throw errorf(Errc::bad_config, "OpenSSL refuses Tls::certificate_chain: {}", openssl_reason());
  if (bytes > kMaxChainBytes) {
    throw errorf(Errc::bad_config,
                 "Tls::certificate_chain has {} as DER, and may have {}; leave the roots out",
                 size_text(bytes), size_text(kMaxChainBytes));
  }
}

}  // namespace verbline::VERBLINE_ABI::detail
