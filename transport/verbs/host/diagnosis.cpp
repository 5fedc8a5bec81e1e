#include "transport/verbs/host/diagnosis.hpp"

#include <cerrno>

#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

Problem unusable(std::string what, std::string fix) {
  return {Cause::unusable, Errc::no_device, std::move(what), std::move(fix)};
}

Problem node_problem(const std::string& what, const std::string& node, int error) {
  const bool denied = error == EACCES;
  if (error == EMFILE || error == ENFILE) {
    return {Cause::no_resources, Errc::out_of_memory, fmt::format("{}: {}", what, errno_text(error)),
            "raise the limit with `ulimit -n`"};
  }
  return unusable(
      fmt::format("{}: {}: {}", what, node, errno_text(error)),
      denied ? fmt::format("give this user access with `chmod 666 {}`, as rdma-core's udev rules do", node)
             : fmt::format("give a container the node with `--device {}`, or on a host recreate it with "
                           "`udevadm trigger`",
                           node));
}

std::string port_text(const DeviceReport& device, const PortReport& port) {
  const std::string interface =
      port.interfaces.empty() ? "" : fmt::format(" ({})", port.interfaces.front().name);
  return fmt::format("port {} of {}{}", port.number, device.name, interface);
}

std::string interface_name(const PortReport& port) {
  return port.interfaces.empty() ? "INTERFACE" : port.interfaces.front().name;
}

std::string working_addresses(const HostReport& host) {
  const std::vector<SocketAddress> addresses = host.rdma_addresses();
  if (!addresses.empty()) return fmt::format("this host's RDMA addresses are {}", hosts_text(addresses));
  const auto problem = host_problem(host);
  return fmt::format("no other address would work, because {}",
                     problem ? problem->sentence() : "none has RDMA");
}

Problem loopback_problem(const HostReport& host, const SocketAddress& address) {
  return unusable(
      fmt::format("{}{}, and RDMA needs the address of an RDMA interface even within one host",
                  address.host(), address.is_wildcard() ? " names no host" : " belongs to interface lo"),
      working_addresses(host));
}

// `subject` leads up to the name of the interface.
std::optional<Problem> placement_problem(const HostReport& host, const Placement& at,
                                         const std::string& subject) {
  if (at.device == nullptr) {
    return unusable(fmt::format("{} interface {}, which has no RDMA device", subject, at.holder->interface),
                    working_addresses(host));
  }
  if (auto problem = device_problem(*at.device)) return problem;
  return port_problem(*at.device, *at.port);
}

}  // namespace

std::optional<Problem> kernel_problem(const HostReport& host) {
  if (host.devices.empty()) {
    return unusable("this host has no RDMA device",
                    "load the NIC's RDMA driver (such as `modprobe mlx5_ib`), or add a software device with "
                    "`rdma link add rxe0 type rxe netdev INTERFACE`");
  }
  if (host.cm_error == 0) return std::nullopt;
  if (!host.cm_module) return unusable("the kernel module rdma_ucm is not loaded", "run `modprobe rdma_ucm`");
  return node_problem("the RDMA connection manager cannot be opened", kCmNode, host.cm_error);
}

std::optional<Problem> device_problem(const DeviceReport& device) {
  if (device.opens()) return std::nullopt;
  if (device.node.empty()) {
    return unusable(
        fmt::format("the kernel module ib_uverbs is not loaded, so programs cannot use {}", device.name),
        "run `modprobe ib_uverbs`");
  }
  if (device.node_error != 0) {
    return node_problem(fmt::format("device {} cannot be opened", device.name), device.node,
                        device.node_error);
  }
  if (!device.why_no_verbs.empty()) {
    return unusable(fmt::format("device {} is present, but rdma-core cannot be opened: {}", device.name,
                                device.why_no_verbs),
                    "install it, as with `apt install librdmacm1 ibverbs-providers`, inside a container too");
  }
  if (device.static_verbs) {
    return unusable(
        fmt::format(
            "device {} is present, but this program links libibverbs statically, without its provider",
            device.name),
        "link the shared libibverbs and librdmacm, or add `-Wl,-u,verbs_provider_all` and what `pkg-config "
        "--static --libs librdmacm` prints");
  }
  return unusable(fmt::format("device {} is present, but its provider library is missing", device.name),
                  "run `apt install ibverbs-providers`, or install the vendor's, inside a container too");
}

std::optional<Problem> port_problem(const DeviceReport& device, const PortReport& port) {
  if (port.active()) return std::nullopt;
  Problem problem{
      Cause::no_route, Errc::no_device, port_text(device, port) + " is down",
      fmt::format("check the cable and the switch port, and run `ip link set {} up`", interface_name(port))};
  if (port.kind == FabricKind::infiniband && port.state != "DOWN") {
    problem.what = fmt::format("{} has a link, but no subnet manager has activated it (state {})",
                               port_text(device, port), port.state);
    problem.fix = "start one on the switch or on any host of the fabric with `systemctl start opensm`";
  }
  return problem;
}

std::optional<Problem> addressing_problem(const DeviceReport& device, const PortReport& port) {
  if (!port.addresses().empty()) return std::nullopt;
  if (port.kind == FabricKind::infiniband && port.interfaces.empty()) {
    return unusable(
        fmt::format("{} has no IPoIB interface, so no IP address leads to it", port_text(device, port)),
        "run `modprobe ib_ipoib` and give the new interface an address");
  }
  return unusable(fmt::format("{} has no IP address, or only a link-local one", port_text(device, port)),
                  fmt::format("run `ip address add ADDRESS/PREFIX dev {}`", interface_name(port)));
}

std::optional<Problem> stack_problem(const HostReport& host) {
  if (auto problem = kernel_problem(host)) return problem;
  return any_of(host.devices, &DeviceReport::opens) ? std::nullopt : device_problem(host.devices.front());
}

std::optional<Problem> host_problem(const HostReport& host) {
  if (auto problem = stack_problem(host)) return problem;
  if (!host.rdma_addresses().empty()) return std::nullopt;
  // A port that has been given an address is the one that is meant to work.
  std::optional<Problem> found;
  for (const DeviceReport& device : host.devices) {
    for (const PortReport& port : device.ports) {
      if (!port.addresses().empty())
        return device.opens() ? port_problem(device, port) : device_problem(device);
      if (!found) found = port.active() ? addressing_problem(device, port) : port_problem(device, port);
    }
  }
  return found ? found : unusable("no RDMA device has a port", "see `rdma link`");
}

std::optional<Problem> listen_problem(const HostReport& host, const SocketAddress& local) {
  if (auto problem = stack_problem(host)) return problem;
  if (local.is_wildcard()) return host.rdma_addresses(false).empty() ? host_problem(host) : std::nullopt;
  if (local.is_loopback()) return loopback_problem(host, local);
  const Placement at = place(host, local);
  if (at.holder == nullptr) {
    return Problem{Cause::unusable, Errc::bad_address,
                   fmt::format("{} is not an address of this host", local.host()), working_addresses(host)};
  }
  return placement_problem(host, at, fmt::format("{} belongs to", local.host()));
}

std::optional<Problem> route_problem(const HostReport& host, const SocketAddress& peer, const Route& route) {
  if (peer.is_loopback() || peer.is_wildcard()) return loopback_problem(host, peer);
  if (route.error == 0) return std::nullopt;
  Problem problem{
      Cause::no_route, Errc::unreachable,
      fmt::format("there is no route to {} ({})", peer.host(), errno_text(route.error)),
      fmt::format("check the address and `ip route get {}`; {}", peer.host(), working_addresses(host))};
  // A port that goes down takes its routes with it.
  for (const DeviceReport& device : host.devices) {
    for (const PortReport& port : device.ports) {
      const auto down = port.addresses().empty() ? std::nullopt : port_problem(device, port);
      if (!down) continue;
      problem.what += ", and " + down->what;
      problem.fix = down->fix;
      return problem;
    }
  }
  return problem;
}

std::optional<Problem> path_problem(const HostReport& host, const SocketAddress& peer, const Route& route) {
  const Placement at = place(host, route.source);
  if (at.holder == nullptr) return std::nullopt;
  const bool local = route.source.ip() == peer.ip();
  return placement_problem(
      host, at,
      local ? fmt::format("{} belongs to", peer.host()) : fmt::format("the route to {} uses", peer.host()));
}

std::optional<Problem> dial_problem(const HostReport& host, const SocketAddress& peer, const Route& route) {
  if (auto problem = stack_problem(host)) return problem;
  if (auto problem = route_problem(host, peer, route)) return problem;
  return path_problem(host, peer, route);
}

std::optional<Problem> source_problem(const HostReport& host, const SocketAddress& peer,
                                      const SocketAddress& from) {
  if (auto problem = stack_problem(host)) return problem;
  if (auto problem = route_problem(host, peer, {from})) return problem;
  auto problem = from.is_wildcard() ? loopback_problem(host, from) : listen_problem(host, from);
  if (!problem && from.family() != peer.family()) {
    problem = {Cause::unusable, Errc::bad_address, fmt::format("{} is of the other IP version", peer.host()),
               working_addresses(host)};
  }
  if (problem) problem->what = fmt::format("cannot dial from {}: {}", from.host(), problem->what);
  return problem;
}

std::optional<Problem> subnet_problem(const HostReport& host, const SocketAddress& local) {
  const SharedSubnet* shared =
      find_if(host.shared_subnets, [&](const SharedSubnet& each) { return each.address.ip() == local.ip(); });
  if (shared == nullptr) return std::nullopt;
  std::vector<std::string> flaws;
  std::vector<std::string> fixes;
  if (shared->arp_ignore != 1 && shared->arp_ignore != 2) {
    flaws.push_back(fmt::format("arp_ignore is {}", shared->arp_ignore));
    fixes.emplace_back("`sysctl net.ipv4.conf.all.arp_ignore=1`");
  }
  if (shared->arp_announce != 2) {
    flaws.push_back(fmt::format("arp_announce is {}", shared->arp_announce));
    fixes.emplace_back("`sysctl net.ipv4.conf.all.arp_announce=2`");
  }
  if (!shared->exit.empty() && shared->exit != shared->interface) {
    flaws.push_back(fmt::format("without source routing its packets leave by {}", shared->exit));
    fixes.push_back(fmt::format("`ip rule add from {} table N` with `ip route add SUBNET dev {} table N`",
                                local.host(), shared->interface));
  }
  if (flaws.empty()) return std::nullopt;
  return Problem{
      Cause::no_route, Errc::unreachable,
      fmt::format("{} ({}) shares its subnet with {}, so its traffic may reach the wrong NIC: {}",
                  shared->interface, local.host(), shared->other_interface, fmt::join(flaws, ", and ")),
      fmt::format("run {}", fmt::join(fixes, " and "))};
}

Problem memlock_problem(std::size_t limit, std::size_t needed) {
  return {Cause::no_resources, Errc::out_of_memory,
          fmt::format("RLIMIT_MEMLOCK is {}, and RDMA needs {}", size_text(limit), size_text(needed)),
          "raise it with `ulimit -l unlimited`, LimitMEMLOCK=infinity in a systemd unit, or `--ulimit "
          "memlock=-1` for a container"};
}

Problem host_silent(const SocketAddress& peer) {
  return {Cause::silence, Errc::unreachable, fmt::format("the host {} is silent", peer.host()),
          fmt::format("check that it is up and on this network with `ping {}`", peer.host())};
}

Problem path_unresolved(const SocketAddress& peer) {
  return {
      Cause::no_route, Errc::unreachable, fmt::format("the fabric gave no path to {}", peer.host()),
      "on InfiniBand, check with `sminfo` that a subnet manager runs, and that both hosts share a partition"};
}

Problem forked_during_look_up() {
  return unusable("this process was forked while librdmacm waited for ibacm, and its lock is still taken",
                  "fork before the parent dials, or exec");
}

Problem request_unanswered(const SocketAddress& peer) {
  return {
      Cause::silence, Errc::unreachable,
      fmt::format("the host {} does not answer RDMA connection requests", peer.host()),
      fmt::format("if `ping {}` works, its RDMA module or device is missing (run `verbline-doctor` there), "
                  "its program is stopped, or the network drops RDMA traffic (RoCE uses UDP port 4791)",
                  peer.host())};
}

Problem nobody_listening(const SocketAddress& peer, bool over_tcp) {
  const std::string_view also = over_tcp ? ", or that host's RDMA module or device is missing" : "";
  return {Cause::nobody_listening, Errc::unreachable,
          fmt::format("nobody is listening for RDMA at {}{}", peer.to_string(), also),
          "start the listener, or check the port with `rdma resource show cm_id` on that host"};
}

Problem foreign_listener(const SocketAddress& peer) {
  return {Cause::foreign_peer, Errc::version_mismatch,
          fmt::format("what listens at {} is not verbline over RDMA: it gave no reason for refusing",
                      peer.to_string()),
          "check the port, and that the listener is bound to this very address, with `rdma resource show "
          "cm_id` on that host"};
}

Problem absent_or_foreign_listener(const SocketAddress& peer) {
  Problem problem = nobody_listening(peer, false);
  problem.what += ", or what listens there is not verbline over RDMA";
  return problem;
}

Problem no_route_from(const SocketAddress& from, const SocketAddress& peer) {
  return {Cause::no_route, Errc::unreachable,
          fmt::format("there is no route from {} to {}", from.host(), peer.host()),
          fmt::format("check `ip route get {} from {}`", peer.host(), from.host())};
}

Problem ipv4_only(const SocketAddress& address) {
  return unusable(fmt::format("the RDMA device for {} has no IPv6", address.host()), "use an IPv4 address");
}

Problem packets_lost(std::string_view device, unsigned packet_bytes) {
  const std::string size =
      packet_bytes == 0 ? "" : fmt::format(", in packets of up to {} bytes", packet_bytes);
  return {Cause::transfer_error, Errc::unreachable,
          fmt::format("the peer stopped acknowledging what {} sends{}", device, size),
          "check that the peer and the path are up and, if only large messages fail, that both ends and "
          "every switch have the same MTU (`ip link show`, `ip link set INTERFACE mtu BYTES`)"};
}

std::string hosts_text(const std::vector<SocketAddress>& addresses) {
  return joined(addresses, ", ", &SocketAddress::host);
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
