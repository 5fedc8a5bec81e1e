#pragma once
#include "tools/doctor/finding.hpp"

namespace verbline::doctor {

struct WalkOptions {
  std::string secret{};
  Duration timeout = std::chrono::seconds(5);  // for each step
  std::optional<Tls> tls{};
  std::string expect_identity{};
};

// Name, route, device, connect, handshake, a small and a large transfer; it stops at the first that fails.
Examination walk_to(const detail::Address&, const detail::verbs::HostSource&, const WalkOptions&);

// Sends a message to this process through one of the host's RDMA addresses.
Finding try_loopback(const detail::SocketAddress& local, const WalkOptions&);

}  // namespace verbline::doctor
