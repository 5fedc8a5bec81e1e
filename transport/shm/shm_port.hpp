#pragma once
#include <memory>

#include "transport/transport.hpp"

namespace verbline::detail {

std::unique_ptr<Port> make_shm_port(Poller&, bool any_user);

}  // namespace verbline::detail
