#include "transport/tcp/tcp_socket.hpp"

#include <netinet/tcp.h>

#include <cerrno>

#include "base/text.hpp"
#include "transport/socket/accept_thread.hpp"
#include "transport/socket/socket_link.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

void set_option(int socket, int level, int option, int value) {
  (void)setsockopt(socket, level, option, &value, sizeof value);
}

// Accepted sockets inherit these options. Empty, with errno set, on failure.
Descriptor open_tcp_socket(int family, const Config& config) {
  auto socket = Descriptor::open(
      [&] { return ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_TCP); });
  if (!socket) return socket;
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  // On dialled sockets too, or one in TIME_WAIT would keep a later listener from its port.
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (family == AF_INET6) set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set_traffic_class(socket.get(), config);
  return socket;
}

// Routes look only at the destination, so with two NICs on a subnet everything would leave by the first.
// Beyond the subnet the routes decide, since the source's own interface may lead nowhere. Before Linux 5.7
// this takes CAP_NET_RAW.
void leave_by_interface_of(int socket, const SocketAddress& source, const SocketAddress& peer) {
  const std::vector<InterfaceAddress> own = interface_addresses();
  const auto holder_of = [&](const SocketAddress& address) {
    return find_if(own, [&](const InterfaceAddress& each) { return each.address == address.with_port(0); });
  };
  const InterfaceAddress* holder = holder_of(source);
  if (holder == nullptr || !holder->subnet.contains(peer) || holder_of(peer) != nullptr) return;
  const std::string_view name = interface_of(*holder);
  if (name == "lo") return;  // a service address, which any NIC may carry
  (void)setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, name.data(), static_cast<socklen_t>(name.size()));
}

std::optional<Fault> bind_source(int socket, const Target& target) {
  const SocketAddress source = target.from.with_port(0);
  const auto unusable = [&](std::string_view why) {
    return Fault{Cause::unusable, Errc::bad_address,
                 fmt::format("cannot dial from {}: {}", source.host(), why)};
  };
  if (source.family() != target.socket.family()) return unusable("one address is IPv4 and the other IPv6");
  // Leaves the port to connect(), which can use each one for many peers.
  set_option(socket, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (bind(socket, source.get(), source.size()) != 0) {
    if (errno != EADDRNOTAVAIL && errno != ENODEV) return socket_fault(errno);
    return unusable("it is not an address of this host; ip address lists those");
  }
  leave_by_interface_of(socket, source, target.socket);
  return std::nullopt;
}

// Dialling a free local port in the ephemeral range can pick that same port to dial from.
bool met_itself(int socket, const SocketAddress& target) {
  const SocketAddress local = SocketAddress::of_socket(socket);
  if (local.port() != target.port() || (local.ip() != target.ip() && !target.is_wildcard())) return false;
  const linger reset{1, 0};  // no TIME_WAIT, which would keep the port from the real listener
  (void)setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  return true;
}

}  // namespace

// An IPv6 socket needs both, since it also carries IPv4.
void set_traffic_class(int socket, const Config& config) {
  if (!config.traffic_class) return;
  set_option(socket, IPPROTO_IP, IP_TOS, *config.traffic_class);
  set_option(socket, IPPROTO_IPV6, IPV6_TCLASS, *config.traffic_class);
}

Descriptor listen_on_tcp(const SocketAddress& address, const Config& config) {
  Descriptor socket = open_tcp_socket(address.family(), config);
  if (!socket || bind(socket.get(), address.get(), address.size()) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    const int error = errno;
    throw_listen_error(fmt::format("tcp://{}", address.to_string()), error);
  }
  return socket;
}

std::variant<Descriptor, Fault> dial_tcp(const Target& target, const Config& config) {
  Descriptor socket = open_tcp_socket(target.socket.family(), config);
  if (!socket) return socket_fault(errno);
  if (target.from.family() != AF_UNSPEC) {
    if (auto fault = bind_source(socket.get(), target)) return std::move(*fault);
  }
  if (connect(socket.get(), target.socket.get(), target.socket.size()) != 0 && errno != EINPROGRESS)
    return socket_fault(errno);
  if (met_itself(socket.get(), target.socket)) return socket_fault(ECONNREFUSED);
  return socket;
}

Duration time_without_progress(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return forever;
  const Duration since_data = std::chrono::milliseconds(info.tcpi_last_data_recv);
  if (info.tcpi_unacked == 0) return since_data;
  // On a congested path, a segment that is lost a few times in a row takes this long to get through.
  const Duration resending = std::min<Duration>(24 * std::chrono::microseconds(info.tcpi_rtt), 10s);
  const Duration since_ack = std::chrono::milliseconds(info.tcpi_last_ack_recv);
  return std::min(since_data, std::max(since_ack - resending, Duration::zero()));
}

std::uint64_t digest_of_ends(int socket) {
  sockaddr_in6 peer{};
  socklen_t size = sizeof peer;
  if (getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return 0;
  const auto end = [](const SocketAddress& address) { return pack(address.ip(), address.port()); };
  const ByteVector ours = end(SocketAddress::of_socket(socket));
  const ByteVector theirs = end(SocketAddress(reinterpret_cast<const sockaddr*>(&peer)));
  return fingerprint_of(chars_of(ours)) + fingerprint_of(chars_of(theirs));
}

}  // namespace verbline::VERBLINE_ABI::detail
