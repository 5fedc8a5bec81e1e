#pragma once
#include <optional>

#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

using Transports = std::vector<std::unique_ptr<Transport>>;
Transport* find_transport(const Transports&, Scheme);

// One way to reach a peer.
struct Candidate {
  Scheme scheme;
  Target target;
  bool chosen_for_user = false;  // it stands for a plain HOST:PORT
  std::uint64_t list_digest = 0;

  std::string to_string() const;  // the peer's address
  std::string way() const;        // and the source, if it has one
  bool same_way(const Candidate& other) const {
    return scheme == other.scheme && same_place(other) && target.from == other.target.from;
  }
  bool same_place(const Candidate& other) const {
    return target.socket == other.target.socket && target.name == other.target.name;
  }
};

// The addresses given to connect(), and what their names last resolved to. The entries from A:7 to a later
// A:07 are one listener's own list: other hosts may have some of those addresses too.
class DialPlan {
 public:
  explicit DialPlan(const std::vector<Address>&);
  // Takes ConnectOptions::from. Throws bad_address.
  void dial_from(const std::vector<std::string>& from, std::string_view peer);
  bool has_chosen_sources() const { return !chosen_sources_.empty(); }

  struct Entry {
    Address address;
    bool named = false;
    std::vector<SocketAddress> resolved{};
    std::uint64_t list_digest = 0;  // of the listener's own list that it is part of, if any
  };
  std::vector<Entry> entries;
  // For a peer's address, where else to dial from than where the route says.
  using Sources = std::vector<std::pair<SocketAddress, SocketAddress>>;
  Sources other_sources;
  std::uint16_t tcp_port = 0;  // where the peer has said that its plain addresses serve TCP

  // In the order given; plain addresses become all their shm candidates, then RDMA, then TCP.
  std::vector<Candidate> candidates(std::optional<Scheme> only) const;

 private:
  bool end_list(const Address& mark);
  void add_from_each_source(std::vector<Candidate>&, Candidate) const;

  std::vector<SocketAddress> chosen_sources_;
};

}  // namespace verbline::VERBLINE_ABI::detail
