#include "tests/sim/machine/sim_platform.hpp"

#include <sstream>

#include "verbline/error.hpp"

namespace verbline::sim {
namespace {

// Reading the clock takes time, so that a loop which watches it ends.
constexpr Duration kClockCost = 40ns;

class SimThread final : public Thread {
 public:
  SimThread(SimPlatform& platform, SimPoller& poller, Step step)
      : platform_(platform), poller_(poller), step_(std::move(step)) {
    poller_.on_readable = [this] {
      if (std::exchange(asleep_, false)) resume(true);
    };
    resume(false);
  }

  ~SimThread() override {
    platform_.world().run_until([this] { return !step_; }, kNever);
    poller_.on_readable = {};
  }

 private:
  void resume(bool from_wait) {
    platform_.schedule(scope_, [this, from_wait] {
      if (from_wait) poller_.wait(kAtOnce);
      run_step();
    });
  }

  void run_step() {
    const std::optional<TimePoint> next = step_();
    if (!next) {
      step_ = {};
    } else if (*next == kAtOnce) {
      resume(false);
    } else {
      poller_.set_alarm(*next);
      asleep_ = !poller_.readable();
      if (!asleep_) resume(true);
    }
  }

  SimPlatform& platform_;
  SimPoller& poller_;
  Step step_;
  bool asleep_ = false;
  Scope scope_;
};

class SimMark final : public Mark {
 public:
  SimMark(Host& host, std::uint64_t instance) : host_(host), instance_(instance) {
    host.marks.insert(instance);
  }
  ~SimMark() override { host_.marks.erase(instance_); }

  bool is_gone(std::uint64_t instance) const override { return !is_held(instance); }
  bool is_held(std::uint64_t instance) const override { return host_.marks.contains(instance); }

 private:
  Host& host_;
  std::uint64_t instance_;
};

}  // namespace

SimPoller::SimPoller(SimPlatform& platform, int descriptor) : platform_(platform), descriptor_(descriptor) {}

SimPoller::~SimPoller() { platform_.forget_poller(descriptor_); }

bool SimPoller::watch(int /*fd*/, std::uint32_t /*epoll_events*/, Watcher& /*watcher*/) {
  violation("the runtime watched a descriptor of its own, which a simulation cannot follow");
}

void SimPoller::wait(TimePoint until) {
  if (until != kAtOnce) {
    set_alarm(until);
    platform_.world().run_until([this] { return readable_ && !platform_.frozen(); }, kNever);
  }
  readable_ = false;
}

void SimPoller::wake() {
  const Shield shield;
  if (!std::exchange(readable_, true) && on_readable) on_readable();
}

void SimPoller::set_alarm(TimePoint alarm) {
  if (alarm >= alarm_) return;
  alarm_ = alarm;
  platform_.world().at(alarm, scope_, [this, alarm] {
    if (alarm != alarm_) return;
    alarm_ = kNever;
    wake();
  });
}

SimPlatform::SimPlatform(Network& network, Host& host)
    : network_(network),
      world_(network.world()),
      host_(host),
      tick_(world_.random().pick<Duration>({1ms, 4ms, kCoarseLag})) {}

TimePoint SimPlatform::now() {
  world_.spend(kClockCost);
  return world_.now();
}

TimePoint SimPlatform::coarse_now() {
  const TimePoint exact = now();
  return exact - exact.time_since_epoch() % tick_;
}

// Like a futex, it sleeps on through a change of the word that nobody announces.
void SimPlatform::park(std::atomic<std::uint32_t>& word, std::uint32_t seen, TimePoint until) {
  if (word.load() != seen) return;
  parked_on_ = &word;
  world_.run_until([this] { return parked_on_ == nullptr; }, until);
  parked_on_ = nullptr;
}

void SimPlatform::unpark(std::atomic<std::uint32_t>& word) {
  if (parked_on_ == &word) parked_on_ = nullptr;
}

std::unique_ptr<Poller> SimPlatform::make_poller() {
  auto poller = std::make_unique<SimPoller>(*this, static_cast<int>(pollers_.size()));
  pollers_.push_back(poller.get());
  return poller;
}

std::unique_ptr<Thread> SimPlatform::spawn(const std::string& /*name*/, int /*core*/, Poller& poller,
                                           Step step) {
  return std::make_unique<SimThread>(*this, this->poller(poller.descriptor()), std::move(step));
}

void SimPlatform::offload(Chore /*chore*/, Task task) {
  const Shield shield;
  if (finished_) return task();
  world_.after(network_.transit_time(), scope_, [this, task = std::move(task)]() mutable {
    schedule(scope_, [this, task = std::move(task)]() mutable {
      task();
      task = {};
      --offloaded_;
    });
  });
  ++offloaded_;
}

void SimPlatform::finish_offloaded() {
  finished_ = true;
  world_.run_until([this] { return offloaded_ == 0; }, kNever);
}

std::vector<SocketAddress> SimPlatform::resolve(const std::string& host, std::uint16_t port) {
  if (const auto numeric = SocketAddress::numeric(host, port)) return {*numeric};
  if (network_.strikes(&Odds::fail_lookup)) {
    throw Error(Errc::unreachable, fmt::format("cannot look up {}: the name server is silent", quote(host)));
  }
  std::vector<SocketAddress> addresses;
  std::istringstream names(host);  // "host0.host1" stands for both
  for (std::string name; std::getline(names, name, '.');) {
    const Host* found = network_.find_host(name);
    if (found == nullptr)
      throw Error(Errc::bad_address, fmt::format("cannot look up {}: no such name", quote(host)));
    for (const Device& device : found->devices) addresses.push_back(device.address.with_port(port));
  }
  return addresses;
}

std::unique_ptr<Mark> SimPlatform::hold_mark(std::uint64_t instance) {
  instance_ = instance;
  return host_.knows_itself ? std::make_unique<SimMark>(host_, instance) : nullptr;
}

void SimPlatform::freeze(Duration time) {
  frozen_until_ = std::max(frozen_until_, world_.now() + time);
  world_.at(frozen_until_, scope_, [] {});  // a blocked call looks again after each event
}

void SimPlatform::schedule(const Scope& scope, Task task) {
  const Duration delay = network_.strikes(&Odds::delay)
                             ? network_.transit_time()
                             : 1us + world_.random().up_to(network_.fabric().latency / 4);
  world_.at(std::max(world_.now(), frozen_until_) + delay, scope, std::move(task));
}

}  // namespace verbline::sim
