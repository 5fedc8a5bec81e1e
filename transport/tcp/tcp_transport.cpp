#include "transport/tcp/tcp_transport.hpp"

#include <cerrno>

#include "base/text.hpp"
#include "transport/socket/accept_thread.hpp"
#include "transport/socket/frame_queue.hpp"
#include "transport/tcp/tcp_worker.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(const TransportContext& context) : accept_thread_(context, "verbline-tcp") {}

  Traits traits() const override { return {Scheme::tcp, kSocketFrameBytes, kSocketWireFrameBytes, false}; }

  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    Descriptor socket = open_tcp_socket(target.socket.family());
    if (!socket || bind(socket.get(), target.socket.get(), target.socket.size()) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
      const int error = errno;
      throw_listen_error(fmt::format("tcp://{}", target.socket.to_string()), error);
    }
    const SocketAddress bound = local_address(socket.get());
    auto on_hello = [on_request = std::move(on_request)](Descriptor accepted, Bytes hello,
                                                         const SocketAddress& peer) mutable {
      on_request(std::make_unique<SocketRequest>(std::move(accepted), hello, peer,
                                                 fmt::format("tcp://{}", peer.to_string())));
    };
    return accept_thread_.open(
        {std::move(socket), fmt::format("tcp://{}", bound.to_string()), bound, true, std::move(on_hello)});
  }

  std::unique_ptr<TransportWorker> make_worker(Poller& poller) override { return make_tcp_worker(poller); }

 private:
  AcceptThread accept_thread_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(const TransportContext& context) {
  return std::make_unique<TcpTransport>(context);
}

}  // namespace verbline::detail
