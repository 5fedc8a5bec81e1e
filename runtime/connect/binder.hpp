#pragma once
#include <functional>

#include "runtime/connect/dial_plan.hpp"
#include "runtime/connect/endpoint_table.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// What one listen() has bound.
struct Bound {
  std::vector<std::unique_ptr<Acceptor>> acceptors;
  std::string address;  // as connect() takes it
  std::string key;      // what was asked for, with the real ports
  ListenerFacts facts;
};

// Binds the addresses of one listen(): a plain one on every transport that works, with one port for all.
class Binder {
 public:
  using OnRequest = std::function<void(Transport&, std::unique_ptr<ConnectRequest>)>;

  Binder(Context&, EndpointTable&, const std::vector<Address>&);  // looks the names up, and throws

  std::string key() const;  // equal to Bound::key if that was bound for the same addresses
  Bound bind(OnRequest);    // throws
  const std::vector<std::string>& choices() const { return choices_; }  // for the log

 private:
  struct Attempt {
    std::vector<std::pair<Scheme, std::unique_ptr<Acceptor>>> acceptors;
    std::uint16_t port = 0;
  };

  bool needs_mark(const std::vector<SocketAddress>& from_wildcards) const;
  Attempt bind_entry(const DialPlan::Entry&);
  void bind_plain(Attempt&, const SocketAddress&);
  std::optional<Error> try_bind(Attempt&, Scheme, Target);

  EndpointTable& endpoints_;
  DialPlan plan_;
  OnRequest on_request_;
  std::vector<std::string> choices_;
};

}  // namespace verbline::detail
