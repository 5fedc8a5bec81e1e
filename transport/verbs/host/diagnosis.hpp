// Why RDMA does not work, and what to do about it. The library's errors and verbline-doctor share these
// words.
#pragma once
#include <optional>

#include "transport/transport.hpp"
#include "transport/verbs/host/host_report.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

struct Problem {
  Cause cause;
  Errc errc;
  std::string what;
  std::string fix;

  std::string sentence() const { return what + "; " + fix; }
  Fault fault() const { return {cause, errc, sentence()}; }
  Error error() const { return {errc, sentence()}; }
};

// Each of these gives nothing when all is well.
std::optional<Problem> kernel_problem(const HostReport&);  // no device, or no rdma_cm
std::optional<Problem> device_problem(const DeviceReport&);
std::optional<Problem> port_problem(const DeviceReport&, const PortReport&);
std::optional<Problem> addressing_problem(const DeviceReport&, const PortReport&);
// What keeps rdma-core from using any device at all.
std::optional<Problem> stack_problem(const HostReport&);
// What keeps every port from carrying traffic.
std::optional<Problem> host_problem(const HostReport&);
std::optional<Problem> listen_problem(const HostReport&, const SocketAddress& local);
std::optional<Problem> route_problem(const HostReport&, const SocketAddress& peer, const Route&);
// Of the device that a route leads through.
std::optional<Problem> path_problem(const HostReport&, const SocketAddress& peer, const Route&);
std::optional<Problem> dial_problem(const HostReport&, const SocketAddress& peer,
                                    const Route&);  // any of these
// Of a dial whose source is given.
std::optional<Problem> source_problem(const HostReport&, const SocketAddress& peer,
                                      const SocketAddress& from);

// Of a local address on a subnet that two interfaces share, where Linux by default mixes their traffic up.
std::optional<Problem> subnet_problem(const HostReport&, const SocketAddress& local);

Problem memlock_problem(std::size_t limit, std::size_t needed);
Problem host_silent(const SocketAddress& peer);
Problem path_unresolved(const SocketAddress& peer);
Problem forked_during_look_up();
Problem request_unanswered(const SocketAddress& peer);
Problem nobody_listening(const SocketAddress& peer, bool over_tcp);
Problem foreign_listener(const SocketAddress& peer);
Problem absent_or_foreign_listener(const SocketAddress& peer);
Problem no_route_from(const SocketAddress& from, const SocketAddress& peer);
Problem ipv4_only(const SocketAddress&);
// `packet_bytes` is 0 where TCP chooses it.
Problem packets_lost(std::string_view device, unsigned packet_bytes);

std::string hosts_text(const std::vector<SocketAddress>&);  // "192.0.2.1, 2001:db8::1"

}  // namespace verbline::VERBLINE_ABI::detail::verbs
