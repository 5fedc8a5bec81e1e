// One simulated process: a whole Runtime, and the application thread that uses it.
#pragma once
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/sim/machine/sim_transport.hpp"
#include "verbline/runtime.hpp"

namespace verbline::sim {

// Of the samples in Prometheus text whose name and labels start with `series`.
std::uint64_t sum_of_samples(const std::string& page, std::string_view series);

class Node : Immovable {
 public:
  // With threads = 0, an event loop polls the runtime whenever fd() is readable, and only then.
  Node(Network&, Host&, Config, std::size_t pin_limit = SIZE_MAX);
  ~Node() { stop(0s); }

  World& world() const { return platform_->world(); }
  SimPlatform& platform() const { return *platform_; }
  Host& host() const { return host_; }
  const Config& config() const { return config_; }
  Runtime& runtime() { return *runtime_; }
  bool running() const { return running_; }
  std::size_t widest_window() const {
    return widest_window_;
  }  // that the default may grow to on this network
  std::size_t pinned_bytes() const { return account_->pinned; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  std::uint64_t metric(std::string_view series) { return sum_of_samples(runtime().metrics(), series); }

  // Runs an action that never blocks on an application thread, after the delay, unless the node has stopped.
  void act(Duration delay, Task);
  void drop_actions() { actions_.clear(); }
  // Makes a call that may block, from the test's own flow.
  template <class Call>
  void block_in(Call call) {
    const Blocked blocked(*this);
    call();
  }

  void freeze(Duration time) { platform_->freeze(time); }
  bool drain(Duration limit);
  bool drains() const { return drains_; }
  void stop(detail::Linger);
  bool stopped_without_limit() const { return stopped_without_limit_; }
  void crash();  // the kernel tells the peers
  void lose_power();

 private:
  struct Blocked : Immovable {
    explicit Blocked(Node&);
    ~Blocked();
    Node& node;
  };

  void run_or_defer(std::uint64_t action);
  void poll_soon();

  Host& host_;
  Config config_;
  std::size_t widest_window_;
  std::shared_ptr<PinAccount> account_;
  std::shared_ptr<SimPlatform> platform_;
  std::vector<SimTransport*> transports_;
  std::vector<std::string> warnings_;
  std::optional<Runtime> runtime_;
  SimPoller* poller_ = nullptr;  // with threads = 0
  bool running_ = true;
  bool drains_ = false;
  bool stopped_without_limit_ = false;
  bool blocked_ = false;
  bool poll_due_ = false;
  std::map<std::uint64_t, Task> actions_;
  std::uint64_t actions_made_ = 0;
  std::vector<std::uint64_t> deferred_;
  Scope scope_;
};

}  // namespace verbline::sim
