#pragma once
#include <string>

#include "runtime/endpoint/roster.hpp"

namespace verbline::detail {

// The Prometheus text format. Safe from any thread.
std::string metrics_text(const Context&, const Roster&);

}  // namespace verbline::detail
