#include "base/process/fork.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <span>

namespace verbline::VERBLINE_ABI::detail {

constinit unsigned fork_generation = 0;
constinit std::atomic<unsigned> forks_made{0};

namespace {

// Nothing here is ever destroyed, since a Runtime in a static may end after it.
constinit std::mutex guards_door;  // passed on the way to a ForkGuard, and held across a fork
constinit std::atomic<int> guarding_threads{0};
constinit thread_local unsigned guard_depth = 0;

constinit std::mutex books_mutex;    // for fates and hooks(); only taken under a ForkGuard
constinit std::span<InChild> fates;  // by descriptor

List<ForkHook>& hooks() {
  alignas(List<ForkHook>) static std::array<std::byte, sizeof(List<ForkHook>)> space;
  static auto* const list = new (space.data()) List<ForkHook>;
  return *list;
}

void before_fork() {
  guards_door.lock();
  while (const int threads = guarding_threads) guarding_threads.wait(threads);
  ++forks_made;
}

void after_fork_in_parent() { guards_door.unlock(); }

void disable_descriptor(int fd) {
  close(fd);  // first, so that the next call finds a number free
  const int dead = open("/", O_PATH | O_CLOEXEC);
  if (dead < 0 || dead == fd) return;
  dup3(dead, fd, O_CLOEXEC);
  close(dead);
}

void after_fork_in_child() {
  const int error = errno;
  ++fork_generation;
  while (!hooks().empty()) take_front(hooks()).in_child();
  for (int fd = 0; fd < std::ssize(fates); ++fd) {
    const InChild fate = std::exchange(fates[fd], InChild::untouched);
    if (fate == InChild::closed) close(fd);
    if (fate == InChild::disabled) disable_descriptor(fd);
  }
  guards_door.unlock();
  errno = error;
}

// Early, so that the host's own handlers may use a runtime: theirs then run before ours lock, and after they
// unlock.
[[gnu::constructor(101)]] void install_fork_handlers() {
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

}  // namespace

ForkGuard::ForkGuard() noexcept {
  if (guard_depth++ != 0) return;
  const std::lock_guard lock(guards_door);
  ++guarding_threads;
}

ForkGuard::~ForkGuard() {
  if (--guard_depth == 0 && --guarding_threads == 0) guarding_threads.notify_all();
}

ForkHook::ForkHook(Task task) noexcept : in_child(std::move(task)) {
  const ForkGuard guard;
  const std::lock_guard lock(books_mutex);
  hooks().push_back(*this);
}

ForkHook::~ForkHook() {
  const ForkGuard guard;
  const std::lock_guard lock(books_mutex);
  unlink();
}

bool set_fate(int fd, InChild fate) noexcept {
  const ForkGuard guard;
  const std::lock_guard lock(books_mutex);
  if (fd >= std::ssize(fates)) {
    const std::size_t size = 2 * static_cast<std::size_t>(fd) + 256;
    auto* grown = static_cast<InChild*>(std::realloc(fates.data(), size * sizeof(InChild)));
    if (grown == nullptr) return false;
    std::fill(grown + fates.size(), grown + size, InChild::untouched);
    fates = {grown, size};
  }
  fates[fd] = fate;
  return true;
}

const Error& inherited_error() {
  static const Error& error = *new Error(
      Errc::unsupported,
      "this handle was inherited through fork(), and its runtime stayed in the parent process; make "
      "a new Runtime in the child");
  return error;
}

// On a list, so that a leak checker still finds it.
void abandon(std::shared_ptr<const void> object) noexcept {
  struct Kept {
    std::shared_ptr<const void> object;
    Kept* next;
  };
  static constinit std::atomic<Kept*> all{nullptr};
  alignas(Kept) std::array<std::byte, sizeof(Kept)> last_resort{};
  void* place = std::malloc(sizeof(Kept));
  Kept* kept = new (place != nullptr ? place : last_resort.data()) Kept{std::move(object), nullptr};
  if (place != nullptr) kept->next = all.exchange(kept);
}

}  // namespace verbline::VERBLINE_ABI::detail
