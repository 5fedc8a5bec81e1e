#include "tests/support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <system_error>

namespace verbline::test {

Process::Process(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  pipe_.reset(ends[0]);
  const detail::Descriptor theirs(ends[1]);
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, theirs.get(), STDOUT_FILENO);
  const int error = posix_spawnp(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
}

std::string Process::read_line() {
  std::string line;
  for (char next = 0; read(pipe_.get(), &next, 1) == 1 && next != '\n';) line += next;
  return line;
}

int Process::wait() {
  int status = -1;
  if (pid_ != 0) waitpid(std::exchange(pid_, 0), &status, 0);
  return status;
}

void Process::kill() {
  if (pid_ != 0) ::kill(pid_, SIGKILL);
  wait();
}

void Process::stop() const {
  if (pid_ != 0 && ::kill(pid_, SIGSTOP) == 0) waitpid(pid_, nullptr, WUNTRACED);
}

void Process::resume() const {
  if (pid_ != 0) ::kill(pid_, SIGCONT);
}

void Process::end_input() const { shutdown(pipe_.get(), SHUT_WR); }

std::chrono::nanoseconds Process::processor_time() const {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid_, &clock) != 0 || clock_gettime(clock, &time) != 0) {
    throw std::system_error(ESRCH, std::generic_category(), "processor time");
  }
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::size_t thread_count() {
  const std::filesystem::directory_iterator threads("/proc/self/task");
  return static_cast<std::size_t>(std::distance(begin(threads), end(threads)));
}

std::vector<int> open_descriptors() {
  std::vector<int> open;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    open.push_back(std::stoi(entry.path().filename()));
  }
  std::erase_if(open, [](int fd) { return fcntl(fd, F_GETFD) < 0; });  // the listing's own
  return open;
}

}  // namespace verbline::test
