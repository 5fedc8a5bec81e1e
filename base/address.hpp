#pragma once
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Best first. `best` stands for a plain HOST:PORT.
enum class Scheme : std::uint8_t { shm, rdma, tcp, best };
std::string_view scheme_name(Scheme);

// An IPv4 or IPv6 address and a port; family() is AF_UNSPEC when empty.
class SocketAddress {
 public:
  SocketAddress() = default;
  explicit SocketAddress(const sockaddr*);  // an IPv4-mapped address becomes IPv4
  // Nothing unless `host` is a numeric address; IPv6 may carry a %zone.
  static std::optional<SocketAddress> numeric(const std::string& host, std::uint16_t port);

  static SocketAddress of_socket(int socket);  // its local one; empty on failure

  int family() const { return storage_.sin6_family; }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }
  std::uint16_t port() const { return ntohs(storage_.sin6_port); }
  SocketAddress with_port(std::uint16_t) const;
  std::array<std::uint8_t, 16> ip() const;  // IPv4 in its mapped form
  bool is_wildcard() const;
  bool is_loopback() const;
  bool is_link_local() const;
  std::string host() const;       // "192.0.2.1", "fe80::1%eth0"
  std::string to_string() const;  // "192.0.2.1:7000", "[::1]:7000"
  bool operator==(const SocketAddress&) const;

 private:
  sockaddr_in6 storage_{};  // family and port lie where sockaddr_in has them
};

// One entry of what listen() and connect() take.
struct Address {
  Scheme scheme = Scheme::best;
  std::string host;  // for shm://, the name
  std::uint16_t port = 0;
  std::uint64_t listener_id = 0;  // unless it is 0, only the listener with this id will do at this address

  std::string to_string() const;
  bool operator==(const Address&) const = default;
};

inline constexpr std::size_t kMaxAddresses = 64;
inline constexpr std::size_t kMaxSources = 16;
inline constexpr std::size_t kMaxShmName = 80;

// Splits at commas and parses each entry. Throws bad_address.
std::vector<Address> parse_addresses(std::string_view list);

// A block of the allow list, or a single address.
class Cidr {
 public:
  static std::optional<Cidr> parse(std::string_view);
  static Cidr around(const SocketAddress&, const sockaddr* netmask);
  bool contains(const SocketAddress&) const;

 private:
  std::array<std::uint8_t, 16> ip_{};
  unsigned bits_ = 0;
  int family_ = AF_UNSPEC;
};

struct InterfaceAddress {
  std::string interface;
  SocketAddress address;
  bool up = false;
  Cidr subnet{};
};
// "eth0:1" is a second address of eth0.
std::string_view interface_of(const InterfaceAddress&);
// This host's addresses, with port 0. Asks the kernel on each call.
std::vector<InterfaceAddress> interface_addresses();
// Where the route to `peer` leaves from, with port 0. None, with errno set, on failure.
std::optional<SocketAddress> routed_source(const SocketAddress& peer);
// One address of each other interface that is on the subnet of `peer`, or else on that of `routed`, the
// address that the route to it leaves from.
std::vector<SocketAddress> other_sources(const std::vector<InterfaceAddress>&, const SocketAddress& peer,
                                         const SocketAddress& routed);

}  // namespace verbline::VERBLINE_ABI::detail
