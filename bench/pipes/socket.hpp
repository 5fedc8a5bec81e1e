#pragma once
#include <cstddef>

#include "bench/pipes/harness.hpp"

namespace bench::pipes {

// A blocking stream socket between the two ends: TCP without Nagle's delay, or a Unix socket for shm://.
class Socket {
 public:
  explicit Socket(const Options&);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  Socket(Socket&&) = delete;
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  void write(const void* data, std::size_t size) const;
  void read(void* data, std::size_t size) const;
  std::string swap(const std::string& ours) const;  // for the other end's
  bool is_readable() const;
  int descriptor() const { return fd_; }

 private:
  int fd_ = -1;
};

// Returns the result of a system call, or throws its error.
long checked(long result, const char* call);

}  // namespace bench::pipes
