// What the library and the doctor make of a host's pages, nodes, users and libraries.
#include <sys/mman.h>

#include <filesystem>
#include <fstream>

#include "runtime/pool/buffer_pool.hpp"
#include "tests/unit/helpers.hpp"
#include "tests/unit/mock_domain.hpp"
#include "tools/doctor/placement.hpp"
#include "transport/shm/user_check.hpp"
#include "transport/verbs/host/faults.hpp"
#include "transport/window_set.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// Stands in for /sys or /proc.
class KernelFolder : Immovable {
 public:
  KernelFolder() { REQUIRE(mkdtemp(path.data()) != nullptr); }
  ~KernelFolder() { std::filesystem::remove_all(path); }

  void write(const std::string& name, std::string_view content = {}) const {
    const std::filesystem::path file = path + "/" + name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << content << '\n';
  }

  std::string path = std::filesystem::temp_directory_path() / "verbline-XXXXXX";
};

// Cores 0 and 1 are on node 0. Cores 2 and 3 are on node 2, with the NIC.
struct TwoSockets : KernelFolder {
  TwoSockets() {
    write("devices/system/node/online", "0,2");
    for (const int core : {0, 1, 2, 3}) {
      write("devices/system/cpu/cpu" + std::to_string(core));
      write("devices/system/node/node" + std::to_string(core / 2 * 2) + "/cpu" + std::to_string(core));
    }
    write("devices/system/node/node2/cpulist", "2-3");
    write("class/infiniband/mlx5_0/device/numa_node", "2");
  }

  doctor::Finding finding_for(const std::vector<int>& cores) const {
    verbs::HostReport host;
    host.devices.push_back({.name = "mlx5_0", .node = "uverbs0", .has_provider = true});
    return doctor::examine_placement(host, cores, path).at(0);
  }
};

TEST_CASE_FIXTURE(TwoSockets, "cores have nodes only on a host with several") {
  CHECK((nodes_of_cores({3, 0, 2, 9}, path) == std::vector{2, 0}));
  write("devices/system/node/online", "0");
  CHECK(nodes_of_cores({0}, path).empty());
}

TEST_CASE_FIXTURE(TwoSockets, "the doctor reports a NIC on another node than the chosen cores") {
  const doctor::Finding far = finding_for({1, 2});
  CHECK(far.verdict == doctor::Verdict::warning);
  CHECK(far.detail.starts_with("mlx5_0 is on NUMA node 2, but core 1 is on node 0,"));
  CHECK(far.fix.ends_with("Config::cores from 2-3"));
  CHECK(finding_for({2, 3}).verdict == doctor::Verdict::ok);
  CHECK(finding_for({9}).detail == "this host has no core 9");
  write("class/infiniband/mlx5_0/device/numa_node", "-1");
  CHECK(finding_for({1}).verdict == doctor::Verdict::ok);
}

TEST_CASE("the overflow uid is a user only where every user is mapped") {
  const KernelFolder proc;
  proc.write("sys/kernel/overflowuid", "777");
  const UserCheck users(proc.path);
  CHECK_FALSE(users.same(777, 777));  // nothing is known
  proc.write("self/status");
  CHECK(users.same(777, 777));  // a kernel without user namespaces
  proc.write("self/uid_map", "0 100000 65536");
  CHECK_FALSE(users.same(777, 777));
  CHECK(users.same(65534, 65534));
  CHECK_FALSE(users.same(1, 2));
  proc.write("self/uid_map", "         0          0 4294967295");
  CHECK(users.same(777, 777));
}

// One device, for which libibverbs finds no provider.
struct HostWithoutProvider final : verbs::HostSource {
  std::string read(const std::string& path) const override { return path.ends_with("ibdev") ? "mlx5_0" : ""; }
  std::vector<std::string> list(const std::string& path) const override {
    if (path == "/sys/class/infiniband") return {"mlx5_0"};
    if (path == "/sys/class/infiniband_verbs") return {"uverbs0"};
    return {};
  }
  int open_error(const std::string& /*path*/) const override { return 0; }
  std::vector<std::string> verbs_devices() const override { return {}; }
  bool verbs_is_static() const override { return linked_statically; }
  std::vector<InterfaceAddress> addresses() const override { return {}; }
  verbs::Route route_to(const SocketAddress& /*peer*/) const override { return {}; }
  verbs::Memlock memlock() const override { return {}; }

  bool linked_statically = false;
};

TEST_CASE("a program with a static rdma-core is told to link providers, not to install them") {
  HostWithoutProvider host;
  for (const bool is_static : {false, true}) {
    host.linked_statically = is_static;
    const std::string advice = device_problem(inspect(host).devices.at(0)).value().sentence();
    CHECK((advice.find("verbs_provider_all") != std::string::npos) == is_static);
    CHECK((advice.find("apt install") != std::string::npos) != is_static);
  }
  CHECK_FALSE(verbs::this_host().verbs_is_static());
}

TEST_CASE("a queue pair that stops names a revoke as a cause once one of its windows has been closed") {
  struct Window final : MemoryWindow {
    void close() noexcept override { closed = true; }
    bool is_closed() const override { return closed; }
    bool closed = false;
  };
  WindowSet windows;
  const auto names_a_revoke = [&] {
    return verbs::stopped_fault({"rxe0", 1024}, windows.has_lost_one()).text.find("revoked") !=
           std::string::npos;
  };
  const auto first = std::make_shared<Window>();
  REQUIRE(windows.add(first));
  CHECK_FALSE(names_a_revoke());
  SUBCASE("not if the link's end closed it") {
    windows.close();
    CHECK_FALSE(names_a_revoke());
  }
  SUBCASE("also if the link's end came next") {
    first->close();
    windows.close();
    CHECK(names_a_revoke());
  }
  SUBCASE("also when later ones have taken its place") {
    first->close();
    CHECK(names_a_revoke());
    for (int later = 0; later < 4; ++later) REQUIRE(windows.add(std::make_shared<Window>()));
    CHECK(names_a_revoke());
  }
}

TEST_CASE("with pages of 64 KiB, the budgets count what the kernel maps and pins") {
  constexpr std::size_t kPage = 64 << 10;
  const auto budget = std::make_shared<Budget>(16 << 20);
  budget->page = kPage;
  const auto domain = std::make_shared<test::MockDomain>();
  {
    const auto own = MemoryRange::map(budget, Use::reserved, 5000);
    own->pin(domain, Access::read_source, false);
    CHECK(budget->mapped(Use::reserved) == kPage);
    CHECK(budget->pinned() == kPage);
    std::array<std::byte, 100> bytes{};
    const auto lent = MemoryRange::borrow(budget, Use::buffers, bytes);
    lent->pin(domain, Access::read_source, false);
    CHECK(budget->pinned() == 3 * kPage);  // it may lie across two
  }
  CHECK(budget->mapped(Use::reserved) == 0);
  CHECK(budget->pinned() == 0);

  const auto pool = std::make_shared<BufferPool>(budget);
  std::vector<Buffer> buffers;
  while (buffers.size() < 16) buffers.push_back(pool->try_allocate(4096).value());
  CHECK(budget->mapped(Use::buffers) == kPage);
}

TEST_CASE("pages that can fill a huge page start on one") {
  const std::size_t bytes = huge_page_bytes() + page_bytes();
  const std::array mappings{map_pages(bytes), map_pages(bytes)};
  for (std::byte* pages : mappings) {
    REQUIRE(pages != nullptr);
    CHECK(reinterpret_cast<std::uintptr_t>(pages) % huge_page_bytes() == 0);
    pages[0] = pages[bytes - 1] = std::byte{1};
    munmap(pages, bytes);
  }
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
