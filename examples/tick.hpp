#pragma once
#include <cstdint>
#include <string_view>

// What verbline-send sends to verbline-recv. Any plain struct is a message type.
struct Tick {
  static constexpr std::string_view message_name = "example.Tick";
  std::uint64_t number;  // from 1
  std::uint64_t total;
};
