#pragma once

#include "transport/verbs/connection.hpp"
#include "transport/verbs/host_watch.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

class VerbsRequest final : public ConnectRequest {
 public:
  VerbsRequest(std::shared_ptr<Connection> over, std::shared_ptr<ProtectionDomain> its_domain, Bytes said)
      : ConnectRequest(said, over->peer(), "rdma://" + over->peer().to_string(), std::move(its_domain)),
        connection(std::move(over)) {}
  ~VerbsRequest() override;
  void reject(Bytes rejection) override;

  std::shared_ptr<Connection> connection;  // until it is answered
};

// Throws Error.
std::unique_ptr<Acceptor> start_listening(Fabric&, HostWatch&, const Target&, Transport::OnRequest);

}  // namespace verbline::VERBLINE_ABI::detail::verbs
