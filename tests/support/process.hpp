// Child processes, and what the kernel counts about a process. Failures throw std::system_error.
#pragma once
#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::test {

// Killed when destroyed. Its standard input ends when this process does, however that happens.
class Process : detail::Immovable {
 public:
  explicit Process(std::vector<std::string> command);
  ~Process() { kill(); }

  std::string read_line();  // of its standard output; empty at the end
  int wait();               // its status, 0 for success
  void kill();
  void stop() const;  // returns once it has stopped
  void resume() const;
  void end_input() const;
  std::chrono::nanoseconds processor_time() const;

 private:
  pid_t pid_ = 0;
  detail::Descriptor pipe_;
};

// Of this process.
std::size_t thread_count();
std::vector<int> open_descriptors();

}  // namespace verbline::test
