#pragma once
#include "tools/doctor/finding.hpp"

namespace verbline::doctor {

// For each device that opens: whether it is on the NUMA node of the cores that will run progress threads.
std::vector<Finding> examine_placement(const detail::verbs::HostReport&, const std::vector<int>& cores,
                                       const std::string& sysfs = "/sys");

}  // namespace verbline::doctor
