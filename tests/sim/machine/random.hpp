#pragma once
#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>

#include "base/time.hpp"

namespace verbline::sim {

using namespace verbline::detail;  // NOLINT(google-build-using-namespace): the simulator lives on the
                                   // internals

// SplitMix64. <random>'s distributions differ between standard libraries, and a seed must not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(mix(seed)) {}

  static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31U);
  }

  std::uint64_t next() { return mix(state_ += 0x9e3779b97f4a7c15U); }
  std::size_t below(std::size_t bound) { return next() % bound; }
  std::size_t between(std::size_t low, std::size_t high) { return low + below(high - low + 1); }
  bool one_in(std::size_t odds) { return odds != 0 && below(odds) == 0; }  // 0: never

  // Every order of magnitude is about as likely as any other.
  std::size_t spread(std::size_t low, std::size_t high) {
    const std::size_t ceiling = std::size_t{1} << between(std::bit_width(low), std::bit_width(high));
    return between(std::max(low, ceiling / 2), std::min(high, ceiling - 1));
  }
  Duration spread(Duration low, Duration high) {
    return Duration(spread(static_cast<std::size_t>(low.count()), static_cast<std::size_t>(high.count())));
  }
  Duration up_to(Duration high) { return Duration(between(0, static_cast<std::size_t>(high.count()))); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class Range>
  auto& pick_from(Range& choices) {
    return choices[below(choices.size())];
  }

  void fill(std::span<std::byte> out) {
    while (!out.empty()) {
      const std::uint64_t bits = next();
      const std::size_t size = std::min(out.size(), sizeof bits);
      std::memcpy(out.data(), &bits, size);
      out = out.subspan(size);
    }
  }

 private:
  std::uint64_t state_;
};

}  // namespace verbline::sim
