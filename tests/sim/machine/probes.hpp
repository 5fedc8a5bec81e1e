#pragma once
#include <cstdint>
#include <map>
#include <string_view>

namespace verbline::sim {

// Every VERBLINE_PROBE in the runtime's sources, with the number of times that this process has reached it.
std::map<std::string_view, std::uint64_t> probe_counts();

// Of every frame that has been sealed, for the end of a run.
void forget_nonces();

}  // namespace verbline::sim
