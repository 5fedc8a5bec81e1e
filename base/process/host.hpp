#pragma once
#include "base/platform.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The inode of the calling thread's network namespace, or 0.
std::uint64_t network_namespace();

// These do the work of Platform's calls of the same names.
std::uint64_t host_id();
std::unique_ptr<Mark> hold_mark(std::uint64_t instance);

}  // namespace verbline::VERBLINE_ABI::detail
