#include "transport/verbs/verbs_transport.hpp"

#include "transport/verbs/listener.hpp"
#include "transport/verbs/verbs_worker.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace verbs {
namespace {

bool is_served_by_iwarp(const HostReport& host, const SocketAddress& local) {
  const PortReport* holder = place(host, local).port;
  for (const DeviceReport& device : host.devices) {
    for (const PortReport& port : device.ports) {
      if (device.opens() && port.kind == FabricKind::iwarp && (local.is_wildcard() || &port == holder))
        return true;
    }
  }
  return false;
}

class VerbsTransport final : public Transport {
 public:
  explicit VerbsTransport(const TransportContext& context) : fabric_(context) {}

  Traits traits() const override { return {Scheme::rdma, kFrameBytes, kFrameBytes, true}; }

  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    return start_listening(fabric_, target.socket, std::move(on_request));
  }

  bool takes_tcp_port(const Target& target) override try {
    bool takes = false;
    fabric_.wake();
    fabric_.thread.run([&] { takes = is_served_by_iwarp(fabric_.host(), target.socket); });
    return takes;
  } catch (const Failure&) {
    return false;
  }

  std::unique_ptr<TransportWorker> make_worker(Poller& poller) override { return make_port(fabric_, poller); }

 private:
  Fabric fabric_;
};

}  // namespace
}  // namespace verbs

std::unique_ptr<Transport> make_verbs_transport(const TransportContext& context) {
  return std::make_unique<verbs::VerbsTransport>(context);
}

}  // namespace verbline::detail
