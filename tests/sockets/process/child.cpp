#include "tests/sockets/process/child.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace verbline::test {
namespace {

int status_of(const std::function<void()>& work) try {
  alarm(60);
  const_cast<doctest::ContextOptions*>(doctest::getContextOptions())->abort_after = 1;  // CHECK throws too
  work();
  return 0;
} catch (const std::exception& error) {
  std::cout << "the child threw: " << error.what() << '\n';
  return 1;
} catch (...) {
  return 1;
}

pid_t start_child(const std::function<void()>& work) {
  std::cout.flush();
  const pid_t pid = fork();
  if (pid != 0) return pid;
  const int status = status_of(work);
  std::cout.flush();
  _exit(status);
}

}  // namespace

Child::Child(const std::function<void()>& work) : pid_(start_child(work)) { REQUIRE(pid_ > 0); }

Child::~Child() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

int Child::wait() {
  int status = -1;
  REQUIRE(pid_ != 0);
  REQUIRE(waitpid(pid_, &status, WUNTRACED) == pid_);
  if (WIFSTOPPED(status)) return 0;
  pid_ = 0;
  return status;
}

void Child::resume() const {
  if (pid_ != 0) kill(pid_, SIGCONT);
}

void unshare_mounts() {
  if (const uid_t user = geteuid(), group = getegid(); user != 0) {
    REQUIRE(unshare(CLONE_NEWUSER) == 0);
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", "0 " + std::to_string(user) + " 1");
    write_file("/proc/self/gid_map", "0 " + std::to_string(group) + " 1");
  }
  REQUIRE(unshare(CLONE_NEWNS) == 0);
  // This fails where the root is no mount point, as in a chroot. Then /sys will do.
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
    REQUIRE(mount(nullptr, "/sys", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
}

void write_file(const std::string& path, std::string_view content) {
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  REQUIRE_MESSAGE((std::ofstream(path) << content << std::flush).good(), path);
}

}  // namespace verbline::test
