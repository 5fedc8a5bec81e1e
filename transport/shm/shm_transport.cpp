#include "transport/shm/shm_transport.hpp"

#include "base/text.hpp"
#include "transport/shm/abstract_socket.hpp"
#include "transport/shm/shm_worker.hpp"
#include "transport/socket/accept_thread.hpp"
#include "transport/socket/frame_queue.hpp"
#include "transport/socket/preamble.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

SocketAddress loopback() {
  const sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  return SocketAddress(reinterpret_cast<const sockaddr*>(&address));
}

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(const TransportContext& context)
      : log_(context.log), any_user_(context.config.shm_any_user), accept_thread_(context, "verbline-shm") {}

  Traits traits() const override { return {Scheme::shm, kSocketFrameBytes, kSocketWireFrameBytes, false}; }

  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    const std::string name = shm_address_text(target);
    auto on_hello = [this, name, on_request = std::move(on_request)](Descriptor socket, Bytes hello,
                                                                     const SocketAddress& /*peer*/) mutable {
      const ucred peer = peer_credentials(socket.get());
      if (!any_user_ && peer.uid != geteuid()) return turn_away(socket.get(), name, peer);
      on_request(std::make_unique<SocketRequest>(std::move(socket), hello, loopback(),
                                                 fmt::format("shm://pid-{}", peer.pid)));
    };
    return accept_thread_.open(
        {listen_on_abstract_socket(target), name, target.socket, false, std::move(on_hello)});
  }

  std::unique_ptr<TransportWorker> make_worker(Poller& poller) override {
    return make_shm_worker(poller, any_user_);
  }

 private:
  void turn_away(int socket, const std::string& name, const ucred& peer) {
    log_.warn(fmt::format("other user on {}", name),
              "{} refused process {} of user {}; Config::shm_any_user admits other users", name, peer.pid,
              peer.uid);
    (void)send_preamble(socket, PreambleKind::other_user, {});
  }

  Log& log_;
  bool any_user_;
  AcceptThread accept_thread_;
};

}  // namespace

std::unique_ptr<Transport> make_shm_transport(const TransportContext& context) {
  return std::make_unique<ShmTransport>(context);
}

}  // namespace verbline::detail
