#pragma once
#include "runtime/base/descriptor.hpp"
#include "runtime/base/platform.hpp"

namespace verbline::detail::verbs {

// Asks whether a host answers TCP, and can be given up at any time. Soft-iWARP's rdma_connect cannot: towards
// a silent host it would hold a helper thread, and with it the runtime's shutdown, for two minutes.
class ReachProbe final : public Poller::Watcher {
 public:
  // `done` gets 0 or the errno of the TCP connect. It may destroy the probe.
  ReachProbe(Poller& poller, Function<void(int)> done) : poller_(poller), done_(std::move(done)) {}
  ~ReachProbe() override;

  void start(const SocketAddress& peer);

 private:
  void on_ready(std::uint32_t epoll_events) override;
  void finish(int error);

  Poller& poller_;
  Function<void(int)> done_;
  Descriptor socket_;
};

}  // namespace verbline::detail::verbs
