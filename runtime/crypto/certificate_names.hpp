// Whom a certificate names. These need an InOpenSsl.
#pragma once
#include <openssl/types.h>

#include <string>
#include <vector>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Its URIs, then its DNS names, then its IP addresses; or without any of those, its common name. A name that
// is not printable is left out.
std::vector<std::string> names_of(X509*);

// `name` is a URI, an IP address, or a DNS name, which a wildcard in the certificate may cover.
bool has_name(X509*, const std::string& name);

}  // namespace verbline::VERBLINE_ABI::detail
