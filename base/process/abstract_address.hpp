#pragma once
#include <sys/socket.h>
#include <sys/un.h>

#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Names one of our Unix sockets in the abstract namespace, where a socket leaves nothing behind.
class AbstractAddress {
 public:
  explicit AbstractAddress(std::string_view name) {
    const char* end =
        fmt::format_to_n(&address_.sun_path[1], sizeof address_.sun_path - 1, "verbline/{}", name).out;
    size_ = static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address_));
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{AF_UNIX, {}};
  socklen_t size_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
