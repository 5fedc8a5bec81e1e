#include "transport/verbs/reach_probe.hpp"

#include <sys/epoll.h>

#include <cerrno>

namespace verbline::detail::verbs {

ReachProbe::~ReachProbe() {
  if (socket_) poller_.unwatch(socket_.get(), *this);
}

void ReachProbe::start(const SocketAddress& peer) {
  socket_.reset(socket(peer.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const bool started =
      socket_ && (connect(socket_.get(), peer.get(), peer.size()) == 0 || errno == EINPROGRESS);
  if (!started || !poller_.watch(socket_.get(), EPOLLOUT, *this)) finish(errno);
}

void ReachProbe::on_ready(std::uint32_t /*epoll_events*/) {
  int error = 0;
  socklen_t size = sizeof error;
  finish(getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno);
}

void ReachProbe::finish(int error) {
  if (socket_) {
    // A reset leaves no TIME_WAIT behind, which would keep the port from the connections that follow.
    const linger reset{1, 0};
    (void)setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    poller_.unwatch(socket_.get(), *this);
    socket_.reset();
  }
  Function<void(int)> done = std::move(done_);
  done(error);
}

}  // namespace verbline::detail::verbs
