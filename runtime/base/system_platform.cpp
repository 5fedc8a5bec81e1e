#include <linux/futex.h>
#include <linux/membarrier.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/base/epoll_poller.hpp"
#include "runtime/base/platform.hpp"
#include "runtime/base/text.hpp"
#include "verbline/error.hpp"

namespace verbline::detail {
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

// The host's signals must go to the host's threads, so ours start with all of them blocked.
// They run on `cores`, not on the one core of a pinned thread that happens to start them.
std::thread start_thread(const std::string& name, const cpu_set_t& cores, Task body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  try {
    std::thread thread(std::move(body));
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_setname_np(thread.native_handle(), name.substr(0, 15).c_str());
    pthread_setaffinity_np(thread.native_handle(), sizeof cores, &cores);
    return thread;
  } catch (const std::system_error& error) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    throw Error(Errc::out_of_memory,
                text("cannot start thread ", name, ": ", error.what(), "; check ulimit -u"));
  }
}

class SystemThread final : public Thread {
 public:
  SystemThread(const std::string& name, const cpu_set_t& cores, Poller& poller, Step step) : poller_(poller) {
    thread_ = start_thread(name, cores, [this, step = std::move(step)]() mutable {
      while (!abandoned_.load(std::memory_order_relaxed)) {
        const auto next = step();
        if (!next) break;
        if (*next != kAtOnce) poller_.wait(*next);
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
    throw Error(Errc::bad_config,
                text("Config::cores: cannot pin a thread to core ", core, ": ", errno_text(error),
                     "; lscpu and the process's cpuset show the cores it may use"));
  }

 private:
  Poller& poller_;
  std::atomic<bool> abandoned_{false};
  std::thread thread_;
};

// Threads for tasks that block: one more whenever all are busy, so a slow task delays no other.
class Helpers : Immovable {
 public:
  explicit Helpers(const cpu_set_t& cores) : cores_(cores) {}
  ~Helpers() { finish(); }

  void run(Task task) {
    std::unique_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    changed_.notify_one();
    if (tasks_.size() <= idle_ || threads_.size() == kMaxThreads) return;
    try {
      threads_.push_back(start_thread("verbline-helper", cores_, [this] { serve(); }));
    } catch (const Error&) {
      if (threads_.empty()) run_next(lock);  // late is better than never
    }
  }

  void finish() {
    std::unique_lock lock(mutex_);
    finishing_ = true;
    changed_.notify_all();
    while (!threads_.empty()) {
      std::thread thread = std::move(threads_.back());
      threads_.pop_back();
      lock.unlock();
      thread.join();
      lock.lock();
    }
    finishing_ = false;
  }

 private:
  static constexpr std::size_t kMaxThreads = 64;

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      ++idle_;
      changed_.wait(lock, [&] { return finishing_ || !tasks_.empty(); });
      --idle_;
      if (tasks_.empty()) return;
      run_next(lock);
    }
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
    lock.lock();
  }

  const cpu_set_t& cores_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;
  bool finishing_ = false;
};

class SystemPlatform final : public Platform {
 public:
  TimePoint now() override { return read_clock(CLOCK_MONOTONIC); }
  TimePoint coarse_now() override { return read_clock(CLOCK_MONOTONIC_COARSE); }

  void fill_random(std::span<std::byte> out) override {
    while (!out.empty()) {
      const ssize_t got = getrandom(out.data(), out.size(), 0);
      if (got < 0 && errno != EINTR)
        throw Error(Errc::bad_config, text("getrandom failed: ", errno_text(errno)));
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

  bool can_fence_others() const override { return has_membarrier_; }

  void fence_others() override {
    if (has_membarrier_ && membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }

  std::unique_ptr<Poller> make_poller() override { return make_epoll_poller(); }

  std::unique_ptr<Thread> spawn(const std::string& name, int core, Poller& poller, Step step) override {
    auto thread = std::make_unique<SystemThread>(name, cores_, poller, std::move(step));
    if (core >= 0) thread->pin(core);
    return thread;
  }

  void offload(Task task) override { helpers_.run(std::move(task)); }
  void finish_offloaded() override { helpers_.finish(); }

  std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port) override {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first)) {
      throw Error(error == EAI_NONAME || error == EAI_NODATA ? Errc::bad_address : Errc::unreachable,
                  text("cannot look up ", quote(host), ": ", gai_strerror(error),
                       "; check the name with getent hosts"));
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, &freeaddrinfo);
    std::vector<SocketAddress> found;
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
      const SocketAddress address = SocketAddress(entry->ai_addr).with_port(port);
      if (std::find(found.begin(), found.end(), address) == found.end()) found.push_back(address);
    }
    return found;
  }

  std::string host_name() override {
    std::array<char, HOST_NAME_MAX + 1> name{};
    return gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data() : "unknown";
  }

 private:
  const cpu_set_t cores_ = allowed_cores();
  const bool has_membarrier_ = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  Helpers helpers_{cores_};
};

}  // namespace

std::shared_ptr<Platform> make_system_platform() { return std::make_shared<SystemPlatform>(); }

}  // namespace verbline::detail
