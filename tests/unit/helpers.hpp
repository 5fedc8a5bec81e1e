#pragma once
#include <doctest/doctest.h>

#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "verbline/error.hpp"

namespace verbline::VERBLINE_ABI::detail {

template <class Action>
std::optional<Errc> errc_thrown_by(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.errc();
  }
  return std::nullopt;
}

// Spaces are for the reader.
inline ByteVector from_hex(std::string digits) {
  std::erase(digits, ' ');
  ByteVector bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoul(digits.substr(at, 2), nullptr, 16)));
  }
  return bytes;
}

}  // namespace verbline::VERBLINE_ABI::detail
