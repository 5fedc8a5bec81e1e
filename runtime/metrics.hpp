#pragma once
#include <string>

#include "runtime/connect/endpoint_table.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// The Prometheus text format. Safe from any thread.
std::string metrics_text(const Context&, const EndpointTable&);

}  // namespace verbline::detail
