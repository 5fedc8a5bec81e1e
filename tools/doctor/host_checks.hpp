#pragma once
#include "tools/doctor/finding.hpp"

namespace verbline::doctor {

// A fault of one device or port is a warning while another works.
Examination examine_host(const detail::verbs::HostReport&);

}  // namespace verbline::doctor
