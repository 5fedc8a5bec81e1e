#pragma once
#include <spdlog/fmt/fmt.h>
#if FMT_VERSION >= 110000
#include <spdlog/fmt/ranges.h>  // where fmt::join has moved
#endif

#include "verbline/config.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What `show` makes of each item, with the separator between.
template <class Items, class Show>
std::string joined(const Items& items, std::string_view separator, Show show) {
  std::vector<std::string> parts;
  for (const auto& item : items) parts.emplace_back(std::invoke(show, item));
  return fmt::format("{}", fmt::join(parts, separator));
}

// "250 ms", "2 s", "forever".
std::string duration_text(Duration);
// Control characters and invalid UTF-8 become \xNN, so that foreign text cannot forge a line.
std::string printable(std::string_view);
// printable(), cut to 300 bytes, in double quotes.
std::string quote(std::string_view);
// "512 bytes", "64 KiB", "8 MiB": the largest unit that divides the size.
std::string size_text(std::size_t bytes);
// strerror(), safe from any thread.
std::string errno_text(int error);

// A hash that is the same in every process.
std::uint64_t fingerprint_of(std::string_view);

// printable(), in double quotes, as both JSON and Prometheus read a string.
std::string string_literal(std::string_view);

}  // namespace verbline::VERBLINE_ABI::detail
