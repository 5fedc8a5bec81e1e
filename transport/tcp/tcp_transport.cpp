#include "transport/tcp/tcp_transport.hpp"

#include <cerrno>

#include "runtime/base/text.hpp"
#include "transport/socket/frame_queue.hpp"
#include "transport/socket/greeter.hpp"
#include "transport/tcp/tcp_port.hpp"

namespace verbline::detail {
namespace {

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(const TransportContext& context) : greeter_(context, "verbline-tcp") {}

  Traits traits() const override { return {Scheme::tcp, kSocketFrameBytes, kSocketWireFrameBytes, false}; }

  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    Descriptor socket = open_tcp_socket(target.socket.family());
    if (!socket || bind(socket.get(), target.socket.get(), target.socket.size()) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
      const int error = errno;
      throw_listen_error(text("tcp://", target.socket.to_string()), error);
    }
    const SocketAddress bound = local_address(socket.get());
    auto on_hello = [on_request = std::move(on_request)](Descriptor accepted, Bytes hello,
                                                         const SocketAddress& peer) mutable {
      on_request(std::make_unique<SocketRequest>(std::move(accepted), hello, peer,
                                                 text("tcp://", peer.to_string())));
    };
    return greeter_.open(
        {std::move(socket), text("tcp://", bound.to_string()), bound, true, std::move(on_hello)});
  }

  std::unique_ptr<Port> open_port(Poller& poller) override { return make_tcp_port(poller); }

 private:
  Greeter greeter_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(const TransportContext& context) {
  return std::make_unique<TcpTransport>(context);
}

}  // namespace verbline::detail
