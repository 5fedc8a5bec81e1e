#pragma once
#include <memory>

#include "transport/verbs/device/fabric.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

std::unique_ptr<TransportWorker> make_port(Fabric&, Poller&);

}  // namespace verbline::detail::verbs
