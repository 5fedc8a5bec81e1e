#pragma once
#include <memory>

#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

std::unique_ptr<Transport> make_shm_transport(const TransportContext&);

}  // namespace verbline::detail
