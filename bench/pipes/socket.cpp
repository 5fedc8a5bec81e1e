#include "bench/pipes/socket.hpp"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/un.h>
#include <unistd.h>

#include <system_error>
#include <utility>

namespace bench::pipes {
namespace {

union Address {
  sockaddr any;
  sockaddr_in ip;
  sockaddr_un local;
};

Address parse(const std::string& text) {
  Address address{.local = {AF_UNIX, {}}};
  if (text.starts_with("shm://")) {
    text.copy(&address.local.sun_path[1], sizeof address.local.sun_path - 1);
    return address;
  }
  constexpr std::string_view kScheme = "tcp://";
  const std::size_t colon = text.rfind(':');
  address.ip = {AF_INET, 0, {}, {}};
  if (!text.starts_with(kScheme) ||
      inet_pton(AF_INET, text.substr(kScheme.size(), colon - kScheme.size()).c_str(), &address.ip.sin_addr) !=
          1)
    throw std::invalid_argument("the address must be tcp://IPV4:PORT or shm://NAME");
  address.ip.sin_port = htons(static_cast<std::uint16_t>(std::stoul(text.substr(colon + 1))));
  return address;
}

void switch_on(int fd, int level, int option) {
  const int on = 1;
  checked(setsockopt(fd, level, option, &on, sizeof on), "setsockopt");
}

}  // namespace

long checked(long result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

Socket::Socket(const Options& options) {
  const Address address = parse(options.address);
  fd_ = static_cast<int>(checked(socket(address.any.sa_family, SOCK_STREAM, 0), "socket"));
  if (options.serves) {
    switch_on(fd_, SOL_SOCKET, SO_REUSEADDR);
    checked(bind(fd_, &address.any, sizeof address.local), "bind");
    checked(listen(fd_, 1), "listen");
    say_listening();
    close(std::exchange(fd_,
                        static_cast<int>(checked(accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC), "accept"))));
  } else {
    checked(connect(fd_, &address.any, sizeof address.local), "connect");
  }
  if (address.any.sa_family == AF_INET) switch_on(fd_, IPPROTO_TCP, TCP_NODELAY);
}

Socket::~Socket() { close(fd_); }

void Socket::write(const void* data, std::size_t size) const {
  for (std::span rest(static_cast<const char*>(data), size); !rest.empty();) {
    const long sent = checked(send(fd_, rest.data(), rest.size(), MSG_NOSIGNAL), "send");
    rest = rest.subspan(static_cast<std::size_t>(sent));
  }
}

void Socket::read(void* data, std::size_t size) const {
  for (std::span rest(static_cast<char*>(data), size); !rest.empty();) {
    const long got = checked(recv(fd_, rest.data(), rest.size(), MSG_WAITALL), "recv");
    if (got == 0) throw std::runtime_error("the other end has gone");
    rest = rest.subspan(static_cast<std::size_t>(got));
  }
}

std::string Socket::swap(const std::string& ours) const {
  std::size_t size = ours.size();
  write(&size, sizeof size);
  write(ours.data(), size);
  read(&size, sizeof size);
  std::string theirs(size, '\0');
  read(theirs.data(), size);
  return theirs;
}

bool Socket::is_readable() const {
  pollfd readable{fd_, POLLIN, 0};
  return checked(poll(&readable, 1, 0), "poll") != 0;
}

}  // namespace bench::pipes
