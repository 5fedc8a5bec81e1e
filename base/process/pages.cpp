#include "base/process/pages.hpp"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <charconv>
#include <climits>

#include "base/descriptor.hpp"
#include "base/ranges.hpp"
#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr int kMaxNodes = 1024;  // as in the kernel

// Of a list such as "0-3,8".
int last_number_in(std::string_view list) {
  list.remove_prefix(list.find_last_of(",-") + 1);
  int number = 0;
  std::from_chars(list.data(), list.data() + list.size(), number);
  return number;
}

}  // namespace

std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t host_memory_bytes() { return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_bytes(); }

// What one page of page-table entries maps.
std::size_t huge_page_bytes() { return page_bytes() / sizeof(std::uint64_t) * page_bytes(); }

std::byte* map_pages(std::size_t bytes) {
  bytes = round_up(bytes, page_bytes());
  const std::size_t alignment = bytes < huge_page_bytes() ? page_bytes() : huge_page_bytes();
  const std::size_t slack = alignment - page_bytes();
  void* mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapped) % alignment;
  std::byte* start = static_cast<std::byte*>(mapped) + before;
  if (before != 0) munmap(mapped, before);
  if (before != slack) munmap(start + bytes, slack - before);
  return start;
}

void prefer_huge_pages(std::span<std::byte> memory) {
  if (memory.size() >= huge_page_bytes()) (void)madvise(memory.data(), memory.size(), MADV_HUGEPAGE);
}

int node_of_core(int core, const std::string& sysfs) {
  const std::string online = read_kernel_file(sysfs + "/devices/system/node/online");
  if (online.find_first_of(",-") == std::string::npos) return -1;
  for (int node = std::min(last_number_in(online), kMaxNodes - 1); node >= 0; --node) {
    if (access(fmt::format("{}/devices/system/node/node{}/cpu{}", sysfs, node, core).c_str(), F_OK) == 0)
      return node;
  }
  return -1;
}

std::vector<int> nodes_of_cores(const std::vector<int>& cores, const std::string& sysfs) {
  std::vector<int> nodes;
  for (const int core : cores)
    if (const int node = node_of_core(core, sysfs); node >= 0) add_once(nodes, node);
  return nodes;
}

void prefer_nodes(std::span<std::byte> memory, const std::vector<int>& nodes) {
  int policy = MPOL_DEFAULT;
  if (nodes.empty() || syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) != 0) return;
  if (policy != MPOL_DEFAULT) return;
  unsigned here = 0;
  const bool at_home = syscall(SYS_getcpu, nullptr, &here, nullptr) == 0 &&
                       std::ranges::count(nodes, static_cast<int>(here)) != 0;
  const std::size_t node = at_home ? here : nodes.front();
  constexpr std::size_t kWordBits = sizeof(unsigned long) * CHAR_BIT;
  std::array<unsigned long, kMaxNodes / kWordBits> mask{};
  mask.at(node / kWordBits) = 1UL << node % kWordBits;
  (void)syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, mask.data(), kMaxNodes + 1UL, 0U);
}

}  // namespace verbline::VERBLINE_ABI::detail
