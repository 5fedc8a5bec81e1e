// Blocking sockets, for playing a peer that is not verbline. Failures throw std::system_error.
#pragma once
#include <chrono>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace verbline::test {

bool becomes_readable(int fd, std::chrono::milliseconds within);

class RawSocket {
 public:
  // Both take tcp://IP:PORT or shm://NAME.
  static RawSocket dial(const std::string& address);
  static RawSocket listen(const std::string& address);

  int fd() const { return socket_.get(); }
  void send(std::string_view) const;  // a peer that has gone is no failure
  // These wait at most 30 s.
  RawSocket accept() const;
  std::string receive() const;  // some bytes; none once the peer has closed
  void await_close() const;     // discards what comes first

 private:
  explicit RawSocket(int socket);
  void await_input() const;

  detail::Descriptor socket_;
};

}  // namespace verbline::test
