#pragma once
#include <cstddef>

#include "base/address.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

struct Memlock {
  std::size_t limit = SIZE_MAX;  // RLIMIT_MEMLOCK
  bool privileged = false;       // holds CAP_IPC_LOCK where the kernel honours it

  // Soft-iWARP applies the limit to everyone.
  std::size_t allowance(bool soft_iwarp) const { return privileged && !soft_iwarp ? SIZE_MAX : limit; }
};

// Where the routing table would send a packet from.
struct Route {
  SocketAddress source{};
  int error = 0;
};

// Everything that a diagnosis reads from the host, so that tests can stand in for states they cannot produce.
class HostSource : public Interface {
 public:
  // The first line of a file; empty if it cannot be read.
  virtual std::string read(const std::string& path) const = 0;
  // The names in a directory, sorted.
  virtual std::vector<std::string> list(const std::string& path) const = 0;
  // 0 if a device node opens for reading and writing, else errno.
  virtual int open_error(const std::string& path) const = 0;
  // The devices for which libibverbs finds a node and a provider library.
  virtual std::vector<std::string> verbs_devices() const = 0;
  // A libibverbs that is part of the program loads no provider library.
  virtual bool verbs_is_static() const { return false; }
  virtual std::string why_no_verbs() const { return {}; }  // if rdma-core cannot be opened
  virtual std::vector<InterfaceAddress> addresses() const = 0;
  virtual Route route_to(const SocketAddress&) const = 0;  // sends nothing
  // The interface by which an IPv4 packet from `source` to its own subnet would leave; empty if that is not
  // known.
  virtual std::string exit_of(const InterfaceAddress& /*source*/) const { return {}; }
  virtual Memlock memlock() const = 0;
};

const HostSource& this_host();

}  // namespace verbline::VERBLINE_ABI::detail::verbs
