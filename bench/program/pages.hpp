// The memory of `verbline-bench transfer`, and how its server shares it.
#pragma once
#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "verbline/verbline.hpp"

namespace bench {

inline constexpr std::string_view kShareService = "bench.share";
inline constexpr std::string_view kInspectService = "bench.inspect";
inline constexpr std::size_t kMaxPages = 1 << 20;
inline constexpr std::size_t kMaxPagedBytes = 256 << 20;

// Which remote page each local one belongs with follows from the seed.
struct Layout {
  static constexpr std::string_view message_name = "bench.Layout";
  static constexpr std::size_t kUsualPages = 4096;
  std::uint64_t pages = 0;
  std::uint64_t page_bytes = 0;
  std::uint64_t seed = 0;
  bool registered = false;  // the memory is the application's, and not from allocate()

  bool within_limits() const {
    return pages != 0 && pages <= kMaxPages && page_bytes <= kMaxPagedBytes / pages;
  }
  std::size_t bytes() const { return pages * page_bytes; }
  std::vector<verbline::Extent> extents() const {
    std::vector<verbline::Extent> all;
    std::mt19937_64 random(seed);
    for (std::size_t page = 0; page < pages; ++page) {
      all.push_back({page * page_bytes, page * page_bytes, page_bytes});
      std::swap(all.back().remote, all[random() % all.size()].remote);
    }
    return all;
  }
};

struct Inspection {
  static constexpr std::string_view message_name = "bench.Inspection";
  std::uint64_t wrong_pages = 0;
  std::uint64_t copied_bytes = 0;  // that the runtime has ever got in frames instead of by READ
};

// Noise of a prime period, so that no page is like another nearby.
inline std::span<const std::byte> noise_at(std::size_t offset, std::size_t most) {
  static const std::vector<std::byte> noise = [] {
    std::vector<std::byte> bytes(131071);
    std::ranges::generate(bytes,
                          [random = std::minstd_rand()]() mutable { return std::byte(random() >> 8); });
    return bytes;
  }();
  const auto rest = std::span(noise).subspan(offset % noise.size());
  return rest.first(std::min(most, rest.size()));
}

inline void fill_with_noise(std::span<std::byte> pages) {
  for (std::size_t at = 0; at < pages.size();) {
    const auto noise = noise_at(at, pages.size() - at);
    std::memcpy(pages.data() + at, noise.data(), noise.size());
    at += noise.size();
  }
}

inline verbline::Buffer noisy_pages(verbline::Runtime& runtime, const Layout& layout) {
  const auto own = std::make_shared<std::vector<std::byte>>(layout.registered ? layout.bytes() : 0);
  verbline::Buffer pages =
      layout.registered ? runtime.register_memory(*own, [own] {}) : runtime.allocate(layout.bytes());
  fill_with_noise({pages.data(), pages.size()});
  return pages;
}

inline bool holds_noise(const std::byte* page, std::size_t size, std::size_t from) {
  for (std::size_t at = 0; at < size;) {
    const auto noise = noise_at(from + at, size - at);
    if (std::memcmp(page + at, noise.data(), noise.size()) != 0) return false;
    at += noise.size();
  }
  return true;
}

// Of the destination, after transfers from noisy pages.
inline std::uint64_t wrong_pages(std::span<const std::byte> pages, const Layout& layout, bool written) {
  std::uint64_t wrong = 0;
  for (const auto& [local, remote, size] : layout.extents())
    wrong += holds_noise(&pages[written ? remote : local], size, written ? local : remote) ? 0U : 1U;
  return wrong;
}

inline Inspection inspect(const verbline::Runtime& runtime, const verbline::Buffer& pages,
                          const Layout& layout, bool written) {
  constexpr std::string_view kCopied = "\nverbline_transfer_bytes_total{via=\"frames\"} ";
  const std::string metrics = runtime.metrics();
  return {wrong_pages({pages.data(), pages.size()}, layout, written),
          std::stoull(metrics.substr(metrics.find(kCopied) + kCopied.size()))};
}

}  // namespace bench
