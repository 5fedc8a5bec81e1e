#pragma once

#include <cstdint>

#include "verbline/export.hpp"

// VERBLINE_PROBE("name") marks a rare branch, and VERBLINE_INVARIANT(condition) something that only a bug of
// ours can break. Both exist only in builds with VERBLINE_CHECKED, as the simulator's is: a release never
// aborts its host.
#ifdef VERBLINE_CHECKED

namespace verbline::VERBLINE_ABI::detail {

// Defined by the simulator, which reports the probes that no run reached.
void probe_reached(const char* name);
[[noreturn]] void invariant_broken(const char* condition, const char* file, int line);
// Also defined there. It fails a run in which something is sealed twice with one key and nonce.
void nonce_used(std::uint64_t key, std::uint64_t nonce);

}  // namespace verbline::VERBLINE_ABI::detail

#define VERBLINE_PROBE(name) ::verbline::detail::probe_reached(name)
#define VERBLINE_NONCE_USED(key, nonce) ::verbline::detail::nonce_used(key, nonce)
#define VERBLINE_INVARIANT(condition) \
  ((condition) ? void() : ::verbline::detail::invariant_broken(#condition, __FILE__, __LINE__))

#else

#define VERBLINE_PROBE(name) void()
#define VERBLINE_NONCE_USED(key, nonce) void()
#define VERBLINE_INVARIANT(condition) void(sizeof(condition))

#endif
