// Our descriptors are never below 3, where a daemon's stray output would reach them, and no child of fork()
// keeps them.
#pragma once
#include <unistd.h>

#include <string>
#include <utility>

#include "base/process/fork.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Held from before a call that opens descriptors until they have owners. Meanwhile whichever of 0 to 2 are
// closed are taken, by descriptors that fail reads and writes just as closed ones do. It is a ForkGuard too.
class Opening : Immovable {
 public:
  Opening() noexcept;
  ~Opening();  // keeps errno

 private:
  ForkGuard guard_;
};

// Owns a file descriptor.
class Descriptor {
 public:
  // Owns what `call` returns. Empty, with errno set, on failure.
  template <class Call>
  static Descriptor open(Call call) {
    const Opening opening;
    return Descriptor(call());
  }

  Descriptor() = default;
  explicit Descriptor(int fd) noexcept;  // under the Opening that it came from
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)), stamp_(other.stamp_) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor previous(std::move(other));
    std::swap(fd_, previous.fd_);
    std::swap(stamp_, previous.stamp_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close();
  }

  explicit operator bool() const { return fd_ >= 0; }
  int get() const { return fd_; }
  void reset(int fd = -1) { *this = Descriptor(fd); }

 private:
  void close() const noexcept;  // keeps errno

  int fd_ = -1;
  ForkStamp stamp_;
};

// Does the same for a descriptor that a library opens and closes. In a child its number stays taken, so that
// the library cannot reach another file by it. Destroy this first, and both under one ForkGuard.
class LibraryDescriptor : Immovable {
 public:
  // Under the Opening that it came from. `fd` is the library's own record of it, which may be changed.
  explicit LibraryDescriptor(int& fd) noexcept;
  ~LibraryDescriptor();

  explicit operator bool() const { return fd_ >= 0; }  // false, with errno set, on failure

 private:
  int fd_ = -1;
  ForkStamp stamp_;
};

// The first 16 KiB of a file in /proc or /sys. Empty if it cannot be read.
std::string read_kernel_file(const std::string& path);

}  // namespace verbline::VERBLINE_ABI::detail
