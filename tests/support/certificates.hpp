// Certificates that are made on the spot, so that none expires in the repository.
#pragma once
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <stdexcept>

#include "runtime/crypto/pem.hpp"
#include "verbline/config.hpp"

namespace verbline::test {

struct CertificatePlan {
  std::string names{};  // as in "DNS:a.example,IP:127.0.0.1,URI:spiffe://example/a"
  std::string common_name = "test";
  long first_day = -1;  // from now
  long last_day = 30;
  std::string usage{};  // an extendedKeyUsage
  // Ed25519's signatures have one length, so a simulated run repeats itself.
  const char* algorithm = "ED25519";
};

class Authority {
 public:
  explicit Authority(const std::string& name = "root", const Authority* parent = nullptr)
      : key_(make_key("ED25519")),
        certificate_(sign({.common_name = name}, key_, parent, true)),
        roots_(parent != nullptr ? parent->roots_ : pem_of(certificate_)),
        intermediates_(parent != nullptr ? pem_of(certificate_) + parent->intermediates_ : "") {}

  Tls issue(const CertificatePlan& plan) const {
    const detail::PrivateKey key = make_key(plan.algorithm);
    const std::string key_text = written([&](BIO* out) {
      return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
    });
    return {pem_of(sign(plan, key, this, false)) + intermediates_, key_text, roots_};
  }

  const std::string& roots() const { return roots_; }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw std::runtime_error("cannot make a certificate: " + detail::openssl_reason());
  }

  static detail::PrivateKey make_key(std::string_view algorithm) {
    detail::PrivateKey key(algorithm == "RSA"  ? EVP_PKEY_Q_keygen(nullptr, nullptr, "RSA", std::size_t{2048})
                           : algorithm == "EC" ? EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")
                                               : EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
    check(key != nullptr);
    return key;
  }

  template <class Write>
  static std::string written(Write write) {
    const detail::Owned<BIO, &BIO_free> out(BIO_new(BIO_s_mem()));
    check(write(out.get()) == 1);
    std::string text(BIO_ctrl_pending(out.get()), ' ');
    BIO_read(out.get(), text.data(), static_cast<int>(text.size()));
    return text;
  }

  static std::string pem_of(const detail::Certificate& certificate) {
    return written([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
  }

  static detail::Certificate sign(const CertificatePlan& plan, const detail::PrivateKey& key,
                                  const Authority* issuer, bool is_authority) {
    constexpr long kDay = 24L * 60 * 60;
    detail::Certificate made(X509_new());
    X509* const it = made.get();
    X509_set_version(it, X509_VERSION_3);
    ASN1_INTEGER_set(X509_get_serialNumber(it), 1);
    X509_gmtime_adj(X509_getm_notBefore(it), plan.first_day * kDay);
    X509_gmtime_adj(X509_getm_notAfter(it), plan.last_day * kDay);
    X509_set_pubkey(it, key.get());
    const bool has_common_name = !plan.common_name.empty();
    X509_NAME_add_entry_by_txt(
        X509_get_subject_name(it), has_common_name ? "CN" : "O", MBSTRING_UTF8,
        reinterpret_cast<const unsigned char*>(has_common_name ? plan.common_name.c_str() : "tests"), -1, -1,
        0);
    X509_set_issuer_name(it, X509_get_subject_name(issuer != nullptr ? issuer->certificate_.get() : it));
    const auto extend = [&](int kind, const std::string& value) {
      if (value.empty()) return;
      const detail::Owned<X509_EXTENSION, &X509_EXTENSION_free> extension(
          X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str()));
      check(extension && X509_add_ext(it, extension.get(), -1) == 1);
    };
    extend(NID_basic_constraints, is_authority ? "critical,CA:TRUE" : "CA:FALSE");
    extend(NID_subject_alt_name, plan.names);
    extend(NID_ext_key_usage, plan.usage);
    check(X509_sign(it, (issuer != nullptr ? issuer->key_ : key).get(), nullptr) > 0);
    return made;
  }

  detail::PrivateKey key_;
  detail::Certificate certificate_;
  std::string roots_;
  std::string intermediates_;
};

}  // namespace verbline::test
