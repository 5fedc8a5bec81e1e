#include <linux/futex.h>
#include <linux/membarrier.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <condition_variable>
#include <csignal>
#include <list>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/platform.hpp"
#include "base/process/host.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

TimePoint read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return TimePoint(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
}

cpu_set_t allowed_cores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof cores, &cores);
  return cores;
}

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

// A hardened host may kill a process that sets an affinity, so that is done only where it is needed.
bool would_inherit_a_pin(const cpu_set_t& wanted) {
  const cpu_set_t own = allowed_cores();
  return CPU_COUNT(&own) == 1 && CPU_EQUAL(&own, &wanted) == 0;
}

// The host's signals must go to the host's threads, so ours start with all of them blocked.
// They run on `cores`, not on the one core of a pinned thread that happens to start them.
std::thread start_thread(const std::string& name, const cpu_set_t& cores, Task body) try {
  const std::string short_name = name.substr(0, 15);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> restored_on_return(&before);
  std::thread thread(std::move(body));
  if (would_inherit_a_pin(cores)) pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores);
  const Opening opening;  // libc writes the name to a file in /proc
  pthread_setname_np(thread.native_handle(), short_name.c_str());
  return thread;
} catch (const std::system_error& error) {
  throw errorf(Errc::out_of_memory, "cannot start thread {}: {}; check ulimit -u", name, error.what());
}

class SystemThread final : public Thread {
 public:
  SystemThread(const std::string& name, const cpu_set_t& cores, Poller& poller, Step step) : poller_(poller) {
    thread_ = start_thread(name, cores, [this, step = std::move(step)]() mutable {
      while (!abandoned_.load(std::memory_order_relaxed)) {
        try {
          const auto next = step();
          if (!next) break;
          if (*next != kAtOnce) poller_.wait(*next);
        } catch (const std::bad_alloc&) {
          std::this_thread::sleep_for(1ms);  // others wait for this thread, so it must try again
        }
      }
    });
  }
  ~SystemThread() override { thread_.join(); }

  void pin(int core) {
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(static_cast<std::size_t>(core), &cores);
    const int error = pthread_setaffinity_np(thread_.native_handle(), sizeof cores, &cores);
    if (error == 0) return;
    abandoned_ = true;
    poller_.wake();
    throw errorf(Errc::bad_config,
                 "Config::cores: cannot pin a thread to core {}: {}; lscpu and the process's cpuset show the "
                 "cores it may use",
                 core, errno_text(error));
  }

 private:
  Poller& poller_;
  std::atomic<bool> abandoned_{false};
  std::thread thread_;
};

// Threads for tasks that block: one more whenever all are busy, so a slow task delays no other.
// Its threads keep it alive, because a task may destroy the runtime.
class Helpers : public std::enable_shared_from_this<Helpers>, Immovable {
 public:
  Helpers(const cpu_set_t& cores, std::size_t max_threads, std::size_t max_idle_threads = 4)
      : cores_(cores), max_threads_(max_threads), max_idle_threads_(max_idle_threads) {}

  void run(Task task) {
    std::list<Task> entry;
    entry.push_back(std::move(task));
    if (!hand_over(entry)) entry.front()();  // late is better than never
  }

  void finish() {
    std::unique_lock lock(mutex_);
    finished_ = true;
    changed_.notify_all();
    Threads ending = std::exchange(threads_, {});
    ending.splice(ending.end(), ended_);
    lock.unlock();
    for (std::thread& thread : ending)
      thread.get_id() == std::this_thread::get_id() ? thread.detach() : thread.join();
    lock.lock();
    while (!tasks_.empty()) run_next(lock);  // if this was the only thread
  }

 private:
  using Threads = std::list<std::thread>;

  // False if no thread will run it.
  bool hand_over(std::list<Task>& entry) {
    const std::lock_guard lock(mutex_);
    if (finished_) return false;
    if (tasks_.size() >= idle_ && threads_.size() < max_threads_) add_thread();
    if (threads_.empty()) return false;
    tasks_.splice(tasks_.end(), entry);
    changed_.notify_one();
    return true;
  }

  void add_thread() try {
    Threads fresh(1);
    fresh.front() = start_thread("verbline-helper", cores_,
                                 [self = shared_from_this(), place = fresh.begin()] { self->serve(place); });
    threads_.splice(threads_.end(), fresh);
    ++idle_;
  } catch (const Error&) {  // the threads that there are must do
  }

  void serve(Threads::iterator place) {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return finished_ || !tasks_.empty() || idle_ > max_idle_threads_; });
      --idle_;
      if (tasks_.empty()) break;
      run_next(lock);
      ++idle_;
    }
    if (finished_) return;
    // A thread cannot join itself, so each joins the one that ended before it.
    Threads earlier = std::exchange(ended_, {});
    ended_.splice(ended_.end(), threads_, place);
    lock.unlock();
    for (std::thread& thread : earlier) thread.join();
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    try {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    } catch (const std::bad_alloc&) {  // whoever waits for the task has a deadline
    }
    lock.lock();
  }

  const cpu_set_t cores_;
  const std::size_t max_threads_;
  const std::size_t max_idle_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Task> tasks_;
  Threads threads_;
  Threads ended_;
  std::size_t idle_ = 0;
  bool finished_ = false;
};

class SystemPlatform final : public Platform {
 public:
  ~SystemPlatform() override { finish_offloaded(); }

  TimePoint now() override { return read_clock(CLOCK_MONOTONIC); }
  TimePoint coarse_now() override { return read_clock(CLOCK_MONOTONIC_COARSE); }

  void fill_random(std::span<std::byte> out) override {
    while (!out.empty()) {
      const ssize_t got = getrandom(out.data(), out.size(), 0);
      if (got < 0 && errno != EINTR)
        throw errorf(Errc::bad_config, "getrandom failed: {}", errno_text(errno));
      if (got > 0) out = out.subspan(static_cast<std::size_t>(got));
    }
  }

  void park(std::atomic<std::uint32_t>& word, std::uint32_t seen, TimePoint until) override {
    const auto ns = until.time_since_epoch().count();
    const timespec deadline{ns / 1'000'000'000, ns % 1'000'000'000};
    syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, seen, until == kNever ? nullptr : &deadline, nullptr,
            FUTEX_BITSET_MATCH_ANY);
  }

  void unpark(std::atomic<std::uint32_t>& word) override {
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
  }

  void yield() override { std::this_thread::yield(); }
  bool lost_core() override {
    static constinit thread_local long switches_before = 0;
    rusage usage{};
    return getrusage(RUSAGE_THREAD, &usage) != 0 ||
           std::exchange(switches_before, usage.ru_nivcsw) != usage.ru_nivcsw;
  }

  bool can_fence_others() const override { return has_membarrier_; }

  void fence_others() override {
    if (has_membarrier_ && membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
    has_membarrier_ = false;  // a filter may have been installed since it last worked
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  std::unique_ptr<Poller> make_poller() override { return make_epoll_poller(); }

  std::unique_ptr<Thread> spawn(const std::string& name, int core, Poller& poller, Step step) override {
    auto thread = std::make_unique<SystemThread>(name, cores_, poller, std::move(step));
    if (core >= 0) thread->pin(core);
    return thread;
  }

  void offload(Chore chore, Task task) override {
    helpers_[static_cast<std::size_t>(chore)]->run(std::move(task));
  }

  void finish_offloaded() override {
    for (const auto& helpers : helpers_) helpers->finish();
  }

  std::vector<SocketAddress> other_sources(const SocketAddress& peer) override {
    return detail::other_sources(interface_addresses(), peer, routed_source(peer).value_or(SocketAddress()));
  }

  std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port) override {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first)) {
      throw errorf(error == EAI_NONAME || error == EAI_NODATA ? Errc::bad_address : Errc::unreachable,
                   "cannot look up {}: {}; check the name with getent hosts", quote(host),
                   gai_strerror(error));
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, &freeaddrinfo);
    std::vector<SocketAddress> found;
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
      add_once(found, SocketAddress(entry->ai_addr).with_port(port));
    return found;
  }

  std::uint64_t host_id() override { return detail::host_id(); }
  std::unique_ptr<Mark> hold_mark(std::uint64_t instance) override { return detail::hold_mark(instance); }

  std::string host_name() override {
    std::array<char, HOST_NAME_MAX + 1> name{};
    return gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data() : "unknown";
  }

 private:
  static constexpr std::size_t kMaxMemoryThreads = 64;
  static constexpr std::size_t kMaxHandshakeThreads = 4;  // they compute, and never wait
  // A silent peer or name server holds a thread for minutes, so there is one for each of the default
  // max_endpoints.
  static constexpr std::size_t kMaxWaitingThreads = 16384;
  // A handler's load comes and goes with each call, which must not start and end a thread.
  static constexpr std::size_t kMaxIdleWorkers = 64;

  const cpu_set_t cores_ = allowed_cores();
  std::atomic<bool> has_membarrier_ = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  // By Chore.
  const std::array<std::shared_ptr<Helpers>, 5> helpers_{
      std::make_shared<Helpers>(cores_, kMaxMemoryThreads),
      std::make_shared<Helpers>(cores_, kMaxWaitingThreads),
      std::make_shared<Helpers>(cores_, kMaxWaitingThreads),
      std::make_shared<Helpers>(cores_, kMaxWaitingThreads, kMaxIdleWorkers),
      std::make_shared<Helpers>(cores_, kMaxHandshakeThreads)};
};

}  // namespace

std::shared_ptr<Platform> make_system_platform() { return std::make_shared<SystemPlatform>(); }

}  // namespace verbline::VERBLINE_ABI::detail
