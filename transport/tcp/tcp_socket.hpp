// Opens TCP sockets with our options. Nothing blocks.
#pragma once
#include <variant>

#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

Descriptor listen_on_tcp(const SocketAddress&, const Config&);           // throws Error
std::variant<Descriptor, Fault> dial_tcp(const Target&, const Config&);  // it may still be connecting
void set_traffic_class(int socket, const Config&);

}  // namespace verbline::detail
