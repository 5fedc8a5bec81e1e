#pragma once
#include <string>
#include <vector>

#include "tools/doctor/finding.hpp"

namespace verbline::doctor {

// The first examination is of this host. If addresses follow, they alone decide: what they need of the host,
// they try.
const Finding* deciding_failure(const std::vector<Examination>&);

std::string as_text(const Examination&);  // without a conclusion
std::string as_text(const std::vector<Examination>&);
std::string as_json(const std::vector<Examination>&);

}  // namespace verbline::doctor
