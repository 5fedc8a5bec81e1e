#pragma once
#include <spdlog/fmt/fmt.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "verbline/config.hpp"
#include "verbline/error.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

template <class... Args>
Error errorf(Errc errc, fmt::format_string<Args...> words, Args&&... args) {
  return {errc, fmt::format(words, std::forward<Args>(args)...)};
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

}  // namespace verbline::detail
