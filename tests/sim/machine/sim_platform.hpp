// One simulated process's threads, clock and resolver.
#pragma once
#include <vector>

#include "base/platform.hpp"
#include "tests/sim/machine/network.hpp"

namespace verbline::sim {

class SimPlatform;

// Follows the epoll poller: an earlier alarm is left standing, and a wake-up is kept until a wait() takes it.
class SimPoller final : public Poller {
 public:
  SimPoller(SimPlatform&, int descriptor);
  ~SimPoller() override;

  bool watch(int fd, std::uint32_t epoll_events, Watcher&) override;
  void unwatch(int /*fd*/, Watcher& /*watcher*/) override {}
  void wait(TimePoint until) override;
  void wake() override;
  int descriptor() override { return descriptor_; }
  void set_alarm(TimePoint) override;

  bool readable() const { return readable_; }
  Task on_readable;  // called when it turns readable

 private:
  SimPlatform& platform_;
  int descriptor_;
  bool readable_ = false;
  TimePoint alarm_ = kNever;
  Scope scope_;
};

class SimPlatform final : public Platform {
 public:
  SimPlatform(Network&, Host&);

  TimePoint now() override;
  TimePoint coarse_now() override;
  void fill_random(std::span<std::byte> out) override { world_.random().fill(out); }
  void park(std::atomic<std::uint32_t>& word, std::uint32_t seen, TimePoint until) override;
  void unpark(std::atomic<std::uint32_t>& word) override;
  bool threads_may_park() const override { return false; }
  bool can_fence_others() const override { return has_membarrier; }
  void fence_others() override {
    if (on_fence) on_fence();
  }
  std::unique_ptr<Poller> make_poller() override;
  std::unique_ptr<Thread> spawn(const std::string& name, int core, Poller&, Step) override;
  void offload(Chore, Task) override;
  void finish_offloaded() override;
  std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port) override;
  std::vector<SocketAddress> other_sources(const SocketAddress& /*peer*/) override { return {}; }
  std::string host_name() override { return host_.name; }
  std::unique_ptr<Mark> hold_mark(std::uint64_t instance) override;
  std::uint64_t host_id() override { return host_.knows_itself ? host_.boot_id : 0; }

  World& world() { return world_; }
  SimPoller& poller(int descriptor) { return *pollers_.at(static_cast<std::size_t>(descriptor)); }
  void forget_poller(int descriptor) { pollers_.at(static_cast<std::size_t>(descriptor)) = nullptr; }

  // Runs the task on one of the process's threads: soon, unless the process is frozen.
  void schedule(const Scope&, Task);
  void freeze(Duration time);
  bool frozen() const { return world_.now() < frozen_until_; }
  void drop_mark() { host_.marks.erase(instance_); }  // as the kernel does when a process ends

  bool has_membarrier = true;
  Task on_fence;  // called by fence_others()

 private:
  Network& network_;
  World& world_;
  Host& host_;
  Duration tick_;  // of the coarse clock
  std::uint64_t instance_ = 0;
  TimePoint frozen_until_{};
  const std::atomic<std::uint32_t>* parked_on_ = nullptr;
  std::size_t offloaded_ = 0;
  bool finished_ = false;
  std::vector<SimPoller*> pollers_;
  Scope scope_;
};

}  // namespace verbline::sim
