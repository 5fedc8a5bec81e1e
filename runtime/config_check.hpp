#pragma once
#include "base/platform.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// The Config with its defaults filled in. Throws bad_config.
Config checked_config(Config, Platform&);

}  // namespace verbline::detail
