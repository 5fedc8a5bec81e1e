#include "base/text.hpp"

#include <algorithm>
#include <system_error>

namespace verbline::inline VERBLINE_ABI::detail {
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

std::string duration_text(Duration duration) {
  const auto ns = duration.count();
  if (duration == forever) return "forever";
  if (ns % 1'000'000'000 == 0) return fmt::format("{} s", ns / 1'000'000'000);
  return ns / 1'000'000 != 0 ? fmt::format("{} ms", ns / 1'000'000) : fmt::format("{} ns", ns);
}

std::string printable(std::string_view raw) {
  std::string out;
  while (!raw.empty()) {
    const std::size_t length = printable_length(raw);
    if (length == 0) out += fmt::format("\\x{:02x}", static_cast<unsigned char>(raw[0]));
    out += raw.substr(0, length);
    raw.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out;
}

std::string quote(std::string_view raw) {
  constexpr std::size_t kLongest = 300;
  return fmt::format("\"{}{}\"", printable(raw.substr(0, kLongest)), raw.size() > kLongest ? "..." : "");
}

std::string size_text(std::size_t bytes) {
  std::string_view unit = " bytes";
  for (const std::string_view larger : {" KiB", " MiB", " GiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return fmt::format("{}{}", bytes, unit);
}

std::string errno_text(int error) { return std::generic_category().message(error); }

}  // namespace verbline::detail
