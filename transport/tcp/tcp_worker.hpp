#pragma once
#include <memory>

#include "base/descriptor.hpp"
#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// Non-blocking, with the options that links need; accepted sockets inherit them. Empty, with errno set, on
// failure.
Descriptor open_tcp_socket(int family);
SocketAddress local_address(int socket);

std::unique_ptr<TransportWorker> make_tcp_worker(Poller&);

}  // namespace verbline::detail
