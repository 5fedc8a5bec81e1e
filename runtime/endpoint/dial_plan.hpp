#pragma once
#include <optional>
#include <string>
#include <vector>

#include "transport/transport.hpp"

namespace verbline::detail {

// One way to reach a peer.
struct Candidate {
  Scheme scheme;
  Target target;
  bool chosen_for_user = false;  // it stands for a plain HOST:PORT

  std::string to_string() const;
};

// The addresses given to connect(), and what their names last resolved to.
class DialPlan {
 public:
  explicit DialPlan(const std::vector<Address>&);

  struct Entry {
    Address address;
    bool named = false;
    std::vector<SocketAddress> resolved{};
  };
  std::vector<Entry> entries;

  // In the order given; plain addresses become all their shm candidates, then RDMA, then TCP.
  std::vector<Candidate> candidates(std::optional<Scheme> only) const;
};

}  // namespace verbline::detail
