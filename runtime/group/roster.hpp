#pragma once
#include "runtime/endpoint/endpoint_core.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One server of a group, as those who choose among them see it.
struct Seat {
  // `starting`: its first dial is so recent that a call which belongs there should wait for it.
  enum class Health : std::uint8_t { ready, starting, recovering, absent };

  std::uint64_t key = 0;  // a hash of its address, and so the same for all clients
  Health health = Health::absent;
  std::shared_ptr<EndpointCore> endpoint{};  // if it is ready or recovering

  bool operator==(const Seat&) const = default;
};
using Roster = std::vector<Seat>;

// What a router needs of its group, besides the roster. Thread-safe.
class RosterKeeper : public Interface {
 public:
  virtual std::string troubles() const = 0;  // what is wrong with the servers that take no calls
};

}  // namespace verbline::VERBLINE_ABI::detail
