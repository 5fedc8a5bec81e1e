#include "tests/sim/machine/node.hpp"

#include <charconv>

#include "runtime/assembly.hpp"

namespace verbline::sim {

std::uint64_t sum_of_samples(const std::string& page, std::string_view series) {
  const std::string_view name = series.substr(0, series.find('{'));
  require(page.find(fmt::format("# TYPE {} ", name)) != std::string::npos, "there is no metric ", name);
  if (series.ends_with('}')) series.remove_suffix(1);  // more labels follow
  const std::string start = fmt::format("\n{}", series);
  std::uint64_t sum = 0;
  for (std::size_t at = page.find(start); at != std::string::npos; at = page.find(start, at + 1)) {
    if (name == series && page[at + start.size()] == '_') continue;  // a longer name
    const std::size_t end = page.find('\n', at + 1);
    std::uint64_t value = 0;
    std::from_chars(&page[page.rfind(' ', end) + 1], &page[end], value);
    sum += value;
  }
  return sum;
}

Node::Node(Network& network, Host& host, Config config, std::size_t pin_limit)
    : host_(host),
      config_(std::move(config)),
      widest_window_(std::max<std::size_t>(8 << 20, 5 * network.fabric().path_bytes())),
      account_(std::make_shared<PinAccount>(PinAccount{pin_limit})),
      platform_(std::make_shared<SimPlatform>(network, host)) {
  if (config_.name.empty()) config_.name = host.name;
  config_.log = [this](LogLevel level, std::string_view line) {
    const Shield shield;
    world().note_text(config_.name, line);
    if (level >= LogLevel::warning) warnings_.emplace_back(line);
  };
  runtime_.emplace(assemble_runtime(config_, platform_, [&](const TransportContext& /*context*/) {
    std::vector<std::unique_ptr<Transport>> transports;
    for (const Traits& traits : network.fabric().transports()) {
      auto transport = std::make_unique<SimTransport>(network, host, *platform_, account_, traits);
      transports_.push_back(transport.get());
      transports.push_back(std::move(transport));
    }
    return transports;
  }));
  if (config_.threads > 0) return;
  poller_ = &platform_->poller(runtime().fd());
  poller_->on_readable = [this] { poll_soon(); };
  poll_soon();
}

void Node::act(Duration delay, Task action) {
  actions_.emplace(++actions_made_, std::move(action));
  world().after(delay, scope_, [this, action = actions_made_] { run_or_defer(action); });
}

// With threads = 0, one thread at a time uses the runtime.
void Node::run_or_defer(std::uint64_t action) {
  if (!running_) return;
  if (blocked_ && config_.threads == 0) return deferred_.push_back(action);
  if (platform_->frozen()) return platform_->schedule(scope_, [this, action] { run_or_defer(action); });
  try {
    actions_.extract(action).mapped()();
  } catch (const Error& error) {  // another thread is in shutdown()
    require(blocked_ && error.errc() == Errc::closed, "an action threw: ", error.what());
  }
}

void Node::poll_soon() {
  if (!running_ || blocked_ || !poller_->readable() || std::exchange(poll_due_, true)) return;
  platform_->schedule(scope_, [this] {
    poll_due_ = false;
    if (!running_ || blocked_) return;
    runtime().poll();
    poll_soon();
  });
}

Node::Blocked::Blocked(Node& blocked_node) : node(blocked_node) {
  node.world().run_until([&] { return !node.platform_->frozen(); }, kNever);
  node.blocked_ = true;
}

Node::Blocked::~Blocked() {
  node.blocked_ = false;
  if (node.poller_ != nullptr) node.poll_soon();
  for (const std::uint64_t action : std::exchange(node.deferred_, {})) {
    node.world().after(0s, node.scope_, [&node = node, action] { node.run_or_defer(action); });
  }
}

bool Node::drain(Duration limit) {
  drains_ = true;
  bool done = false;
  block_in([&] {
    const TimePoint deadline = after(world().now(), limit);
    done = runtime().drain(limit);
    require(done || world().now() >= deadline, "a drain gave up before its limit");
  });
  require(!done || none_of(transports_, &SimTransport::listens), "a drain is done, but its address is bound");
  return done;
}

void Node::stop(detail::Linger linger) {
  if (!running_) return;
  block_in([&] {
    if (poller_ != nullptr) poller_->on_readable = {};
    linger ? runtime().shutdown(*linger) : runtime().shutdown();
    stopped_without_limit_ = !linger;
    running_ = false;
    runtime_.reset();
    platform_->drop_mark();
  });
}

void Node::crash() {
  for (SimTransport* transport : transports_) transport->unplug(true);
  platform_->drop_mark();
  stop(0s);
}

void Node::lose_power() {
  host_.powered = false;
  host_.boot_id = Random::mix(host_.boot_id);
  for (SimTransport* transport : transports_) transport->unplug(false);
  stop(0s);
}

}  // namespace verbline::sim
