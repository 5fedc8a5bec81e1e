#include "tests/sim/machine/probes.hpp"

#include <cstdio>
#include <cstdlib>
#include <unordered_map>

#include "base/probe.hpp"
#include "tests/sim/machine/world.hpp"

namespace verbline {
namespace {

std::unordered_map<const char*, std::uint64_t>& hits() {
  static std::unordered_map<const char*, std::uint64_t> by_literal;
  return by_literal;
}

std::map<std::uint64_t, std::uint64_t>& last_nonces() {
  static std::map<std::uint64_t, std::uint64_t> by_key;
  return by_key;
}

}  // namespace

void detail::probe_reached(const char* name) {
  const sim::Shield shield;
  ++hits()[name];
}

// A key's nonces begin anywhere, and must then rise.
void detail::nonce_used(std::uint64_t key, std::uint64_t nonce) {
  const sim::Shield shield;
  const auto [last, is_first] = last_nonces().try_emplace(key, nonce);
  sim::require(is_first || std::exchange(last->second, nonce) < nonce, "a key and a nonce were used twice");
}

void sim::forget_nonces() { last_nonces().clear(); }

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
