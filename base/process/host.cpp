#include "base/process/host.hpp"

#include <sys/stat.h>

#include <cerrno>

#include "base/descriptor.hpp"
#include "base/process/abstract_address.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

// No shm:// name has a colon, so these collide with none.
AbstractAddress mark_of(std::uint64_t instance) {
  return AbstractAddress(fmt::format("alive:{:016x}", instance));
}

// A datagram socket that takes no datagrams. Sending it one fails, and the error says whether it exists.
class SocketMark final : public Mark {
 public:
  explicit SocketMark(Descriptor socket) : socket_(std::move(socket)) {}

  bool is_held(std::uint64_t instance) const override { return probe(instance) == EPIPE; }
  bool is_gone(std::uint64_t instance) const override { return probe(instance) == ECONNREFUSED; }

 private:
  int probe(std::uint64_t instance) const {
    const AbstractAddress address = mark_of(instance);
    return sendto(socket_.get(), "", 0, MSG_NOSIGNAL, address.get(), address.size()) < 0 ? errno : 0;
  }

  const Descriptor socket_;
};

}  // namespace

std::uint64_t network_namespace() {
  struct stat status {};
  return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

std::uint64_t host_id() {
  const std::string boot = read_kernel_file("/proc/sys/kernel/random/boot_id");
  const std::uint64_t network = network_namespace();
  return boot.empty() || network == 0 ? 0 : fingerprint_of(fmt::format("{}{}", boot, network));
}

std::unique_ptr<Mark> hold_mark(std::uint64_t instance) {
  const AbstractAddress address = mark_of(instance);
  auto mark = Descriptor::open([] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!mark || shutdown(mark.get(), SHUT_RD) != 0 || bind(mark.get(), address.get(), address.size()) != 0)
    return nullptr;
  return std::make_unique<SocketMark>(std::move(mark));
}

}  // namespace verbline::VERBLINE_ABI::detail
