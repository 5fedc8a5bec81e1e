// Opens TCP sockets with our options. Nothing blocks.
#pragma once
#include <variant>

#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

Descriptor listen_on_tcp(const SocketAddress&, const Config&);           // throws Error
std::variant<Descriptor, Fault> dial_tcp(const Target&, const Config&);  // it may still be connecting
void set_traffic_class(int socket, const Config&);

// Since data last arrived, or was acknowledged while more is on its way. The kernel of a stopped process
// still acknowledges a heartbeat, but then nothing is on its way.
Duration time_without_progress(int socket);

// Of the addresses and ports of both ends, whichever is ours. 0 if it is not connected.
std::uint64_t digest_of_ends(int socket);

}  // namespace verbline::VERBLINE_ABI::detail
