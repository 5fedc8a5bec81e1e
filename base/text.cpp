#include "base/text.hpp"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
#include <system_error>

namespace verbline::VERBLINE_ABI::detail {
namespace {

// The length of the printable UTF-8 character that starts `rest`, or 0.
std::size_t printable_length(std::string_view rest) {
  auto end = rest.begin();
  const auto code = boost::nowide::utf::utf_traits<char>::decode(end, rest.end());
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x2028 || code == 0x2029;
  return control || !boost::nowide::utf::is_valid_codepoint(code) ? 0 : end - rest.begin();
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

// FNV-1a.
std::uint64_t fingerprint_of(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : printable(text)) {
    if (c == '\\' || c == '"') literal += '\\';
    literal += c;
  }
  return literal + '"';
}

}  // namespace verbline::VERBLINE_ABI::detail
