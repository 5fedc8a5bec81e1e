#pragma once
#include <optional>

#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

using Transports = std::vector<std::unique_ptr<Transport>>;
Transport* find_transport(const Transports&, Scheme);

// One way to reach a peer.
struct Candidate {
  Scheme scheme;
  Target target;
  bool chosen_for_user = false;  // it stands for a plain HOST:PORT
  std::uint64_t list_digest = 0;

  std::string to_string() const;
  bool same_place(const Candidate& other) const {
    return target.socket == other.target.socket && target.name == other.target.name;
  }
};

// The addresses given to connect(), and what their names last resolved to. The entries from A:7 to a later
// A:07 are one listener's own list: other hosts may have some of those addresses too.
class DialPlan {
 public:
  explicit DialPlan(const std::vector<Address>&);

  struct Entry {
    Address address;
    bool named = false;
    std::vector<SocketAddress> resolved{};
    std::uint64_t list_digest = 0;  // of the listener's own list that it is part of, if any
  };
  std::vector<Entry> entries;

  // In the order given; plain addresses become all their shm candidates, then RDMA, then TCP.
  std::vector<Candidate> candidates(std::optional<Scheme> only) const;

 private:
  bool end_list(const Address& mark);
};

}  // namespace verbline::detail
