#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "base/bytes.hpp"

namespace verbline::fuzz {

// Each fuzzer defines this.
void try_input(detail::Bytes);

inline void must(bool holds, const char* rule) {
  if (holds) return;
  (void)std::fprintf(stderr, "broken: %s\n", rule);
  std::abort();
}

}  // namespace verbline::fuzz
