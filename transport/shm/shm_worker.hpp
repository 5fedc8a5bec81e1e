#pragma once
#include <memory>

#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

std::unique_ptr<TransportWorker> make_shm_worker(Poller&, bool any_user);

}  // namespace verbline::detail
