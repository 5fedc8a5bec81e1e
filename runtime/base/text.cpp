#include "runtime/base/text.hpp"

#include <algorithm>
#include <system_error>

namespace verbline::detail {
namespace {

// The length of the printable UTF-8 character that starts `rest`, or 0.
std::size_t printable_length(std::string_view rest) {
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(rest[at]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const std::size_t length = 2U + (lead >= 0xe0 ? 1U : 0U) + (lead >= 0xf0 ? 1U : 0U);
  if (lead < 0xc2 || lead > 0xf4 || rest.size() < length) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xc0U) != 0x80) return 0;
    code = code << 6U | (byte(at) & 0x3fU);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool control = code < 0xa0 || code == 0x2028 || code == 0x2029;
  const bool invalid = (code >= 0xd800 && code < 0xe000) || code > 0x10ffff;
  return overlong || control || invalid ? 0 : length;
}

}  // namespace

void append(std::string& out, std::string_view part) { out += part; }

void append(std::string& out, Duration duration) {
  const auto ns = duration.count();
  if (duration == forever) {
    out += "forever";
  } else if (ns % 1'000'000'000 == 0) {
    out += std::to_string(ns / 1'000'000'000) + " s";
  } else if (ns >= 1'000'000 || ns <= -1'000'000) {
    out += std::to_string(ns / 1'000'000) + " ms";
  } else {
    out += std::to_string(ns) + " ns";
  }
}

std::string printable(std::string_view raw) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  while (!raw.empty()) {
    const std::size_t length = printable_length(raw);
    if (length == 0) {
      const unsigned byte = static_cast<unsigned char>(raw[0]);
      out += {'\\', 'x', kDigits[byte >> 4U], kDigits[byte & 15U]};
    }
    out += raw.substr(0, length);
    raw.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out;
}

std::string quote(std::string_view raw) {
  constexpr std::size_t kLongest = 300;
  return text("\"", printable(raw.substr(0, kLongest)), raw.size() > kLongest ? "...\"" : "\"");
}

std::string size_text(std::size_t bytes) {
  std::string_view unit = " bytes";
  for (const std::string_view larger : {" KiB", " MiB", " GiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return text(bytes, unit);
}

std::string errno_text(int error) { return std::generic_category().message(error); }

}  // namespace verbline::detail
