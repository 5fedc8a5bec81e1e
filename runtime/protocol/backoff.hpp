#pragma once
#include <algorithm>
#include <cstddef>

#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Says how long to pause before another attempt. Each failure in a row makes the pause longer, up to a limit.
struct Backoff {
  Duration first;
  Duration longest;
  int factor = 2;

  constexpr Duration pause(unsigned earlier_failures) const {
    Duration time = first;
    for (; earlier_failures != 0 && time < longest; --earlier_failures) time *= factor;
    return std::min(time, longest);
  }
};

// Takes up to half off a pause at random, so that peers which failed together do not try again together.
constexpr Duration jittered(Duration pause, std::byte random) {
  return pause - pause / 512 * std::to_integer<int>(random);
}

}  // namespace verbline::VERBLINE_ABI::detail
