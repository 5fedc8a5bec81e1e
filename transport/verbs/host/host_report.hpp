// What sysfs says about this host's RDMA devices. It explains failures; rdma_cm alone chooses devices.
#pragma once

#include "transport/verbs/host/host_source.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

inline constexpr const char* kCmNode = "/dev/infiniband/rdma_cm";

enum class FabricKind { roce, infiniband, iwarp };

struct InterfaceReport {
  std::string name;
  unsigned mtu = 0;
  std::vector<SocketAddress> addresses{};
};

struct PortReport {
  unsigned number = 0;
  FabricKind kind = FabricKind::roce;
  std::string state{};  // DOWN, INIT, ARMED or ACTIVE
  std::vector<SocketAddress> gids{};
  std::vector<InterfaceReport> interfaces{};

  bool active() const { return state.starts_with("ACTIVE"); }
  std::vector<SocketAddress> addresses() const;  // but for link-local and loopback ones
};

struct DeviceReport {
  std::string name;
  std::string node{};  // empty when the kernel offers none
  int node_error = 0;
  bool has_provider = false;
  bool static_verbs = false;   // why it has none
  std::string why_no_verbs{};  // likewise
  bool soft_iwarp = false;
  std::vector<PortReport> ports{};

  bool opens() const { return !node.empty() && node_error == 0 && has_provider; }
};

// An RDMA interface's IPv4 address whose subnet another interface is on too.
struct SharedSubnet {
  std::string interface;
  SocketAddress address;
  std::string other_interface;
  unsigned arp_ignore = 0;
  unsigned arp_announce = 0;
  std::string exit{};  // the interface by which its packets leave, if that is known
};

struct HostReport {
  std::vector<DeviceReport> devices;
  bool cm_module = false;
  int cm_error = 0;  // of opening kCmNode
  std::vector<InterfaceAddress> addresses;
  Memlock memlock;
  std::vector<SharedSubnet> shared_subnets;

  // The addresses of the devices that open: of active ports only, or of all.
  std::vector<SocketAddress> rdma_addresses(bool active_only = true) const;
};

// Which interface holds a local address, and which port serves that. Each is null if there is none.
struct Placement {
  const InterfaceAddress* holder = nullptr;
  const DeviceReport* device = nullptr;
  const PortReport* port = nullptr;
  const InterfaceReport* interface = nullptr;
};

// One directory listing; rdma-core is not woken on a host that has nothing for it.
bool has_rdma_device(const HostSource&);
bool is_soft_iwarp(const HostSource&, const std::string& device_path);
// How many ports carry the device's traffic at once: more than 1 if it stands for a bond that spreads it.
unsigned bonded_ports(const HostSource&, const std::string& device_path);
bool ibacm_runs(const HostSource&);  // the daemon that librdmacm asks for paths
HostReport inspect(const HostSource&);
Placement place(const HostReport&, const SocketAddress& local);

}  // namespace verbline::VERBLINE_ABI::detail::verbs
