// Any text is either addresses that print and parse back, or a bad_address whose sentence is one clean line.
#include "base/address.hpp"

#include "base/text.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "verbline/error.hpp"

namespace verbline::fuzz {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

bool has_control_character(std::string_view line) {
  return std::any_of(line.begin(), line.end(), [](unsigned char c) { return c < 0x20 || c == 0x7f; });
}

std::vector<Address> parse_or_nothing(std::string_view list) try {
  return parse_addresses(list);
} catch (const Error& error) {
  must(error.errc() == Errc::bad_address, "a bad address gave another error than bad_address");
  must(!has_control_character(error.what()), "an error repeats control characters");
  return {};
}

}  // namespace

void try_input(Bytes bytes) {
  const std::string_view chars = chars_of(bytes);
  must(!has_control_character(printable(chars)), "printable() let a control character through");

  const std::vector<Address> addresses = parse_or_nothing(chars);
  must(addresses.size() <= kMaxAddresses, "too many addresses were taken");
  for (const Address& address : addresses) {
    const std::vector<Address> again = parse_or_nothing(address.to_string());
    must(again.size() == 1 && again[0] == address, "an address changes when it is printed and parsed again");
  }

  if (const auto block = Cidr::parse(chars)) {
    const auto base = SocketAddress::numeric(std::string(chars.substr(0, chars.find('/'))), 0);
    must(!base || block->contains(*base), "a block does not contain its own address");
  }
}

}  // namespace verbline::fuzz
