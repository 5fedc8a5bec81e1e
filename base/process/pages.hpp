// The size of pages, and where they lie. Advice that the kernel does not take costs only speed.
#pragma once
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

std::size_t page_bytes();
std::size_t huge_page_bytes();
std::size_t host_memory_bytes();

// Fresh private pages, which start on a huge page if they could fill one. Null on failure.
std::byte* map_pages(std::size_t bytes);
// For as much of a mapping as fills whole ones, so it takes no more memory.
void prefer_huge_pages(std::span<std::byte>);

// The NUMA node of a core; negative if that is not known, or the host has only one.
int node_of_core(int core, const std::string& sysfs = "/sys");
std::vector<int> nodes_of_cores(const std::vector<int>& cores, const std::string& sysfs = "/sys");
// For a mapping that has not been touched: this thread's node if that is among them, else the first. It
// yields to a policy that the process has set.
void prefer_nodes(std::span<std::byte>, const std::vector<int>& nodes);

}  // namespace verbline::VERBLINE_ABI::detail
