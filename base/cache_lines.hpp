#pragma once
#include <atomic>
#include <cstddef>
#include <span>

#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::size_t kLineBytes = 64;

// Prefetches the lines for writing.
#ifdef __x86_64__
[[gnu::target("prfchw")]]
#endif
inline void
take_lines(std::span<std::byte> lines) {
  for (std::size_t at = 0; at < lines.size(); at += kLineBytes) {
    __builtin_prefetch(&lines[at], 1);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // or g++ takes this for a loop without effect
  }
}

}  // namespace verbline::VERBLINE_ABI::detail
