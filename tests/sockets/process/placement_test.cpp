// Where the pool's pages lie.
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "base/process/pages.hpp"
#include "base/text.hpp"
#include "tests/sockets/process/child.hpp"

namespace verbline::test {
namespace {

bool wants_huge_pages(const Buffer& buffer) {
  const std::string start = fmt::format("{:x}-", reinterpret_cast<std::uintptr_t>(buffer.data()));
  std::ifstream mappings("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(mappings, line);) {
    inside |= line.starts_with(start);
    if (inside && line.starts_with("VmFlags:")) return line.find(" hg") != std::string::npos;
  }
  return false;
}

// Negative if it has no preference.
int preferred_node(const Buffer& buffer) {
  int policy = MPOL_DEFAULT;
  std::array<unsigned long, 16> nodes{};
  REQUIRE(syscall(SYS_get_mempolicy, &policy, nodes.data(), 1025UL, buffer.data(), MPOL_F_ADDR) == 0);
  return policy == MPOL_PREFERRED ? std::countr_zero(nodes[0]) : -1;
}

// Makes this process see two nodes, with `core` on the one that every host has.
void pretend_two_nodes(int core) {
  unshare_mounts();
  REQUIRE(mount("none", "/sys/devices/system/node", "tmpfs", 0, nullptr) == 0);
  write_file("/sys/devices/system/node/online", "0-1\n");
  write_file(fmt::format("/sys/devices/system/node/node0/cpu{}", core), "");
}

TEST_SUITE("container") {
  TEST_CASE("a large slab asks for huge pages, and a small one does not" *
            doctest::skip(!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage"))) {
    World world(each_transport());  // with shared memory a slab is a file
    const std::size_t huge = detail::huge_page_bytes();
    Runtime runtime = world.runtime("pool", {[&](Config& config) { config.max_pool_bytes = 16 * huge; }});
    CHECK(wants_huge_pages(runtime.allocate(2 * huge)));
    CHECK(!wants_huge_pages(runtime.allocate(huge / 4)));
  }

  TEST_CASE("the pool prefers the node of a pinned progress thread, unless the process has a policy" *
            doctest::skip(!std::filesystem::exists("/sys/devices/system/node"))) {
    in_child([] {
      const int core = sched_getcpu();
      pretend_two_nodes(core);
      FullRuntime pinned([&](Config& config) { config.cores = {core}; });
      const Buffer small = pinned->allocate(KiB);
      const Buffer large = pinned->allocate(MiB);
      CHECK(preferred_node(small) == 0);
      CHECK(preferred_node(large) == 0);
      CHECK(preferred_node(FullRuntime()->allocate(MiB)) < 0);

      const unsigned long node_0 = 1;
      REQUIRE(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &node_0, 2UL) == 0);
      CHECK(preferred_node(pinned->allocate(MiB)) < 0);
    });
  }
}

}  // namespace
}  // namespace verbline::test
