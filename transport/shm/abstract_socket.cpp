#include "transport/shm/abstract_socket.hpp"

#include <cerrno>

#include "base/process/abstract_address.hpp"
#include "base/text.hpp"
#include "transport/socket/accept_thread.hpp"
#include "transport/socket/socket_link.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// A NAME holds no colon, so it never collides with a socket address.
std::string name_of(const Target& target) {
  return target.name.empty() ? target.socket.to_string() : target.name;
}

Descriptor open_socket() {
  return Descriptor::open([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

bool is_this_host(const SocketAddress& address) {
  if (address.is_loopback() || address.is_wildcard()) return true;
  return any_of(interface_addresses(),
                [&](const InterfaceAddress& entry) { return entry.address == address.with_port(0); });
}

// The listeners that TCP would choose between, in its order.
std::vector<std::string> names_to_try(const Target& target) {
  if (!target.name.empty()) return {target.name};
  const SocketAddress& address = target.socket;
  const bool is_v4 = address.family() == AF_INET;
  std::vector<std::string> names{address.is_wildcard()
                                     ? fmt::format("{}{}", is_v4 ? "127.0.0.1:" : "[::1]:", address.port())
                                     : address.to_string()};
  if (is_v4) names.push_back(fmt::format("0.0.0.0:{}", address.port()));
  names.push_back(fmt::format("[::]:{}", address.port()));
  return names;
}

}  // namespace

std::string shm_address_text(const Target& target) { return fmt::format("shm://{}", name_of(target)); }

Descriptor listen_on_abstract_socket(const Target& target) {
  const AbstractAddress address(name_of(target));
  Descriptor socket = open_socket();
  if (!socket || bind(socket.get(), address.get(), address.size()) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    const int error = errno;
    throw_listen_error(shm_address_text(target), error);
  }
  return socket;
}

std::variant<Descriptor, Fault> dial_abstract_socket(const Target& target, const UserCheck& users,
                                                     bool any_user) {
  if (target.name.empty() && !is_this_host(target.socket))
    return Fault{Cause::unusable, Errc::unreachable, fmt::format("{} is another host", target.socket.host())};
  Descriptor socket = open_socket();
  if (!socket) return socket_fault(errno);
  for (const std::string& name : names_to_try(target)) {
    const AbstractAddress address(name);
    if (connect(socket.get(), address.get(), address.size()) != 0) {
      if (errno == ECONNREFUSED) continue;
      if (errno != EAGAIN) return socket_fault(errno);
      return Fault{Cause::silence, Errc::unreachable, "the listener has too many connections waiting"};
    }
    const uid_t user = peer_credentials(socket.get()).uid;
    if (any_user || users.same(user, geteuid())) return socket;
    return Fault{Cause::unusable, Errc::refused,
                 fmt::format("the listener belongs to {} and we are {}; to share memory between "
                             "users, set Config::shm_any_user on both sides",
                             users.describe(user), users.describe(geteuid()))};
  }
  return socket_fault(ECONNREFUSED);
}

ucred peer_credentials(int socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  (void)getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace verbline::VERBLINE_ABI::detail
