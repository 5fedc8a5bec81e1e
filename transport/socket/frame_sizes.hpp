#pragma once

#include "transport/frame_queue.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::uint32_t kSocketFrameBytes = 16 << 10;
inline constexpr std::uint32_t kSocketWireFrameBytes = 64 << 10;

}  // namespace verbline::VERBLINE_ABI::detail
