#include "tests/sim/machine/probes.hpp"

#include <cstdio>
#include <cstdlib>
#include <unordered_map>

#include "base/probe.hpp"
#include "tests/sim/machine/allocation_faults.hpp"

namespace verbline {
namespace {

std::unordered_map<const char*, std::uint64_t>& hits() {
  static std::unordered_map<const char*, std::uint64_t> by_literal;
  return by_literal;
}

}  // namespace

void detail::probe_reached(const char* name) {
  const sim::Shield shield;
  ++hits()[name];
}

void detail::invariant_broken(const char* condition, const char* file, int line) {
  (void)std::fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, condition);
  std::abort();
}

std::map<std::string_view, std::uint64_t> sim::probe_counts() {
  std::map<std::string_view, std::uint64_t> counts{
#include "probe_names.inc"
  };
  for (const auto& [name, count] : hits()) counts[name] += count;
  return counts;
}

}  // namespace verbline
