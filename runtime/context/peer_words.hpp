#pragma once
#include "base/text.hpp"
#include "verbline/endpoint.hpp"

namespace verbline::VERBLINE_ABI::detail {

// How errors and log lines name a peer. Its name is unknown until it has greeted.
inline std::string peer_title(std::string_view name, std::string_view address) {
  return name.empty() ? std::string(address) : fmt::format("{} at {}", quote(name), address);
}

// For an error that already has an "at".
inline std::string peer_place(const Endpoint& peer) {
  const std::string name = peer.peer_name();
  if (name.empty()) return peer.peer_address();
  return fmt::format("{} ({}{})", peer.peer_address(), quote(name),
                     peer.state() == State::recovering ? ", whose link is down" : "");
}

}  // namespace verbline::VERBLINE_ABI::detail
