#pragma once
#include <memory>

#include "base/platform.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// Throws out_of_memory when descriptors have run out.
std::unique_ptr<Poller> make_epoll_poller();

}  // namespace verbline::detail
