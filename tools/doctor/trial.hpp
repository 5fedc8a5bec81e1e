// Traffic between two doctors, which measures a path and checks it through broken links.
#pragma once
#include <functional>

#include "tools/doctor/finding.hpp"
#include "verbline/config.hpp"

namespace verbline::doctor {

struct Trial {
  Examination examination;
  std::vector<std::pair<std::string, double>> figures{};
  std::string path{};       // the peer's address, with the scheme that was used
  std::string peer_host{};  // as the peer described it; it may be anything
  std::string metrics{};
};

// Takes about `length`. It stops at the first step that fails, and throws only for a bad address or Config.
Trial run_trial(const std::string& peer, const Config&, Duration length);

inline constexpr std::chrono::seconds kLongestTrial{3600};

// Serves the first doctor that asks within ten minutes, until that has gone. False if none came, or if it did
// not end in order. Throws Error if it cannot listen.
bool serve_trial(const std::string& address, const Config&, const std::string& host,
                 const std::function<void(const std::string&)>& on_listening);

}  // namespace verbline::doctor
