#pragma once

#include "transport/transport.hpp"
#include "verbline/runtime.hpp"

namespace verbline::VERBLINE_ABI::detail {

// At most one transport for each scheme.
using MakeTransports = std::function<std::vector<std::unique_ptr<Transport>>(const TransportContext&)>;

// A runtime on the given platform and transports. Runtime's own constructor passes the real ones.
Runtime assemble_runtime(Config, const std::shared_ptr<Platform>&, const MakeTransports&);

// The Config with its defaults filled in. Throws bad_config.
Config checked_config(Config, Platform&);
void check_keys(const std::vector<Key>&);  // likewise

}  // namespace verbline::VERBLINE_ABI::detail
