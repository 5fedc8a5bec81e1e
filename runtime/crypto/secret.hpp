#pragma once
#include <string>

#include "runtime/wire/hmac.hpp"

namespace verbline::VERBLINE_ABI::detail {

// 256 bits that never travel. They are wiped when they are destroyed.
class Secret {
 public:
  Secret() = default;
  Secret(const Secret&) = default;
  Secret& operator=(const Secret&) = default;
  ~Secret() { explicit_bzero(bytes.data(), bytes.size()); }

  // One block of HKDF-Expand (RFC 5869). No label may be the start of another.
  static Secret derived_from(std::string_view parent, std::string_view label, Bytes context = {}) {
    Secret made;
    made.bytes = hmac_sha256(parent, pack(bytes_of("verbline "), bytes_of(label), context, std::uint8_t{1}));
    return made;
  }
  Secret derive(std::string_view label, Bytes context = {}) const {
    return derived_from(chars(), label, context);
  }

  std::string_view chars() const { return chars_of(bytes); }

  std::array<std::byte, 32> bytes{};
};

// What a TLS handshake leaves behind.
struct Agreement {
  Secret master;         // every key of the endpoint comes from it
  std::string identity;  // of the peer's certificate, if there was one
};

// The secrets of one link's two directions.
struct LinkSecrets {
  Secret outgoing;
  Secret incoming;
};

}  // namespace verbline::VERBLINE_ABI::detail
