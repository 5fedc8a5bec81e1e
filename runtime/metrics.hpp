#pragma once
#include <string>

#include "runtime/endpoint/roster.hpp"

namespace verbline::detail {

// The Prometheus text format. Safe from any thread.
std::string metrics_text(const Context&, const Roster&);

// Every runtime has this mailbox of strings, which discards them: verbline-doctor sends to it.
inline constexpr std::string_view kProbeMailbox = "verbline.probe";

}  // namespace verbline::detail
