#pragma once
#include <functional>

#include "runtime/endpoint/endpoint_table.hpp"
#include "runtime/listen/listener_address.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What one listen() has bound.
struct Bound {
  std::vector<std::unique_ptr<Acceptor>> acceptors;
  std::shared_ptr<ListenerAddress> address;
  std::string key;  // what was asked for, with the real ports
  ListenerFacts facts;

  // Waits for a running callback.
  void release() noexcept {
    if (address) address->freeze();
    acceptors.clear();
  }
};

// Binds the addresses of one listen(): a plain one on every transport that works, with one port for all.
class Binder {
 public:
  using OnRequest = std::function<void(Transport&, std::unique_ptr<ConnectRequest>, bool at_plain_address)>;

  Binder(Context&, EndpointTable&, const std::vector<Address>&);  // looks the names up, and throws

  std::string key() const;  // equal to Bound::key if that was bound for the same addresses
  Bound bind(OnRequest);    // throws
  const std::vector<std::pair<LogLevel, std::string>>& remarks() const { return remarks_; }  // for the log

 private:
  struct Attempt {
    struct Seat {
      Scheme scheme;
      SocketAddress socket;
      std::unique_ptr<Acceptor> acceptor;
    };
    std::vector<Seat> seats;
    std::uint16_t port = 0;
    bool is_plain = false;
  };

  void warn_if_only_loopback(const DialPlan::Entry&);
  ListenerAddress::Part take_seats(Attempt&, const Address&, Bound&) const;
  Attempt bind_entry(const DialPlan::Entry&);
  void bind_plain(Attempt&, const SocketAddress&);
  std::optional<Error> bind_plain_rdma(Attempt&, const Target&);
  bool meets_iwarp() const;
  std::optional<Error> try_bind(Attempt&, Scheme, Target);

  EndpointTable& endpoints_;
  DialPlan plan_;
  std::uint64_t listener_id_ = 0;  // if the addresses had one
  OnRequest on_request_;
  std::vector<std::pair<LogLevel, std::string>> remarks_;
  std::optional<std::uint16_t> spare_rdma_port_;  // if plain addresses need one; 0 until it is picked
};

}  // namespace verbline::VERBLINE_ABI::detail
