#include "tools/doctor/host_checks.hpp"

#include "base/text.hpp"

namespace verbline::doctor {
namespace {

namespace verbs = detail::verbs;

constexpr std::size_t kAmpleMemlock = 8 << 20;

std::string_view kind_name(verbs::FabricKind kind) {
  if (kind == verbs::FabricKind::infiniband) return "InfiniBand";
  return kind == verbs::FabricKind::roce ? "RoCE" : "iWARP";
}

class HostExaminer {
 public:
  explicit HostExaminer(const verbs::HostReport& host)
      : host_(host), gravity_(host.rdma_addresses().empty() ? Verdict::failed : Verdict::warning) {}

  Examination run() && {
    if (const auto problem = verbs::kernel_problem(host_)) {
      result_.add("kernel", Verdict::failed, *problem);
    } else {
      result_.pass("kernel", fmt::format("rdma_ucm is loaded, and {} opens", verbs::kCmNode));
    }
    for (const verbs::DeviceReport& device : host_.devices) examine(device);
    for (const verbs::SharedSubnet& shared : host_.shared_subnets) examine(shared);
    if (!host_.devices.empty()) {
      examine_memlock();
      note_firewall();
    }
    return std::move(result_);
  }

 private:
  void examine(const verbs::DeviceReport& device) {
    if (auto problem = verbs::device_problem(device)) {
      if (gravity_ == Verdict::warning) problem->what += ", so it is skipped";
      return result_.add("device", gravity_, *problem);
    }
    result_.pass("device",
                 fmt::format("{} has its provider library, and {} opens", device.name, device.node));
    for (const verbs::PortReport& port : device.ports) examine(device, port);
  }

  void examine(const verbs::DeviceReport& device, const verbs::PortReport& port) {
    const std::string name = fmt::format("port {} of {}", port.number, device.name);
    if (const auto problem = verbs::port_problem(device, port))
      return result_.add("port", gravity_, *problem);
    const bool managed = port.kind == verbs::FabricKind::infiniband;
    result_.pass("port", fmt::format("{} is active ({}{}", name, kind_name(port.kind),
                                     managed ? ", with a subnet manager)" : ")"));
    if (const auto problem = verbs::addressing_problem(device, port))
      return result_.add("address", gravity_, *problem);
    result_.pass("address", fmt::format("{} has {}", name, verbs::hosts_text(port.addresses())));
    examine_gids(name, port);
    for (const verbs::InterfaceReport& interface : port.interfaces) {
      const bool must_match = port.kind == verbs::FabricKind::roce;
      result_.pass("mtu", fmt::format("{} has MTU {}{}", interface.name, interface.mtu,
                                      must_match ? ", which every peer and switch must allow too" : ""));
    }
  }

  void examine(const verbs::SharedSubnet& shared) {
    if (const auto problem = verbs::subnet_problem(host_, shared.address))
      return result_.add("subnet", Verdict::warning, *problem);
    result_.pass("subnet",
                 fmt::format("{} shares its subnet with {}, and ARP {} set up for that", shared.interface,
                             shared.other_interface, shared.exit.empty() ? "is" : "and the routes are"));
  }

  // On RoCE, the kernel derives a GID from each address.
  void examine_gids(const std::string& name, const verbs::PortReport& port) {
    for (const detail::SocketAddress& address : port.addresses()) {
      const auto same = [&](const detail::SocketAddress& gid) { return gid.ip() == address.ip(); };
      if (port.kind != verbs::FabricKind::roce || std::any_of(port.gids.begin(), port.gids.end(), same))
        continue;
      return result_.findings.push_back(
          {"gid", Verdict::warning, fmt::format("{} has no GID for {}", name, address.host()),
           "its table may be full: see `ibv_devinfo -v`, and remove unused addresses"});
    }
    result_.pass("gid",
                 fmt::format("{} has {}; the route chooses among them", name, verbs::hosts_text(port.gids)));
  }

  void examine_memlock() {
    const auto soft = [](const verbs::DeviceReport& device) { return device.soft_iwarp; };
    const std::size_t limit =
        host_.memlock.allowance(std::any_of(host_.devices.begin(), host_.devices.end(), soft));
    if (limit < kAmpleMemlock)
      return result_.add("memlock", Verdict::warning, verbs::memlock_problem(limit, kAmpleMemlock));
    result_.pass("memlock", limit == SIZE_MAX
                                ? "this process may lock any amount of memory"
                                : fmt::format("this process may lock {}; larger messages are copied",
                                              detail::size_text(limit)));
  }

  void note_firewall() {
    const auto bypasses = [](const verbs::DeviceReport& device) { return !device.soft_iwarp; };
    if (std::none_of(host_.devices.begin(), host_.devices.end(), bypasses)) return;
    result_.findings.push_back({"firewall", Verdict::note,
                                "iptables and nftables rules do not guard a listener on rdma://",
                                "admit peers with the allow list (Config::allow) and Config::secret"});
  }

  const verbs::HostReport& host_;
  const Verdict gravity_;
  Examination result_{"this host"};
};

}  // namespace

Examination examine_host(const verbs::HostReport& host) { return HostExaminer(host).run(); }

}  // namespace verbline::doctor
