#include "tests/support/raw_socket.hpp"

#include <poll.h>
#include <sys/un.h>

#include <cstring>
#include <system_error>

#include "base/address.hpp"

namespace verbline::test {
namespace {

void check_call(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

struct NativeAddress {
  explicit NativeAddress(const std::string& text) {
    const detail::Address address = detail::parse_addresses(text).front();
    if (address.scheme == detail::Scheme::shm) {
      sockaddr_un local{AF_UNIX, {}};
      const std::size_t length =
          ("verbline/" + address.host).copy(&local.sun_path[1], sizeof local.sun_path - 1);
      assign(&local, offsetof(sockaddr_un, sun_path) + 1 + length);
    } else {
      const auto numeric = detail::SocketAddress::numeric(address.host, address.port).value();
      assign(numeric.get(), numeric.size());
    }
  }
  void assign(const void* bytes, std::size_t count) {
    std::memcpy(&storage, bytes, count);
    size = static_cast<socklen_t>(count);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int open() const { return socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0); }

  sockaddr_storage storage{};
  socklen_t size = 0;
};

}  // namespace

bool becomes_readable(int fd, std::chrono::milliseconds within) {
  pollfd wanted{fd, POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(within.count())) == 1;
}

RawSocket::RawSocket(int socket) : socket_(socket) { check_call(socket >= 0, "cannot open a socket"); }

RawSocket RawSocket::dial(const std::string& address) {
  const NativeAddress native(address);
  RawSocket dialled(native.open());
  check_call(connect(dialled.fd(), native.get(), native.size) == 0, "cannot dial " + address);
  return dialled;
}

RawSocket RawSocket::listen(const std::string& address) {
  const NativeAddress native(address);
  RawSocket listening(native.open());
  const int reuse = 1;
  setsockopt(listening.fd(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  check_call(bind(listening.fd(), native.get(), native.size) == 0 && ::listen(listening.fd(), 16) == 0,
             "cannot listen on " + address);
  return listening;
}

void RawSocket::send(std::string_view bytes) const {
  (void)::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

RawSocket RawSocket::accept() const {
  await_input();
  return RawSocket(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
}

std::string RawSocket::receive() const {
  await_input();
  std::string bytes(4096, '\0');
  const ssize_t got = recv(fd(), bytes.data(), bytes.size(), 0);
  bytes.resize(got > 0 ? static_cast<std::size_t>(got) : 0);
  return bytes;
}

void RawSocket::await_close() const {
  while (!receive().empty()) {
  }
}

void RawSocket::await_input() const {
  if (!becomes_readable(fd(), std::chrono::seconds(30))) {
    throw std::system_error(ETIMEDOUT, std::generic_category(), "the peer neither sent nor closed");
  }
}

}  // namespace verbline::test
