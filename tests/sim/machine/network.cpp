#include "tests/sim/machine/network.hpp"

#include "tests/sim/machine/sim_link.hpp"
#include "tests/sim/machine/sim_transport.hpp"

namespace verbline::sim {

std::vector<Traits> Fabric::transports() const {
  std::vector<Traits> all{{pins_memory ? Scheme::rdma : Scheme::tcp, frame_bytes, wire_frame_bytes,
                           pins_memory, push_rather_than_read, 0, posts_by_copy}};
  if (tcp_frame_bytes != 0) all.push_back({Scheme::tcp, tcp_frame_bytes, 4 * tcp_frame_bytes, false});
  return all;
}

Network::~Network() {
  require(links_.empty(), links_.size(), " links were never destroyed");
  for (const Host& host : hosts_) require(host.transports.empty(), "a transport was never destroyed");
}

Host& Network::add_host(std::size_t devices) {
  const std::size_t number = hosts_.size() + 1;
  Host& host = hosts_.emplace_back(Host{fmt::format("host{}", number), {}});
  host.boot_id = Random::mix(number);
  for (std::size_t rail = 0; rail < devices; ++rail) {
    host.devices.push_back({SocketAddress::numeric(fmt::format("10.0.{}.{}", rail, number), 0).value()});
  }
  return host;
}

Host& Network::add_proxy(std::vector<Host*> backends) {
  Host& proxy = add_host(backends.front()->devices.size());
  proxy.backends = std::move(backends);
  return proxy;
}

Host* Network::find_host(std::string_view name) {
  const auto found =
      std::find_if(hosts_.begin(), hosts_.end(), [&](const Host& host) { return host.name == name; });
  return found == hosts_.end() ? nullptr : &*found;
}

std::optional<Network::Place> Network::locate(const SocketAddress& address) {
  const SocketAddress bare = address.with_port(0);
  for (Host& host : hosts_) {
    for (std::size_t rail = 0; rail < host.devices.size(); ++rail) {
      if (host.devices[rail].address == bare) return Place{&host, rail};
    }
  }
  return std::nullopt;
}

bool Network::blocked(const Wire& wire) const {
  if (wire.proxy == nullptr) return blocked_between(*wire.dialling_host, *wire.accepting_host, wire);
  return blocked_between(*wire.dialling_host, *wire.proxy, wire) ||
         blocked_between(*wire.proxy, *wire.accepting_host, wire);
}

bool Network::blocked_between(const Host& from, const Host& to, const Wire& wire) const {
  const std::size_t rail = wire.rail;
  if (wire.rdma && !(from.devices[rail].has_rdma && to.devices[rail].has_rdma)) return true;
  if (!from.powered || !to.powered || !from.devices[rail].present || !to.devices[rail].present) return true;
  return std::any_of(outages_.begin(), outages_.end(), [&](const Outage& outage) {
    const auto covers = [&](const Host& one, const Host& other) {
      return outage.host == &one && (outage.other == nullptr || outage.other == &other);
    };
    return world_.now() < outage.until && (outage.rail == Outage::kEveryRail || outage.rail == rail) &&
           (wire.rdma || !outage.only_rdma) && (covers(from, to) || covers(to, from));
  });
}

void Network::hang_up(const Host& proxy) {
  for (const auto& [id, link] : links_)
    if (link->wire().proxy == &proxy) link->peer_left();
  for (const auto& [id, link] : links_)
    if (link->wire().proxy == &proxy) link->cut();
}

void Network::swap_addresses(Host& one, Host& other) {
  for (std::size_t rail = 0; rail < one.devices.size(); ++rail)
    std::swap(one.devices[rail].address, other.devices[rail].address);
  const auto has_moved = [&](const Host* host) { return host == &one || host == &other; };
  for (const auto& [id, link] : links_)
    if (has_moved(link->wire().dialling_host) || has_moved(link->wire().accepting_host)) link->sever();
}

void Network::remove_device(Host& host, std::size_t rail) {
  host.devices[rail].present = false;
  for (SimTransport* transport : host.transports) transport->lose_device(rail);
}

void Network::remove_rdma(Host& host, std::size_t rail) {
  host.devices[rail].has_rdma = false;
  for (SimTransport* transport : host.transports)
    if (transport->is_rdma()) transport->lose_device(rail);
}

Duration Network::transit_time() {
  Random& random = world_.random();
  if (strikes(&Odds::delay)) return random.spread(fabric_.latency, fabric_.long_delay);
  return fabric_.latency / 4 + random.up_to(fabric_.latency);
}

std::uint64_t Network::enrol(SimLink& link) {
  links_.emplace(++links_made_, &link);
  return links_made_;
}

void Network::break_any_link() {
  if (links_.empty()) return;
  const auto skipped = static_cast<std::ptrdiff_t>(world_.random().below(links_.size()));
  std::next(links_.begin(), skipped)->second->sever();
}

}  // namespace verbline::sim
