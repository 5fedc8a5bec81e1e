// Reads the members of Tls. Both calls need an InOpenSsl, and throw bad_config, which names `member` and the
// cause but never shows the text.
#pragma once
#include <openssl/evp.h>
#include <openssl/x509.h>

#include <string_view>
#include <vector>

#include "runtime/crypto/openssl.hpp"

namespace verbline::VERBLINE_ABI::detail {

using Certificate = Owned<X509, &X509_free>;
using PrivateKey = Owned<EVP_PKEY, &EVP_PKEY_free>;

std::vector<Certificate> read_certificates(std::string_view pem, std::string_view member);  // at least one
PrivateKey read_private_key(std::string_view pem, std::string_view member);

}  // namespace verbline::VERBLINE_ABI::detail
