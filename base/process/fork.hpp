// What a child of fork() gets of ours. The handlers are installed with pthread_atfork as the library loads.
#pragma once
#include <atomic>
#include <cstdint>

#include "base/list.hpp"
#include "verbline/detail/fork_stamp.hpp"
#include "verbline/detail/function.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Grows by one in the parent, before each fork().
extern std::atomic<unsigned> forks_made;

// Makes fork() wait, so that no child sees a step half done. Any number of threads may hold one, and they
// nest. Under it, neither call the application nor wait for another thread. Keeps errno.
class ForkGuard : Immovable {
 public:
  ForkGuard() noexcept;
  ~ForkGuard();
};

// Runs a task in a child of this process, while the descriptors are still open. The task takes no lock.
class ForkHook : public ListHook<>, Immovable {
 public:
  explicit ForkHook(Task task) noexcept;
  ~ForkHook();

  Task in_child;
};

enum class InChild : std::uint8_t {
  untouched,
  closed,
  disabled,  // the number stays taken, by a descriptor on which every call fails
};
// What becomes of a descriptor. False if there was no memory to note it; `untouched` needs none.
bool set_fate(int fd, InChild) noexcept;

// abandon(), for an object that has no shared owner.
inline void abandon(const void* object) noexcept { abandon({std::shared_ptr<void>(), object}); }

}  // namespace verbline::VERBLINE_ABI::detail
