// States of a host that no guest can produce, as the doctor and the library's errors explain them.
#include <map>
#include <set>

#include "tests/verbs/mentions.hpp"
#include "tools/doctor/host_checks.hpp"
#include "tools/doctor/peer_walk.hpp"

namespace verbline::test {
namespace {

namespace verbs = detail::verbs;
using detail::SocketAddress;
using doctor::Verdict;

SocketAddress host_address(const std::string& host) { return SocketAddress::numeric(host, 7000).value(); }

// A healthy InfiniBand host, until a test spoils it.
class FixtureHost final : public verbs::HostSource {
 public:
  static inline const std::string kDevice = "/sys/class/infiniband/mlx5_0";
  static inline const std::string kPort = kDevice + "/ports/1";

  std::string read(const std::string& path) const override {
    return files.contains(path) ? files.at(path) : "";
  }
  std::vector<std::string> list(const std::string& path) const override {
    std::set<std::string> names;
    for (const auto& file : files) {
      if (!file.first.starts_with(path + "/")) continue;
      const std::string rest = file.first.substr(path.size() + 1);
      names.insert(rest.substr(0, rest.find('/')));
    }
    return {names.begin(), names.end()};
  }
  int open_error(const std::string& path) const override {
    return errors.contains(path) ? errors.at(path) : 0;
  }
  std::vector<std::string> verbs_devices() const override { return provided; }
  bool verbs_is_static() const override { return static_verbs; }
  std::vector<detail::InterfaceAddress> addresses() const override { return interfaces; }
  verbs::Route route_to(const SocketAddress&) const override { return {host_address("192.0.2.1")}; }
  verbs::Memlock memlock() const override { return limits; }

  std::map<std::string, std::string> files{
      {"/sys/class/misc/rdma_cm/abi_version", "4"},
      {"/sys/class/infiniband_verbs/uverbs0/ibdev", "mlx5_0"},
      {kDevice + "/node_type", "1: CA"},
      {kPort + "/state", "4: ACTIVE"},
      {kPort + "/link_layer", "InfiniBand"},
      {kPort + "/gids/0", "fe80:0000:0000:0000:0002:c903:00a1:b2c3"},
      {kPort + "/gids/1", "0000:0000:0000:0000:0000:0000:0000:0000"},
      {"/sys/class/net/eth0/address", "52:54:00:00:00:01"},
      {"/sys/class/net/ib0/address", "00:00:01:07:fe:80:00:00:00:00:00:00:00:02:c9:03:00:a1:b2:c3"},
      {"/sys/class/net/ib0/mtu", "2044"}};
  std::map<std::string, int> errors;
  std::vector<detail::InterfaceAddress> interfaces{{"ib0", host_address("192.0.2.1"), true},
                                                   {"eth0", host_address("203.0.113.1"), true}};
  verbs::Memlock limits;
  std::vector<std::string> provided{"mlx5_0"};
  bool static_verbs = false;
};

struct Fixtures {
  doctor::Finding finding(const std::string& step) const {
    for (const doctor::Finding& found : doctor::examine_host(inspect(host)).findings) {
      if (found.step == step) return found;
    }
    return {"missing", Verdict::failed, "there is no finding for " + step};
  }

  void check_doctor_fails_at(const std::string& step, std::initializer_list<std::string> phrases) const {
    const doctor::Examination examination = doctor::examine_host(inspect(host));
    const doctor::Finding* failure = examination.first_failure();
    REQUIRE(failure != nullptr);
    CHECK(failure->step == step);
    check_mentions(failure->detail + failure->fix, phrases);
  }

  // The doctor, alone and with an address, and what connect() and listen() would report.
  void check_all_name(const std::string& step, std::initializer_list<std::string> phrases) const {
    check_doctor_fails_at(step, phrases);
    const verbs::HostReport report = inspect(host);
    const SocketAddress peer = host_address("192.0.2.2");
    for (const auto& problem : {dial_problem(report, peer, host.route_to(peer)),
                                listen_problem(report, host_address("192.0.2.1"))}) {
      REQUIRE(problem);
      CHECK(problem->error().errc() == Errc::no_device);
      check_mentions(problem->error().what(), phrases);
    }
    const doctor::Finding last =
        doctor::walk_to({detail::Scheme::rdma, "192.0.2.2", 7000}, host, {}).findings.back();
    CHECK(last.step == "device");
    check_mentions(last.detail + last.fix, phrases);
  }

  FixtureHost host;
};

}  // namespace

TEST_SUITE_BEGIN("fixtures");

TEST_CASE_FIXTURE(Fixtures, "a healthy InfiniBand host has its IPoIB address and no other") {
  CHECK(doctor::examine_host(inspect(host)).first_failure() == nullptr);
  CHECK(verbs::hosts_text(inspect(host).rdma_addresses()) == "192.0.2.1");
  check_mentions(finding("mtu").detail, {"ib0", "2044"});
  check_mentions(listen_problem(inspect(host), host_address("203.0.113.1"))->sentence(),
                 {"eth0", "192.0.2.1"});
}

TEST_CASE_FIXTURE(Fixtures, "a port without a subnet manager is told from one without a link") {
  host.files[FixtureHost::kPort + "/state"] = "2: INIT";
  check_all_name("port", {"mlx5_0", "no subnet manager", "opensm"});
  host.files[FixtureHost::kPort + "/state"] = "1: DOWN";
  check_all_name("port", {"mlx5_0 (ib0) is down", "cable"});
}

TEST_CASE_FIXTURE(Fixtures, "a missing kernel module is named") {
  host.files.erase("/sys/class/infiniband_verbs/uverbs0/ibdev");
  check_all_name("device", {"modprobe ib_uverbs"});
}

TEST_CASE_FIXTURE(Fixtures, "a device node that is absent or forbidden is named") {
  host.errors["/dev/infiniband/uverbs0"] = EACCES;
  check_all_name("device", {"chmod 666 /dev/infiniband/uverbs0"});
  host.errors[verbs::kCmNode] = ENOENT;
  check_all_name("kernel", {"--device /dev/infiniband/rdma_cm"});
}

TEST_CASE_FIXTURE(Fixtures, "InfiniBand without IPoIB says so") {
  host.files.erase("/sys/class/net/ib0/address");
  check_doctor_fails_at("address", {"modprobe ib_ipoib"});
  check_mentions(listen_problem(inspect(host), host_address("0.0.0.0"))->sentence(), {"modprobe ib_ipoib"});
}

TEST_CASE_FIXTURE(Fixtures, "a RoCE address on a VLAN is found, and one without a GID is pointed out") {
  host.files[FixtureHost::kPort + "/link_layer"] = "Ethernet";
  host.files[FixtureHost::kPort + "/gids/5"] = "0000:0000:0000:0000:0000:ffff:c000:0201";
  host.files[FixtureHost::kPort + "/gid_attrs/ndevs/5"] = "eth1.100";
  host.interfaces = {{"eth1.100", host_address("192.0.2.1"), true}};
  CHECK(finding("gid").verdict == Verdict::ok);
  host.interfaces.push_back({"eth1.100:1", host_address("192.0.2.9"), true});
  CHECK(finding("gid").verdict == Verdict::warning);
  check_mentions(finding("gid").detail, {"192.0.2.9"});
}

TEST_CASE_FIXTURE(Fixtures, "an address is found behind a hole of any length in the GID table") {
  host.files[FixtureHost::kPort + "/link_layer"] = "Ethernet";
  host.files[FixtureHost::kPort + "/gids/254"] = "0000:0000:0000:0000:0000:ffff:c000:0201";
  host.files[FixtureHost::kPort + "/gid_attrs/ndevs/254"] = "eth1.100";
  host.interfaces = {{"eth1.100", host_address("192.0.2.1"), true}};
  CHECK(verbs::hosts_text(inspect(host).rdma_addresses()) == "192.0.2.1");
  CHECK(finding("gid").verdict == Verdict::ok);
}

TEST_CASE_FIXTURE(Fixtures, "a static rdma-core is told from a missing provider") {
  host.provided.clear();
  check_all_name("device", {"ibverbs-providers"});
  host.static_verbs = true;
  check_all_name("device", {"links libibverbs statically", "verbs_provider_all"});
  CHECK(finding("device").fix.find("ibverbs-providers") == std::string::npos);
}

TEST_CASE_FIXTURE(Fixtures, "two interfaces on one subnet need their ARP settings") {
  CHECK(finding("subnet").step == "missing");
  const detail::Cidr subnet = detail::Cidr::parse("192.0.2.0/24").value();
  host.interfaces = {{"ib0", host_address("192.0.2.1"), true, subnet},
                     {"eth0", host_address("192.0.2.9"), true, subnet}};
  CHECK(finding("subnet").verdict == Verdict::warning);
  check_mentions(finding("subnet").detail,
                 {"ib0 (192.0.2.1)", "eth0", "arp_ignore is 0", "arp_announce is 0"});
  host.files["/proc/sys/net/ipv4/conf/all/arp_ignore"] = "1";
  CHECK(finding("subnet").fix == "run `sysctl net.ipv4.conf.all.arp_announce=2`");
  host.files["/proc/sys/net/ipv4/conf/ib0/arp_announce"] = "2";
  CHECK(finding("subnet").verdict == Verdict::ok);
}

TEST_CASE_FIXTURE(Fixtures, "a bond has as many ports as it uses at once") {
  host.files[FixtureHost::kPort + "/gid_attrs/ndevs/0"] = "bond0";
  CHECK(bonded_ports(host, FixtureHost::kDevice) == 1);
  host.files["/sys/class/net/bond0/bonding/slaves"] = "eth1 eth2 eth3 eth4";
  host.files["/sys/class/net/bond0/bonding/mode"] = "802.3ad 4";
  CHECK(bonded_ports(host, FixtureHost::kDevice) == 4);
  host.files["/sys/class/net/bond0/bonding/mode"] = "active-backup 1";
  CHECK(bonded_ports(host, FixtureHost::kDevice) == 1);
}

TEST_CASE_FIXTURE(Fixtures, "CAP_IPC_LOCK lifts the memlock limit, except on Soft-iWARP") {
  host.limits = {64 << 10, true};
  CHECK(finding("memlock").verdict == Verdict::ok);
  host.files[FixtureHost::kDevice + "/node_desc"] = "Software iWARP stack";
  CHECK(finding("memlock").verdict == Verdict::warning);
  check_mentions(finding("memlock").detail, {"64 KiB"});
}

TEST_SUITE_END();

}  // namespace verbline::test
