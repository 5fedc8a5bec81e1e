#pragma once

#include <optional>
#include "verbline/config.hpp"

namespace verbline::VERBLINE_ABI::detail {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace): internal namespace only

using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;
inline constexpr TimePoint kNever = TimePoint::max();
inline constexpr TimePoint kAtOnce{};  // before any reading of the clock

// How long a close may take. Without a limit it goes on until nothing has moved for kStallLimit.
using Linger = std::optional<Duration>;
inline constexpr Duration kStallLimit = 5s;

// start + wait, where `forever` gives kNever and a negative wait counts as none.
constexpr TimePoint after(TimePoint start, Duration wait) {
  if (wait <= Duration::zero()) return start;
  return wait >= kNever - start ? kNever : start + wait;
}

}  // namespace verbline::VERBLINE_ABI::detail
