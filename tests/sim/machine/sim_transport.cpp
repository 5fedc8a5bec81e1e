#include "tests/sim/machine/sim_transport.hpp"

namespace verbline::sim {
namespace {

constexpr std::uint16_t kFirstEphemeralPort = 40000;

// Private data arrives at its exact length (iWARP), padded to the limit (RoCE) or padded beyond it.
ByteVector padded(Random& random, Bytes data, std::size_t limit) {
  require(data.size() <= limit, "private data of ", data.size(), " bytes exceeds the limit of ", limit);
  ByteVector bytes(data.begin(), data.end());
  bytes.resize(random.pick({data.size(), limit, random.between(limit, 255)}));
  return bytes;
}

// Carries one handshake message over the wire, unless it is lost. A blocked path holds it up for a while.
void carry(Network& network, std::shared_ptr<Wire> wire, Task arrive, unsigned retries = 3) {
  if (network.strikes(&Odds::lose_handshake)) return;
  World& world = network.world();
  Duration delay = network.transit_time() + network.fabric().one_way;
  if (network.strikes(&Odds::delay_handshake))
    delay = world.random().spread(delay, network.fabric().retry_budget);
  world.after(delay, network.scope(),
              [&network, wire = std::move(wire), arrive = std::move(arrive), retries]() mutable {
                if (wire->cut) return;
                if (wire->dialler != nullptr && network.strikes(&Odds::break_link))
                  return wire->dialler->sever();
                if (!network.blocked(*wire)) return arrive();
                if (retries == 0) return;
                network.world().after(network.fabric().retry_budget / 4, network.scope(),
                                      [&network, wire, arrive = std::move(arrive), retries]() mutable {
                                        carry(network, wire, std::move(arrive), retries - 1);
                                      });
              });
}

void turn_away(Network& network, const std::shared_ptr<Wire>& wire, Cause cause, std::string_view why) {
  carry(network, wire, [wire, cause, why] {
    if (wire->dialler != nullptr) wire->dialler->fail(cause, why);
  });
}

SocketAddress dialler_address(const Wire& wire) {
  return wire.dialling_host->devices[wire.rail].address.with_port(kFirstEphemeralPort);
}

class SimRequest final : public ConnectRequest {
 public:
  SimRequest(SimTransport& transport, std::shared_ptr<Wire> over, const ByteVector& said)
      : ConnectRequest(said, dialler_address(*over),
                       fmt::format("{}://{}", scheme_name(transport.traits().scheme),
                                   dialler_address(*over).to_string()),
                       transport.domain(over->rail)),
        wire(std::move(over)),
        transport_(transport) {
    ++transport_.dependants;
  }
  ~SimRequest() override {
    const Shield shield;
    --transport_.dependants;
    if (answered || transport_.unplugged()) return;
    turn_away(transport_.network(), wire, Cause::disconnected, "the listener dropped the request");
  }

  void reject(Bytes rejection) override {
    const Shield shield;
    require(!std::exchange(answered, true), "a request was answered twice");
    if (transport_.unplugged()) return;
    Network& network = transport_.network();
    carry(network, wire,
          [wire = wire, bytes = padded(network.world().random(), rejection, kMaxRejectionBytes)] {
            if (wire->dialler != nullptr) wire->dialler->rejected(bytes);
          });
  }

  std::shared_ptr<Wire> wire;

  bool answered = false;

 private:
  SimTransport& transport_;
};

}  // namespace

class SimAcceptor final : public Acceptor {
 public:
  SimAcceptor(SimTransport& transport, const SocketAddress& address, Transport::OnRequest on_request)
      : transport_(transport), address_(address), on_request_(std::move(on_request)) {}
  ~SimAcceptor() override { transport_.forget(this); }

  std::uint16_t port() const override { return address_.port(); }
  std::vector<SocketAddress> addresses() const override {
    std::vector<SocketAddress> usable;
    for (const Device& device : transport_.host().devices) {
      if (serves(device.address.with_port(port())) && (device.has_rdma || !transport_.is_rdma()))
        usable.push_back(device.address.with_port(port()));
    }
    return usable;
  }

  bool serves(const SocketAddress& address) const {
    return address.port() == port() &&
           (address_.is_wildcard() || address.is_wildcard() || address == address_);
  }

  void hear(const std::shared_ptr<Wire>& wire, ByteVector hello) {
    transport_.platform().schedule(scope_, [this, wire, hello = std::move(hello)]() mutable {
      if (transport_.unplugged() || !transport_.has_device(wire->rail)) return;
      on_request_(std::make_unique<SimRequest>(transport_, wire, std::move(hello)));
    });
  }

 private:
  SimTransport& transport_;
  SocketAddress address_;
  Transport::OnRequest on_request_;
  Scope scope_;
};

namespace {

SimAcceptor* find_acceptor(const Host& host, bool rdma, const SocketAddress& address) {
  for (const SimTransport* transport : host.transports) {
    SimAcceptor* acceptor = transport->acceptor_at(address);
    if (acceptor != nullptr && transport->is_rdma() == rdma) return acceptor;
  }
  return nullptr;
}

// Returns the address at which the wire now ends.
SocketAddress pass_through_any_proxy(Wire& wire, const SocketAddress& dialled) {
  Host& first = *wire.accepting_host;
  if (first.backends.empty()) return dialled;
  wire.proxy = &first;
  wire.accepting_host = first.backends[first.dials_forwarded++ % first.backends.size()];
  return wire.accepting_host->devices[wire.rail].address.with_port(dialled.port());
}

// The hello arrives even if its dialler has given up meanwhile.
void send_hello(Network& network, const std::shared_ptr<Wire>& wire, const SocketAddress& to,
                ByteVector hello) {
  carry(network, wire, [&network, wire, to, hello = std::move(hello)] {
    if (wire->proxy != nullptr && wire->proxy->refuses) {
      turn_away(network, wire, Cause::nobody_listening, "nobody listens there");
    } else if (SimAcceptor* acceptor = find_acceptor(*wire->accepting_host, wire->rdma, to)) {
      acceptor->hear(wire, hello);
    } else if (wire->proxy != nullptr && network.world().random().one_in(2)) {
      turn_away(network, wire, Cause::disconnected, "the peer ended the link");
    } else {
      turn_away(network, wire, Cause::nobody_listening, "nobody listens there");
    }
    if (!network.strikes(&Odds::repeat_hello)) return;
    auto ghost = std::make_shared<Wire>(
        Wire{nullptr, nullptr, wire->dialling_host, wire->accepting_host, wire->rail, wire->rdma});
    ghost->proxy = wire->proxy;
    const Duration delay = network.world().random().spread(1ms, network.fabric().retry_budget * 8);
    network.world().after(delay, network.scope(),
                          [&network, ghost, to, hello] { send_hello(network, ghost, to, hello); });
  });
}

}  // namespace

SimTransport::SimTransport(Network& network, Host& host, SimPlatform& platform,
                           std::shared_ptr<PinAccount> account, const Traits& traits)
    : network_(network),
      host_(host),
      platform_(platform),
      account_(std::move(account)),
      traits_(traits),
      domains_(host.devices.size()) {
  host_.transports.push_back(this);
}

SimTransport::~SimTransport() {
  require(dependants == 0 && acceptors_.empty(),
          "a transport was destroyed before its ports, requests or acceptors");
  for (const auto& domain : domains_) {
    if (domain) domain->lose_device();
  }
  std::erase(host_.transports, this);
}

std::unique_ptr<Acceptor> SimTransport::listen(const Target& target, OnRequest on_request) {
  SocketAddress address = target.socket;
  if (const auto place = network_.locate(address);
      !address.is_wildcard() && (!place || place->host != &host_)) {
    throw Error(Errc::bad_address, fmt::format("{} is not an address of this host", address.host()));
  }
  if (is_rdma() && !target.standby && none_of(host_.devices, &Device::has_rdma))
    throw Error(Errc::no_device, "this host has no RDMA device");
  if (address.port() == 0) {
    std::uint16_t port = kFirstEphemeralPort;
    while (find_acceptor(host_, is_rdma(), address.with_port(port)) != nullptr) ++port;
    address = address.with_port(port);
  }
  if (find_acceptor(host_, is_rdma(), address) != nullptr) {
    throw Error(Errc::address_in_use, fmt::format("something else listens on {}", address.to_string()));
  }
  auto acceptor = std::make_unique<SimAcceptor>(*this, address, std::move(on_request));
  acceptors_.push_back(acceptor.get());
  return acceptor;
}

std::unique_ptr<TransportWorker> SimTransport::make_worker(Poller& poller) {
  const Shield shield;
  return std::make_unique<SimWorker>(*this, poller);
}

std::vector<std::shared_ptr<ProtectionDomain>> SimTransport::domains() {
  const Shield shield;
  std::vector<std::shared_ptr<ProtectionDomain>> all;
  for (std::size_t rail = 0; rail < domains_.size(); ++rail)
    if (has_device(rail)) all.push_back(domain(rail));
  return all;
}

std::shared_ptr<SimDomain> SimTransport::domain(std::size_t rail) {
  if (is_rdma() && !domains_[rail]) domains_[rail] = std::make_shared<SimDomain>(network_, account_);
  return domains_[rail];
}

SimAcceptor* SimTransport::acceptor_at(const SocketAddress& address) const {
  for (SimAcceptor* acceptor : acceptors_) {
    if (!unplugged_ && acceptor->serves(address)) return acceptor;
  }
  return nullptr;
}

void SimTransport::lose_device(std::size_t rail) {
  for (const auto& [id, link] : network_.links()) {
    if (&link->port().transport() != this || link->wire().rail != rail) continue;
    link->fail(Cause::device_removed, "the device was removed");
  }
  if (const auto domain = std::exchange(domains_[rail], nullptr)) domain->lose_device();
}

void SimTransport::unplug(bool tell_peers) {
  unplugged_ = true;
  for (const auto& [id, link] : network_.links()) {
    if (&link->port().transport() != this) continue;
    if (tell_peers && link->peer() != nullptr) link->peer()->peer_left();
    link->cut();
  }
}

SimWorker::SimWorker(SimTransport& transport, Poller& poller) : transport_(transport), poller_(poller) {
  ++transport_.dependants;
}

SimWorker::~SimWorker() {
  require(links_ == 0, "a port was destroyed before its links");
  --transport_.dependants;
}

std::unique_ptr<Link> SimWorker::dial(const Target& target, Bytes hello, LinkEvents& events) {
  const Shield shield;
  Network& network = transport_.network();
  Host& host = transport_.host();
  ++network.traffic.dials;
  const auto place = network.locate(target.socket);
  const bool routed = place && place->rail < host.devices.size() && transport_.has_device(place->rail);
  auto wire = std::make_shared<Wire>(Wire{.dialling_host = &host,
                                          .accepting_host = routed ? place->host : &host,
                                          .rail = routed ? place->rail : 0,
                                          .rdma = transport_.is_rdma(),
                                          .cut = transport_.unplugged(),
                                          .readable = !network.strikes(&Odds::fail_queue_pair),
                                          .number = network.traffic.dials});
  const SocketAddress to = pass_through_any_proxy(*wire, target.socket);
  auto link = std::make_unique<SimLink>(
      *this, SimLink::Role::dialler, wire,
      routed && transport_.is_rdma() ? transport_.domain(wire->rail)->tenant(target.tenant) : nullptr,
      target.depth, events);
  if (!routed) {
    link->fail_soon(Cause::no_route, "no route to the host");
  } else if (network.strikes(&Odds::fail_queue_pair)) {
    link->fail_soon(Cause::no_resources, "cannot create a queue pair");
  } else {
    send_hello(network, wire, to, padded(network.world().random(), hello, kMaxHelloBytes));
  }
  return link;
}

std::unique_ptr<Link> SimWorker::accept(std::unique_ptr<ConnectRequest> any_request, Bytes answer,
                                        std::span<const Slice> receives, LinkEvents& events) {
  const Shield shield;
  Network& network = transport_.network();
  auto& request = dynamic_cast<SimRequest&>(*any_request);
  require(!request.answered, "a request was answered twice");
  const std::shared_ptr<Wire> wire = request.wire;
  if (transport_.unplugged()) wire->cut = true;
  const auto device = std::static_pointer_cast<SimDomain>(request.domain);
  auto link = std::make_unique<SimLink>(*this, SimLink::Role::acceptor, wire, device, request.depth, events);
  link->post_receives(receives);
  if (device && !device->has_device()) {
    link->fail(Cause::device_removed, "the device was removed");
  } else if (network.strikes(&Odds::fail_queue_pair)) {
    link->fail_soon(Cause::no_resources, "cannot create a queue pair");
  } else {
    request.answered = true;
    carry(network, wire, [wire, bytes = padded(network.world().random(), answer, kMaxAnswerBytes)] {
      if (wire->dialler != nullptr) return wire->dialler->answered(bytes);
      if (wire->acceptor != nullptr) wire->acceptor->peer_left();
    });
  }
  return link;
}

std::size_t SimWorker::poll() {
  const Shield shield;
  require(!std::exchange(polling_, true), "Port::poll() was called from inside itself");
  armed_ = false;
  const std::size_t batch = ready_.empty() ? 0 : transport_.network().world().random().spread(1, 64);
  std::size_t delivered = 0;
  while (delivered < batch && !ready_.empty()) {
    SimLink* link = ready_.front();
    ready_.pop_front();
    link->queued = false;
    if (!link->has_completions()) continue;
    link->complete_one();
    ++delivered;
  }
  polling_ = false;
  return delivered;
}

bool SimWorker::arm() {
  armed_ = ready_.empty();
  return armed_;
}

// Notification is one-shot: a port that sleeps without being armed is never woken.
void SimWorker::has_work(SimLink& link) {
  if (!std::exchange(link.queued, true)) ready_.push_back(&link);
  if (std::exchange(armed_, false)) poller_.wake();
}

}  // namespace verbline::sim
