// Where shared-memory peers meet: Unix sockets in the abstract namespace, which leave nothing behind.
#pragma once
#include <sys/socket.h>

#include <variant>

#include "base/descriptor.hpp"
#include "transport/shm/user_check.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

std::string shm_address_text(const Target&);  // with the scheme

Descriptor listen_on_abstract_socket(const Target&);  // throws Error
// A socket that is connected to a listener we may trust. Never blocks.
std::variant<Descriptor, Fault> dial_abstract_socket(const Target&, const UserCheck&, bool any_user);

ucred peer_credentials(int socket);  // on failure, a user that nobody is

}  // namespace verbline::VERBLINE_ABI::detail
