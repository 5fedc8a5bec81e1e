#include "runtime/crypto/tls_handshake.hpp"

#include <openssl/err.h>

#include "base/failure.hpp"
#include "base/ranges.hpp"
#include "runtime/crypto/certificate_names.hpp"
#include "runtime/crypto/frame_cipher.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// The hello's MAC has said which key is meant, so the identity says nothing.
constexpr std::string_view kPskIdentity = "verbline";
constexpr std::string_view kExporterLabel = "EXPORTER-verbline";
constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};

std::string what_is_wrong(int error) {
  switch (error) {
    case X509_V_ERR_CERT_HAS_EXPIRED: return "has expired; renew it, or check this host's clock";
    case X509_V_ERR_CERT_NOT_YET_VALID: return "is not valid yet; check this host's clock";
    case X509_V_ERR_INVALID_PURPOSE:
      return "is not meant for this use; a listener's needs serverAuth, and a dialler's clientAuth";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_SIGNATURE_FAILURE:
      return "is untrusted: none of Tls::trusted_roots vouches for it, or its chain lacks an intermediate";
    default: return fmt::format("is untrusted: {}", X509_verify_cert_error_string(error));
  }
}

// Null for an alert that says nothing of our certificate.
const char* meaning_of_alert(int alert) {
  switch (alert) {
    case SSL_AD_CERTIFICATE_EXPIRED:
      return "it has expired, or one in its chain has; renew it, or check the clocks";
    case SSL_AD_UNKNOWN_CA: return "it is untrusted there; add its root to the peer's Tls::trusted_roots";
    case SSL_AD_UNSUPPORTED_CERTIFICATE:
      return "it is not meant for this use; a listener's needs serverAuth, and a dialler's clientAuth";
    case SSL_AD_BAD_CERTIFICATE:
    case SSL_AD_CERTIFICATE_UNKNOWN:
      return "it lacks the name that the peer expects, is not valid yet, or is untrusted; the peer's log "
             "says which";
    default: return nullptr;
  }
}

}  // namespace

void TlsHandshake::free_ssl(SSL* ssl) { SSL_free(ssl); }

TlsHandshake& TlsHandshake::of(SSL* ssl) { return *static_cast<TlsHandshake*>(SSL_get_app_data(ssl)); }

void TlsHandshake::begin() {
  FrameCipher::load_algorithm();
  ssl_.reset(
      SSL_new((terms_.credentials ? *terms_.credentials : Credentials::without_certificate()).context()));
  Owned<BIO, &BIO_free> in(BIO_new(BIO_s_mem()));
  Owned<BIO, &BIO_free> out(BIO_new(BIO_s_mem()));
  require_openssl(ssl_ && in && out && SSL_set_app_data(ssl_.get(), this) == 1, "begin a handshake");
  SSL_set_bio(ssl_.get(), in.release(), out.release());
  terms_.is_client ? SSL_set_connect_state(ssl_.get()) : SSL_set_accept_state(ssl_.get());
  // A client without roots thus refuses a server that passes its key over and shows a certificate.
  if (terms_.credentials || terms_.is_client)
    SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, &verify);
  if (!terms_.credentials) use_secret();
}

void TlsHandshake::use_secret() {
  psk_ = Secret::derived_from(terms_.secret, "psk");
  SSL_set_psk_use_session_callback(
      ssl_.get(), [](SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
                     SSL_SESSION** session) {
        *identity = unsigned_chars(bytes_of(kPskIdentity).data());
        *size = kPskIdentity.size();
        return of(ssl).give_session(session);
      });
  SSL_set_psk_find_session_callback(ssl_.get(),
                                    [](SSL* ssl, const unsigned char* /*identity*/, std::size_t /*size*/,
                                       SSL_SESSION** session) { return of(ssl).give_session(session); });
}

int TlsHandshake::give_session(SSL_SESSION** result) noexcept {
  Owned<SSL_SESSION, &SSL_SESSION_free> session(SSL_SESSION_new());
  const SSL_CIPHER* cipher = SSL_CIPHER_find(ssl_.get(), kAes128GcmSha256.data());
  if (!session || cipher == nullptr || SSL_SESSION_set_cipher(session.get(), cipher) != 1 ||
      SSL_SESSION_set1_master_key(session.get(), unsigned_chars(psk_.bytes.data()), psk_.bytes.size()) != 1 ||
      SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) != 1)
    return 0;
  *result = session.release();
  return 1;
}

int TlsHandshake::verify(int trusted, X509_STORE_CTX* check) noexcept try {
  auto* ssl = static_cast<SSL*>(X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx()));
  return of(ssl).judge(trusted == 1, check) ? 1 : 0;
} catch (const std::bad_alloc&) {
  X509_STORE_CTX_set_error(check, X509_V_ERR_OUT_OF_MEM);
  return 0;
}

// OpenSSL asks about each certificate of the chain, and about the peer's own last.
bool TlsHandshake::judge(bool trusted, X509_STORE_CTX* check) {
  const bool is_own = X509_STORE_CTX_get_error_depth(check) == 0;
  if (trusted && !is_own) return true;
  X509* own = X509_STORE_CTX_get0_cert(check);
  const std::vector<std::string> names = names_of(own);
  const std::vector<std::string>& expected = terms_.expected_names;
  std::string wrong;
  int error = X509_V_ERR_HOSTNAME_MISMATCH;
  if (!trusted) {
    error = X509_STORE_CTX_get_error(check);
    wrong = (is_own ? "" : "comes from one that ") + what_is_wrong(error);
    // This is how an unknown root of the same name shows, and its alert would not say so.
    if (error == X509_V_ERR_CERT_SIGNATURE_FAILURE) error = X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY;
  } else if (names.empty()) {
    wrong = "names nobody; give it a URI or a DNS name as its subjectAltName";
  } else if (!expected.empty() && none_of(expected, [&](const auto& name) { return has_name(own, name); })) {
    wrong = fmt::format("is not for {}; dial a name that it has, or set ConnectOptions::expect_identity",
                        joined(expected, " or ", &quote));
  } else {
    return true;
  }
  X509_STORE_CTX_set_error(check, error);
  failure_ = {
      fmt::format("the peer's certificate {}{}", names.empty() ? "" : quote(names.front()) + " ", wrong),
      true};
  return false;
}

ByteVector TlsHandshake::step(Bytes flight) {
  const InOpenSsl inside;
  if (failure_) return {};
  if (!ssl_) begin();
  SSL* const ssl = ssl_.get();
  require_openssl(
      flight.empty() || BIO_write(SSL_get_rbio(ssl), flight.data(), static_cast<int>(flight.size())) > 0,
      "take a flight");
  char ignored = 0;
  const int result = agreement_ ? SSL_read(ssl, &ignored, 1) : SSL_do_handshake(ssl);
  if (result == 1 && !agreement_) {
    conclude();
  } else if (SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ && !failure_) {
    failure_ = explain();
  }
  if (failure_) agreement_.reset();
  ByteVector ours(BIO_ctrl_pending(SSL_get_wbio(ssl)));
  if (!ours.empty()) BIO_read(SSL_get_wbio(ssl), ours.data(), static_cast<int>(ours.size()));
  return ours;
}

void TlsHandshake::conclude() {
  X509* certificate = SSL_get0_peer_certificate(ssl_.get());
  const std::vector<std::string> names =
      certificate != nullptr ? names_of(certificate) : std::vector<std::string>();
  if (terms_.credentials ? names.empty() : SSL_session_reused(ssl_.get()) != 1) {
    failure_ = {"the peer ended the TLS handshake without proving itself"};
    return;
  }
  const Secret context = Secret::derived_from(terms_.secret, "transcript", terms_.transcript);
  Agreement agreed{{}, names.empty() ? "" : names.front()};
  require_openssl(
      SSL_export_keying_material(ssl_.get(), unsigned_chars(agreed.master.bytes.data()),
                                 agreed.master.bytes.size(), kExporterLabel.data(), kExporterLabel.size(),
                                 unsigned_chars(context.bytes.data()), context.bytes.size(), 1) == 1,
      "export a key");
  agreement_ = std::move(agreed);
}

TlsHandshake::Failure TlsHandshake::explain() const {
  const auto error = ERR_peek_last_error();
  const char* meaning = ERR_GET_LIB(error) == ERR_LIB_SSL && terms_.credentials
                            ? meaning_of_alert(ERR_GET_REASON(error) - SSL_AD_REASON_OFFSET)
                            : nullptr;
  if (meaning == nullptr) return {"the TLS handshake failed: " + openssl_reason()};
  return {fmt::format("the peer refused our certificate {}: {}", quote(terms_.credentials->name()), meaning),
          true};
}

}  // namespace verbline::VERBLINE_ABI::detail
