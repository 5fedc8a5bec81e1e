// The two ends of `verbline-doctor --report`. Each returns whether all went well, and throws Error for bad
// usage.
#pragma once
#include "tools/doctor/peer_walk.hpp"

namespace verbline::doctor {

// `host` is what the doctor has found on this one.
bool make_report(const std::string& peer, const std::string& file, Duration length, const Examination& host,
                 const WalkOptions&);
bool serve_report(const std::string& address, const Examination& host, const WalkOptions&);

}  // namespace verbline::doctor
