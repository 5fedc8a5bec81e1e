#pragma once
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

using Transports = std::vector<std::unique_ptr<Transport>>;
Transport* find_transport(const Transports&, Scheme);

// A path is one transport, one address of the peer, and the local address to dial it from.
struct Path {
  Scheme scheme;
  Target target;
  bool chosen_for_user = false;   // the user wrote a plain HOST:PORT, and left the transport to us
  std::uint64_t listener_id = 0;  // unless it is 0, no other listener will do
  std::uint16_t tcp_port = 0;     // the port that the user wrote, which RDMA may have left
  // A first dial over RDMA may need a knock at the TCP port. One that is a `guess` only asks whether RDMA has
  // moved, and its failure says nothing.
  enum class Step : std::uint8_t { dial, knock, guess, after_knock };
  Step step = Step::dial;

  bool knocks() const { return step == Step::knock || step == Step::guess; }
  std::string to_string() const;  // gives the peer's address
  std::string describe() const;   // also names the source, if the path has one
  bool same_place(const Path& other) const {
    return target.socket == other.target.socket && target.name == other.target.name;
  }
  bool same_source(const Path& other) const { return target.from == other.target.from; }
  bool operator==(const Path& other) const {
    return scheme == other.scheme && same_place(other) && same_source(other) &&
           chosen_for_user == other.chosen_for_user && listener_id == other.listener_id;
  }
};

// Holds the addresses that were given to connect() or listen(), and what their names last resolved to.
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
  };
  std::vector<Entry> entries;
  // Pairs a peer's address with a local address to dial it from, besides the one that the route picks.
  using Sources = std::vector<std::pair<SocketAddress, SocketAddress>>;
  Sources other_sources;
  std::uint16_t rdma_port = 0;     // where the peer has said that its plain addresses serve RDMA
  std::uint16_t knocked_port = 0;  // an rdma:// address with this port has turned out to be one of those

  std::string expect_identity;
  // The certificate at the end of this path must have one of these, unless there are none.
  std::vector<std::string> names_at(const Path&) const;

  // Lists each path once, in the order given. If every address is plain, all shared-memory paths come first,
  // then RDMA, then TCP.
  std::vector<Path> paths() const;

 private:
  void add_from_each_source(std::vector<Path>&, Path) const;

  std::vector<SocketAddress> chosen_sources_;
};

}  // namespace verbline::VERBLINE_ABI::detail
