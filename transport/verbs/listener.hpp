#pragma once
#include <memory>

#include "transport/verbs/connection.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

class VerbsRequest final : public ConnectRequest {
 public:
  VerbsRequest(std::shared_ptr<Connection> connection, std::shared_ptr<ProtectionDomain> domain, Bytes hello)
      : peer_(connection->peer()),
        connection_(std::move(connection)),
        domain_(std::move(domain)),
        hello_(hello.begin(), hello.end()) {}
  ~VerbsRequest() override;

  Bytes hello() const override { return hello_; }
  SocketAddress peer() const override { return peer_; }
  std::string peer_text() const override { return "rdma://" + peer_.to_string(); }
  std::shared_ptr<ProtectionDomain> domain() const override { return domain_; }
  void reject(Bytes rejection) override;

  const std::shared_ptr<Connection>& connection() const { return connection_; }
  void mark_accepted() { connection_.reset(); }

 private:
  SocketAddress peer_;
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<ProtectionDomain> domain_;
  ByteVector hello_;
};

// Throws Error.
std::unique_ptr<Acceptor> start_listening(Fabric&, const SocketAddress&, Transport::OnRequest);

}  // namespace verbline::detail::verbs
