#pragma once
#include <memory>

#include "transport/verbs/fabric.hpp"

namespace verbline::detail::verbs {

std::unique_ptr<Port> make_port(Fabric&, Poller&);

}  // namespace verbline::detail::verbs
