// Shows what Runtime::status() says. That text comes from a peer, so none of it reaches a terminal as it is.
#pragma once
#include <chrono>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

namespace verbline::top {

using Json = nlohmann::ordered_json;

struct Snapshot {
  Json status;
  std::chrono::steady_clock::time_point taken;
};

struct Window {
  std::size_t rows = SIZE_MAX;
  std::size_t columns = SIZE_MAX;
};

// Throws Json::exception, or std::runtime_error, unless the text is a JSON object of a sane depth.
Json parse_status(const std::string& text);
// One line of printable ASCII.
std::string as_json(const Json& status);
// Tables that fit the window, with what needs attention first. Rates are taken since `before`, if it is
// given. Throws Json::exception if a member is missing or has the wrong type.
std::string as_tables(const Snapshot& now, const Snapshot* before, Window);

}  // namespace verbline::top
