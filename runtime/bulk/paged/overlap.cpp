#include "runtime/bulk/paged/overlap.hpp"

#include <algorithm>
#include <vector>

namespace verbline::VERBLINE_ABI::detail {

namespace {

using Offset = std::optional<std::uint64_t>;

Offset overlap_of_neighbours(std::span<const Extent> extents) {
  const auto found = std::ranges::adjacent_find(
      extents, [](const Extent& a, const Extent& b) { return b.local < a.local + a.size; });
  return found == extents.end() ? Offset() : std::next(found)->local;
}

// Most transfers scatter pages of one size, and marking those costs a fraction of sorting them.
bool are_distinct_pages(std::span<const Extent> extents) {
  const std::uint64_t page_bytes = extents.front().size;
  std::vector<std::uint64_t> taken(extents.size());  // a bit for each page
  for (const Extent& extent : extents) {
    const std::uint64_t page = extent.local / page_bytes;
    if (extent.local % page_bytes != 0 || extent.size > page_bytes || page / 64 >= taken.size()) return false;
    const std::uint64_t before = taken[page / 64];
    if ((taken[page / 64] |= std::uint64_t{1} << page % 64) == before) return false;
  }
  return true;
}

}  // namespace

Offset first_overlap(std::span<const Extent> extents) {
  if (!overlap_of_neighbours(extents) || are_distinct_pages(extents)) return std::nullopt;
  std::vector<Extent> sorted(extents.begin(), extents.end());
  std::ranges::sort(sorted, {}, &Extent::local);
  return overlap_of_neighbours(sorted);
}

}  // namespace verbline::VERBLINE_ABI::detail
