// Bytes on a socket, with a descriptor where it is a Unix one. Neither call blocks or raises SIGPIPE, and
// each has the result of its system call.
#pragma once
#include <sys/types.h>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace verbline::VERBLINE_ABI::detail {

struct Passed {
  Descriptor file;
  bool dropped = false;  // we had no descriptor free for it
};

ssize_t send_with_descriptor(int socket, Bytes, int file);  // -1: none
// Keeps the last descriptor that comes and closes any other; with null, all.
ssize_t receive_with_descriptor(int socket, std::span<std::byte>, Passed*);

}  // namespace verbline::VERBLINE_ABI::detail
