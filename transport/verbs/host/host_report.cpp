#include "transport/verbs/host/host_report.hpp"

#include <charconv>
#include <set>

#include "base/ranges.hpp"
#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {
namespace {

constexpr const char* kDevices = "/sys/class/infiniband";
constexpr const char* kNodes = "/sys/class/infiniband_verbs";
constexpr const char* kInterfaces = "/sys/class/net";
// GID tables have up to a thousand entries, each a file. They fill from the front, but deleted addresses
// leave holes of any length.
constexpr unsigned kUsualGidGap = 16;
enum class GidScan { front, whole };

unsigned number_in(std::string_view digits) {
  unsigned number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

// "4: ACTIVE" gives "ACTIVE".
std::string label_in(const std::string& line) { return line.substr(line.find(' ') + 1); }

std::string without_colons(std::string hex) {
  std::erase(hex, ':');
  return hex;
}

class PortReader {
 public:
  PortReader(const HostSource& source, const std::string& device_path, const std::string& number)
      : source_(source), device_path_(device_path), path_(fmt::format("{}/ports/{}", device_path, number)) {
    port_.number = number_in(number);
  }

  PortReport read(const std::vector<InterfaceAddress>& addresses, GidScan scan) && {
    port_.state = label_in(source_.read(path_ + "/state"));
    if (source_.read(path_ + "/link_layer") == "InfiniBand") port_.kind = FabricKind::infiniband;
    if (label_in(source_.read(device_path_ + "/node_type")) == "RNIC") port_.kind = FabricKind::iwarp;
    read_gids(port_.kind == FabricKind::roce ? scan : GidScan::front);
    if (port_.kind != FabricKind::roce) match_hardware_addresses();
    if (names_.empty()) name_interface(source_.read(device_path_ + "/parent"));  // Soft-RoCE without a GID
    for (const std::string& name : names_) {
      InterfaceReport& report = port_.interfaces.emplace_back(InterfaceReport{name});
      report.mtu = number_in(source_.read(fmt::format("{}/{}/mtu", kInterfaces, name)));
      for (const InterfaceAddress& entry : addresses)
        if (interface_of(entry) == name) report.addresses.push_back(entry.address);
    }
    return std::move(port_);
  }

 private:
  void name_interface(const std::string& name) {
    if (!name.empty()) names_.insert(name);
  }

  void read_gids(GidScan scan) {
    unsigned end = 0;
    if (scan == GidScan::whole)
      for (const std::string& name : source_.list(path_ + "/gids")) end = std::max(end, number_in(name) + 1);
    for (unsigned index = 0, gap = 0; index < end || gap < kUsualGidGap; ++index, ++gap) {
      const auto gid = SocketAddress::numeric(source_.read(fmt::format("{}/gids/{}", path_, index)), 0);
      if (!gid || gid->is_wildcard()) continue;
      gap = 0;
      add_once(port_.gids, *gid);
      name_interface(source_.read(fmt::format("{}/gid_attrs/ndevs/{}", path_, index)));
    }
  }

  // An IPoIB address ends in the port's GUID, and an iWARP GID begins with the MAC address.
  void match_hardware_addresses() {
    constexpr std::size_t kGidDigits = 32;
    constexpr std::size_t kMacDigits = 12;
    const std::string gid = without_colons(source_.read(path_ + "/gids/0"));
    if (gid.size() != kGidDigits) return;
    for (const std::string& name : source_.list(kInterfaces)) {
      const std::string address =
          without_colons(source_.read(fmt::format("{}/{}/address", kInterfaces, name)));
      const bool matches = port_.kind == FabricKind::iwarp ? address == gid.substr(0, kMacDigits)
                                                           : address.ends_with(gid.substr(kGidDigits / 2));
      if (matches) name_interface(name);
    }
  }

  const HostSource& source_;
  std::string device_path_;
  std::string path_;
  PortReport port_;
  std::set<std::string> names_;
};

DeviceReport read_device(const HostSource& source, const std::string& name, const HostReport& host,
                         GidScan scan) {
  DeviceReport device{name};
  const std::string path = fmt::format("{}/{}", kDevices, name);
  for (const std::string& node : source.list(kNodes)) {
    if (source.read(fmt::format("{}/{}/ibdev", kNodes, node)) == name)
      device.node = "/dev/infiniband/" + node;
  }
  if (!device.node.empty()) device.node_error = source.open_error(device.node);
  device.soft_iwarp = is_soft_iwarp(source, path);
  for (const std::string& number : source.list(path + "/ports"))
    device.ports.push_back(PortReader(source, path, number).read(host.addresses, scan));
  return device;
}

// True if the rest of the GID tables has nothing to say about this host's addresses.
bool all_addresses_found(const HostReport& host) {
  return all_of(host.addresses, [&](const InterfaceAddress& entry) {
    if (entry.address.is_loopback() || entry.address.is_link_local()) return true;
    const PortReport* port = place(host, entry.address).port;
    const auto same = [&](const SocketAddress& gid) { return gid.ip() == entry.address.ip(); };
    return port != nullptr && (port->kind != FabricKind::roce || any_of(port->gids, same));
  });
}

// The kernel goes by the greater of the two.
unsigned arp_setting(const HostSource& source, const std::string& interface, std::string_view name) {
  const auto of = [&](std::string_view folder) {
    return number_in(source.read(fmt::format("/proc/sys/net/ipv4/conf/{}/{}", folder, name)));
  };
  return std::max(of("all"), of(interface));
}

std::vector<SharedSubnet> find_shared_subnets(const HostSource& source, const HostReport& host) {
  std::vector<SharedSubnet> found;
  for (const InterfaceAddress& entry : host.addresses) {
    const std::string interface(interface_of(entry));
    const InterfaceAddress* other = find_if(host.addresses, [&](const InterfaceAddress& each) {
      return each.up && interface_of(each) != interface && entry.subnet.contains(each.address);
    });
    if (other == nullptr || !entry.up || entry.address.family() != AF_INET ||
        place(host, entry.address).port == nullptr)
      continue;
    found.push_back({interface, entry.address, std::string(interface_of(*other)),
                     arp_setting(source, interface, "arp_ignore"),
                     arp_setting(source, interface, "arp_announce"), source.exit_of(entry)});
  }
  return found;
}

}  // namespace

std::vector<SocketAddress> PortReport::addresses() const {
  std::vector<SocketAddress> found;
  for (const InterfaceReport& interface : interfaces) {
    for (const SocketAddress& address : interface.addresses)
      if (!address.is_link_local() && !address.is_loopback()) found.push_back(address);
  }
  return found;
}

std::vector<SocketAddress> HostReport::rdma_addresses(bool active_only) const {
  std::vector<SocketAddress> found;
  for (const DeviceReport& device : devices) {
    for (const PortReport& port : device.ports) {
      if (!device.opens() || (active_only && !port.active())) continue;
      for (const SocketAddress& address : port.addresses()) add_once(found, address);
    }
  }
  return found;
}

bool has_rdma_device(const HostSource& source) { return !source.list(kDevices).empty(); }

bool is_soft_iwarp(const HostSource& source, const std::string& device_path) {
  return source.read(device_path + "/node_desc").starts_with("Software iWARP");
}

// The first GID of a bond's device belongs to the bond itself, whatever VLANs lie on it.
unsigned bonded_ports(const HostSource& source, const std::string& device_path) {
  const std::string bond =
      fmt::format("{}/{}/bonding/", kInterfaces, source.read(device_path + "/ports/1/gid_attrs/ndevs/0"));
  if (source.read(bond + "mode").starts_with("active-backup")) return 1;
  return 1 + static_cast<unsigned>(std::ranges::count(source.read(bond + "slaves"), ' '));
}

// Its socket, and the files that hold its port and process id, all begin so.
bool ibacm_runs(const HostSource& source) {
  return any_of(source.list("/run"), [](const std::string& name) { return name.starts_with("ibacm"); });
}

HostReport inspect(const HostSource& source) {
  HostReport host;

  const std::vector<std::string> names = source.list(kDevices);
  if (names.empty()) return host;
  host.memlock = source.memlock();
  host.addresses = source.addresses();
  host.cm_error = source.open_error(kCmNode);
  host.cm_module = !source.read("/sys/class/misc/rdma_cm/abi_version").empty();
  const std::vector<std::string> provided = source.verbs_devices();
  for (const GidScan scan : {GidScan::front, GidScan::whole}) {
    host.devices.clear();
    for (const std::string& name : names) {
      DeviceReport& device = host.devices.emplace_back(read_device(source, name, host, scan));
      device.has_provider = std::find(provided.begin(), provided.end(), name) != provided.end();
      device.static_verbs = !device.has_provider && source.verbs_is_static();
      if (!device.has_provider) device.why_no_verbs = source.why_no_verbs();
    }
    if (all_addresses_found(host)) break;
  }
  host.shared_subnets = find_shared_subnets(source, host);
  return host;
}

Placement place(const HostReport& host, const SocketAddress& local) {
  const auto* holder = find_if(
      host.addresses, [&](const InterfaceAddress& entry) { return entry.address.ip() == local.ip(); });
  if (holder == nullptr) return {};
  Placement found{holder};
  for (const DeviceReport& device : host.devices) {
    for (const PortReport& port : device.ports) {
      for (const InterfaceReport& interface : port.interfaces) {
        const bool better = found.device == nullptr || !found.device->opens();
        if (better && interface.name == interface_of(*holder)) found = {holder, &device, &port, &interface};
      }
    }
  }
  return found;
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
