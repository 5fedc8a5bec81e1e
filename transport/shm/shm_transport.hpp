#pragma once
#include <memory>

#include "transport/transport.hpp"

namespace verbline::detail {

std::unique_ptr<Transport> make_shm_transport(const TransportContext&);

}  // namespace verbline::detail
