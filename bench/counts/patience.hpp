#pragma once
#include "verbline/config.hpp"

namespace bench {

// Nothing may time out because a tool slows the process down.
inline verbline::Config patient_config() {
  constexpr auto kLong = std::chrono::minutes(2);
  return {.threads = 0,
          .spin = {},
          .connect_timeout = kLong,
          .link_timeout = kLong,
          .heartbeat = kLong,
          .recovery_timeout = kLong};
}

}  // namespace bench
