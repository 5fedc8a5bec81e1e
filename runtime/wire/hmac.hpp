#pragma once
#include <array>
#include <string_view>

#include "base/bytes.hpp"

namespace verbline::VERBLINE_ABI::detail {

// HMAC-SHA-256. It takes no lock.
std::array<std::byte, 32> hmac_sha256(std::string_view secret, Bytes data);

}  // namespace verbline::VERBLINE_ABI::detail
