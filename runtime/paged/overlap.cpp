#include "runtime/paged/overlap.hpp"

#include <algorithm>
#include <bit>
#include <vector>

namespace verbline::inline VERBLINE_ABI::detail {

namespace {

using Offset = std::optional<std::uint64_t>;

Offset overlap_of_neighbours(std::span<const Extent> extents) {
  const auto found = std::ranges::adjacent_find(
      extents, [](const Extent& a, const Extent& b) { return b.local < a.local + a.size; });
  return found == extents.end() ? Offset() : std::next(found)->local;
}

Offset overlap_by_marking(std::span<const Extent> extents, int page_shift, std::size_t pages) {
  std::vector<bool> taken(pages);
  for (const Extent& extent : extents) {
    const std::uint64_t end = (extent.local + extent.size) >> page_shift;
    for (std::uint64_t page = extent.local >> page_shift; page != end; ++page) {
      if (taken[page]) return page << page_shift;
      taken[page] = true;
    }
  }
  return std::nullopt;
}

}  // namespace

// Most transfers scatter whole pages, and marking those costs a fraction of sorting them.
Offset first_overlap(std::span<const Extent> extents) {
  if (!overlap_of_neighbours(extents)) return std::nullopt;  // they are in order already
  std::uint64_t bits = 0;
  std::uint64_t reach = 0;
  std::uint64_t bytes = 0;
  for (const Extent& extent : extents) {
    bits |= extent.local | extent.size;
    reach = std::max(reach, extent.local + extent.size);
    bytes += extent.size;
  }
  const int page_shift = std::countr_zero(bits);
  if (reach >> page_shift <= 256 * extents.size() && bytes >> page_shift <= 8 * extents.size())
    return overlap_by_marking(extents, page_shift, reach >> page_shift);
  std::vector<Extent> sorted(extents.begin(), extents.end());
  std::ranges::sort(sorted, {}, &Extent::local);
  return overlap_of_neighbours(sorted);
}

}  // namespace verbline::detail
