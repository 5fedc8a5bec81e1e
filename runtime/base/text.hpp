#pragma once
#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>

#include "verbline/config.hpp"

namespace verbline::detail {

void append(std::string& out, std::string_view);
void append(std::string& out, Duration);  // "250 ms", "2 s", "forever"
template <std::integral Number>
void append(std::string& out, Number number) {
  out += std::to_string(number);
}

// Joins strings, numbers and durations into one string.
template <class... Parts>
[[gnu::cold, gnu::noinline]] std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

// Control characters and invalid UTF-8 become \xNN, so that foreign text cannot forge a line.
std::string printable(std::string_view);
// printable(), cut to 300 bytes, in double quotes.
std::string quote(std::string_view);
// "512 bytes", "64 KiB", "8 MiB": the largest unit that divides the size.
std::string size_text(std::size_t bytes);
// strerror(), safe from any thread.
std::string errno_text(int error);

}  // namespace verbline::detail
