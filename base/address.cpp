#include "base/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cstring>
#include <set>
#include <span>
#include <sstream>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/ranges.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kMappedPrefix = 12;  // bytes before an IPv4 address in its IPv6 form
constexpr std::size_t kMaxHostName = 253;
constexpr std::size_t kListenerIdDigits = 16;

std::optional<unsigned> number_up_to(std::string_view digits, unsigned most) {
  unsigned value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value);
  if (parsed.ec != std::errc{} || parsed.ptr != end || value > most) return std::nullopt;
  return value;
}

std::string_view trimmed(std::string_view raw) { return boost::trim_copy(raw, std::locale::classic()); }

bool is_name(std::string_view name, std::size_t longest) {
  const auto allowed = boost::is_alnum(std::locale::classic()) || boost::is_any_of(".-_");
  return !name.empty() && name.size() <= longest && boost::all(name, allowed);
}

[[noreturn]] void reject(std::string_view entry, std::string_view why) {
  throw errorf(Errc::bad_address, "bad address {}: {}", quote(entry), why);
}

Scheme take_scheme(std::string_view entry, std::string_view& rest) {
  const std::size_t mark = entry.find("://");
  if (mark == std::string_view::npos) return Scheme::best;
  rest = entry.substr(mark + 3);
  for (const Scheme scheme : {Scheme::shm, Scheme::rdma, Scheme::tcp})
    if (boost::iequals(entry.substr(0, mark), scheme_name(scheme), std::locale::classic())) return scheme;
  reject(entry, "the scheme must be rdma://, tcp:// or shm://, or be left out");
}

std::string parse_host(std::string_view entry, std::string_view host) {
  if (host.empty()) reject(entry, "the host is missing; to listen everywhere write 0.0.0.0 or [::]");
  if (host.front() == '[' && host.back() == ']') {
    std::string inner(host.substr(1, host.size() - 2));
    const bool valid = inner.find(':') != std::string::npos && SocketAddress::numeric(inner, 0);
    if (!valid) reject(entry, "the brackets do not hold an IPv6 address that this host can use");
    return inner;
  }
  if (host.find(':') != std::string_view::npos)
    reject(entry, "write an IPv6 address in brackets, as [::1]:7000");
  if (!is_name(host, kMaxHostName)) reject(entry, "the host must be a name, an IPv4 address or [IPv6]");
  // The resolver would read "10.1" or "010.0.0.1" as some other address.
  const bool digits_only = host.find_first_not_of("0123456789.") == std::string_view::npos;
  if (digits_only && !SocketAddress::numeric(std::string(host), 0))
    reject(entry, "an IPv4 address is four numbers from 0 to 255, without leading zeros");
  return std::string(host);
}

std::uint64_t take_listener_id(std::string_view entry, std::string_view& rest) {
  const std::size_t slash = rest.find('/');
  if (slash == std::string_view::npos) return 0;
  const std::string_view digits = rest.substr(slash + 1);
  rest = rest.substr(0, slash);
  std::uint64_t id = 0;
  const char* end = digits.data() + digits.size();
  if (digits.size() != kListenerIdDigits || std::from_chars(digits.data(), end, id, 16).ptr != end ||
      id == 0) {
    reject(entry,
           "only a listener id may follow '/': 16 hexadecimal digits, not all zero. Copy it whole from "
           "Listener::address(), or leave it out");
  }
  return id;
}

Address parse_address(std::string_view entry) {
  std::string_view rest = entry;
  const Scheme scheme = take_scheme(entry, rest);
  const std::uint64_t listener_id = take_listener_id(entry, rest);
  if (scheme == Scheme::shm) {
    if (!is_name(rest, kMaxShmName)) {
      reject(entry,
             fmt::format("a shared-memory name is 1 to {} letters, digits, '.', '-' or '_'", kMaxShmName));
    }
    return {scheme, std::string(rest), 0, listener_id};
  }
  const std::size_t colon = rest.rfind(':');
  if (colon == std::string_view::npos || rest.back() == ']')
    reject(entry, "the port is missing; write HOST:PORT");
  std::string host = parse_host(entry, rest.substr(0, colon));
  const std::string_view digits = rest.substr(colon + 1);
  const auto port = number_up_to(digits, UINT16_MAX);
  if (!port || (digits.size() > 1 && digits.front() == '0'))
    reject(entry, "the port must be a number from 0 to 65535, without leading zeros");
  return {scheme, std::move(host), static_cast<std::uint16_t>(*port), listener_id};
}

std::string host_and_port(const std::string& host, std::uint16_t port) {
  return fmt::format("{}:{}", host.find(':') == std::string::npos ? host : fmt::format("[{}]", host), port);
}

bool is_up(int socket, const std::string& interface) {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(socket, SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_UP) != 0;
}

void add_ipv4_addresses(int socket, std::vector<InterfaceAddress>& found) {
  ifconf list{};
  if (ioctl(socket, SIOCGIFCONF, &list) != 0) return;  // without a buffer, it gives the size
  std::vector<ifreq> entries(list.ifc_len / sizeof(ifreq));
  list.ifc_req = entries.data();
  if (entries.empty() || ioctl(socket, SIOCGIFCONF, &list) != 0) return;
  for (ifreq& entry : std::span(entries).first(list.ifc_len / sizeof(ifreq))) {
    const SocketAddress address(&entry.ifr_addr);
    if (ioctl(socket, SIOCGIFNETMASK, &entry) != 0) continue;
    found.push_back(
        {entry.ifr_name, address, is_up(socket, entry.ifr_name), Cidr::around(address, &entry.ifr_netmask)});
  }
}

void add_ipv6_addresses(int socket, std::vector<InterfaceAddress>& found) {
  constexpr std::size_t kDigits = 32;
  std::istringstream lines(read_kernel_file("/proc/thread-self/net/if_inet6"));
  lines.imbue(std::locale::classic());
  std::string host;
  std::string interface;
  unsigned index = 0;
  unsigned bits = 0;
  unsigned ignored = 0;
  while (lines >> host >> std::hex >> index >> bits >> ignored >> ignored >> interface &&
         host.size() == kDigits) {
    for (std::size_t at = kDigits - 4; at != 0; at -= 4) host.insert(at, 1, ':');
    const auto subnet = Cidr::parse(fmt::format("{}/{}", host, bits));
    auto address = SocketAddress::numeric(host, 0);
    if (address && address->is_link_local())
      address = SocketAddress::numeric(fmt::format("{}%{}", host, index), 0);
    if (address && subnet) found.push_back({interface, *address, is_up(socket, interface), *subnet});
  }
}

// A hardened unit may have only the address families that carry its traffic.
std::vector<InterfaceAddress> addresses_without_netlink() {
  std::vector<InterfaceAddress> found;
  const auto open = [](int family) {
    return Descriptor::open([=] { return socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  };
  if (const Descriptor socket = open(AF_INET)) add_ipv4_addresses(socket.get(), found);
  if (const Descriptor socket = open(AF_INET6)) add_ipv6_addresses(socket.get(), found);
  return found;
}

}  // namespace

std::string_view scheme_name(Scheme scheme) {
  constexpr std::array<std::string_view, 4> kNames{"shm", "rdma", "tcp", ""};
  return kNames[static_cast<std::size_t>(scheme)];
}

SocketAddress::SocketAddress(const sockaddr* raw) {
  if (raw == nullptr || (raw->sa_family != AF_INET && raw->sa_family != AF_INET6)) return;
  std::memcpy(&storage_, raw, raw->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  if (family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&storage_.sin6_addr)) {
    sockaddr_in plain{AF_INET, storage_.sin6_port, {}, {}};
    std::memcpy(&plain.sin_addr, &storage_.sin6_addr.s6_addr[kMappedPrefix], sizeof plain.sin_addr);
    storage_ = {};
    std::memcpy(&storage_, &plain, sizeof plain);
  }
}

std::optional<SocketAddress> SocketAddress::numeric(const std::string& host, std::uint16_t port) {
  if (host.find('\0') != std::string::npos) return std::nullopt;
  sockaddr_in v4{AF_INET, htons(port), {}, {}};
  if (inet_pton(AF_INET, host.c_str(), &v4.sin_addr) == 1)
    return SocketAddress(reinterpret_cast<sockaddr*>(&v4));
  sockaddr_in6 v6{AF_INET6, htons(port), 0, {}, 0};
  const std::size_t percent = host.find('%');
  if (inet_pton(AF_INET6, host.substr(0, percent).c_str(), &v6.sin6_addr) != 1) return std::nullopt;
  if (percent != std::string::npos) {
    const std::string zone = host.substr(percent + 1);
    const auto index = number_up_to(zone, UINT32_MAX);
    const Opening opening;  // libc asks through a socket
    v6.sin6_scope_id = index ? *index : if_nametoindex(zone.c_str());
    if (v6.sin6_scope_id == 0) return std::nullopt;
  }
  return SocketAddress(reinterpret_cast<sockaddr*>(&v6));
}

SocketAddress SocketAddress::of_socket(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  return getsockname(socket, address, &size) == 0 ? SocketAddress(address) : SocketAddress();
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const {
  SocketAddress changed = *this;
  changed.storage_.sin6_port = htons(port);
  return changed;
}

std::array<std::uint8_t, 16> SocketAddress::ip() const {
  std::array<std::uint8_t, 16> bytes{};
  if (family() == AF_INET) {
    sockaddr_in v4{};
    std::memcpy(&v4, &storage_, sizeof v4);
    bytes[kMappedPrefix - 2] = bytes[kMappedPrefix - 1] = 0xff;
    std::memcpy(&bytes[kMappedPrefix], &v4.sin_addr, sizeof v4.sin_addr);
  } else {
    std::memcpy(bytes.data(), &storage_.sin6_addr, bytes.size());
  }
  return bytes;
}

bool SocketAddress::is_wildcard() const {
  const auto bytes = ip();
  const std::size_t first = family() == AF_INET ? kMappedPrefix : 0;
  return family() != AF_UNSPEC &&
         std::all_of(bytes.begin() + first, bytes.end(), [](auto b) { return b == 0; });
}

bool SocketAddress::is_loopback() const {
  return family() == AF_INET ? ip()[kMappedPrefix] == IN_LOOPBACKNET
                             : IN6_IS_ADDR_LOOPBACK(&storage_.sin6_addr);
}

bool SocketAddress::is_link_local() const {
  return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&storage_.sin6_addr);
}

std::string SocketAddress::host() const {
  std::array<char, INET6_ADDRSTRLEN> chars{};
  const auto bytes = ip();
  inet_ntop(family(), &bytes[family() == AF_INET ? kMappedPrefix : 0], chars.data(), chars.size());
  if (family() != AF_INET6 || storage_.sin6_scope_id == 0) return chars.data();
  std::array<char, IF_NAMESIZE> zone{};
  const Opening opening;
  const bool named = if_indextoname(storage_.sin6_scope_id, zone.data()) != nullptr;
  return fmt::format("{}%{}", chars.data(), named ? zone.data() : std::to_string(storage_.sin6_scope_id));
}

std::string SocketAddress::to_string() const { return host_and_port(host(), port()); }

bool SocketAddress::operator==(const SocketAddress& other) const {
  return family() == other.family() && port() == other.port() && ip() == other.ip() &&
         storage_.sin6_scope_id == other.storage_.sin6_scope_id;
}

std::string Address::to_string() const {
  const std::string prefix = scheme == Scheme::best ? "" : fmt::format("{}://", scheme_name(scheme));
  return prefix + (scheme == Scheme::shm ? host : host_and_port(host, port)) +
         (listener_id == 0 ? "" : fmt::format("/{:016x}", listener_id));
}

std::vector<Address> parse_addresses(std::string_view list) {
  std::vector<Address> addresses;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    const std::string_view entry = trimmed(list.substr(start, end - start));
    if (entry.empty())
      reject(list, "write HOST:PORT, rdma://HOST:PORT, tcp://HOST:PORT or shm://NAME, joined by commas");
    if (addresses.size() == kMaxAddresses)
      reject(list, fmt::format("a list holds at most {} addresses", kMaxAddresses));
    addresses.push_back(parse_address(entry));
    start = end + 1;
  }
  return addresses;
}

std::optional<Cidr> Cidr::parse(std::string_view block) {
  block = trimmed(block);
  const std::size_t slash = block.find('/');
  const std::string host(block.substr(0, slash));
  const auto address = SocketAddress::numeric(host, 0);
  if (!address) return std::nullopt;
  const unsigned width = host.find(':') == std::string::npos ? 32 : 128;
  const auto bits = slash == std::string_view::npos ? width : number_up_to(block.substr(slash + 1), width);
  if (!bits) return std::nullopt;
  Cidr cidr;
  cidr.ip_ = address->ip();
  cidr.bits_ = *bits + 128 - width;
  cidr.family_ = address->family();
  return cidr;
}

Cidr Cidr::around(const SocketAddress& address, const sockaddr* netmask) {
  Cidr cidr;
  cidr.ip_ = address.ip();
  cidr.family_ = address.family();
  const auto mask = SocketAddress(netmask).ip();
  cidr.bits_ = cidr.family_ == AF_INET ? 96 : 0;
  for (const std::uint8_t byte : std::span(mask).subspan(cidr.bits_ / 8))
    cidr.bits_ += static_cast<unsigned>(std::popcount(byte));
  return cidr;
}

bool Cidr::contains(const SocketAddress& address) const {
  if (address.family() != family_) return false;
  const auto ip = address.ip();
  for (unsigned bit = 0; bit < bits_; ++bit)
    if ((static_cast<unsigned>(ip[bit / 8] ^ ip_[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  return true;
}

std::string_view interface_of(const InterfaceAddress& entry) {
  return std::string_view(entry.interface).substr(0, entry.interface.find(':'));
}

std::vector<InterfaceAddress> interface_addresses() {
  std::vector<InterfaceAddress> found;
  ifaddrs* first = nullptr;
  if (const Opening opening; getifaddrs(&first) != 0) return addresses_without_netlink();
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, &freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const SocketAddress address(entry->ifa_addr);
    if (address.family() == AF_UNSPEC) continue;
    const bool up = (entry->ifa_flags & IFF_UP) != 0;
    found.push_back({entry->ifa_name, address, up, Cidr::around(address, entry->ifa_netmask)});
  }
  return found;
}

// Connecting a datagram socket only looks the route up.
std::optional<SocketAddress> routed_source(const SocketAddress& peer) {
  const auto probe = Descriptor::open([&] { return socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  if (!probe || connect(probe.get(), peer.get(), peer.size()) != 0) return std::nullopt;
  return SocketAddress::of_socket(probe.get()).with_port(0);
}

std::vector<SocketAddress> other_sources(const std::vector<InterfaceAddress>& own, const SocketAddress& peer,
                                         const SocketAddress& routed) {
  const bool on_link = any_of(own, [&](const auto& each) { return each.subnet.contains(peer); });
  std::set<std::string> interfaces;
  for (const InterfaceAddress& each : own) {
    if (each.address == peer.with_port(0)) return {};
    if (each.address == routed.with_port(0)) interfaces.insert(each.interface);
  }
  std::vector<SocketAddress> sources;
  for (const InterfaceAddress& each : own) {
    if (each.up && !each.address.is_link_local() && each.subnet.contains(on_link ? peer : routed) &&
        sources.size() < kMaxSources && interfaces.insert(each.interface).second)
      sources.push_back(each.address);
  }
  return sources;
}

}  // namespace verbline::VERBLINE_ABI::detail
