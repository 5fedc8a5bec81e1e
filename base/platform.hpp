// Everything the runtime takes from the operating system, so that a simulator can stand in for it.
#pragma once
#include <atomic>
#include <memory>
#include <span>
#include <thread>

#include "base/address.hpp"
#include "base/ranges.hpp"
#include "base/time.hpp"
#include "verbline/detail/function.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Where one thread sleeps. Only wake() may be called from other threads.
class Poller : public Interface {
 public:
  class Watcher : public Interface {
   public:
    virtual void on_ready(std::uint32_t epoll_events) = 0;
  };

  // Starts watching a descriptor, or changes its epoll events. False, with errno set, on failure.
  [[nodiscard]] virtual bool watch(int fd, std::uint32_t epoll_events, Watcher&) = 0;
  // The watcher is not called again, even by a wait() that is under way.
  virtual void unwatch(int fd, Watcher&) = 0;
  // Blocks until a descriptor is ready, wake() is called or `until` passes (kAtOnce: never blocks), and
  // calls the watchers. It may return early. Not reentrant.
  virtual void wait(TimePoint until) = 0;
  // Ends the current wait(), or else the next one.
  virtual void wake() = 0;
  // For the host's own loop: readable whenever wait(alarm) would not block.
  virtual int descriptor() = 0;
  virtual void set_alarm(TimePoint alarm) = 0;
};

// Destroying it waits for the thread to end.
class Thread : public Interface {};

// Shows the other processes of this host that a runtime is alive, and tells which others are. It ends with
// its process, however that dies. Where it cannot tell, both calls return false.
class Mark : public Interface {
 public:
  virtual bool is_held(std::uint64_t instance) const = 0;
  virtual bool is_gone(std::uint64_t instance) const = 0;
};

// One step of a thread's work. It returns when to run next (kAtOnce, or a time to wait for in the
// thread's Poller), or nothing to end the thread.
using Step = Function<std::optional<TimePoint>()>;

// What an offloaded task waits for. Each kind has threads of its own, so that none can starve another.
enum class Chore : std::uint8_t { memory, look_up, dial, handler, handshake };

// Every call is safe from any thread.
class Platform : public Interface {
 public:
  virtual TimePoint now() = 0;
  // The same clock, cheaper to read, and up to kCoarseLag behind.
  virtual TimePoint coarse_now() = 0;
  static constexpr Duration kCoarseLag = 10ms;

  virtual void fill_random(std::span<std::byte>) = 0;  // fit for nonces

  // Blocks while `word` holds `seen`, until unpark(word) or `until`. It may return early.
  virtual void park(std::atomic<std::uint32_t>& word, std::uint32_t seen, TimePoint until) = 0;
  virtual void unpark(std::atomic<std::uint32_t>& word) = 0;  // all who wait
  virtual void yield() {}                                     // to another thread that waits for this core
  // Whether another thread has taken this thread's core from it since it last asked. It is a system call.
  virtual bool lost_core() { return false; }

  // Whether a thread from spawn() may park inside a step. A simulated one cannot.
  virtual bool threads_may_park() const { return true; }

  // A full memory barrier on every thread of the process, so that a frequent path can go without its own.
  // Once the kernel has refused that, can_fence_others() stays false and only the caller is fenced.
  virtual bool can_fence_others() const = 0;
  virtual void fence_others() = 0;
  // The same for threads that have relied on it. If the kernel has stopped fencing, their stores can only be
  // waited for. A core holds a store back for microseconds at most.
  void fence_trusting_threads() {
    constexpr Duration kTimeForStoresToShow = 1ms;
    fence_others();
    if (can_fence_others()) return;
    std::this_thread::sleep_for(kTimeForStoresToShow);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  // These throw Error. The thread has every signal blocked, and is pinned to `core` unless that is negative.
  virtual std::unique_ptr<Poller> make_poller() = 0;
  virtual std::unique_ptr<Thread> spawn(const std::string& name, int core, Poller&, Step) = 0;

  // Runs a task that may block on a helper thread, so that it stalls nothing else. The task must not throw.
  // Throws std::bad_alloc if it was not taken.
  virtual void offload(Chore, Task) = 0;
  // Waits for the offloaded tasks and ends the helper threads for good: later tasks run on their caller.
  virtual void finish_offloaded() = 0;

  // Blocks. Throws bad_address for a name that is not known, unreachable when the look-up failed.
  virtual std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port) = 0;
  // May block. Where else a dial could leave from than where the route says.
  virtual std::vector<SocketAddress> other_sources(const SocketAddress& peer) = 0;
  virtual std::string host_name() = 0;
  // The same for all processes that share a boot and a network namespace, and so their ports. 0: unknown.
  virtual std::uint64_t host_id() = 0;
  virtual std::unique_ptr<Mark> hold_mark(std::uint64_t instance) = 0;  // null if the host does not allow it
};

std::shared_ptr<Platform> make_system_platform();  // one for each runtime
std::unique_ptr<Poller> make_epoll_poller();       // throws out_of_memory when descriptors have run out

}  // namespace verbline::VERBLINE_ABI::detail
