#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {

void Swarm::begin_storm() {
  undisturbed_ = network_was_sound_ = false;
  faults_began_ = std::min(faults_began_, world_.now());
  storm_ends_ = world_.now() + settings_.longest_storm / 4 + random_.up_to(settings_.longest_storm * 3 / 4);
  network_.odds = settings_.odds();
  scarcity_ = scarcity_ || network_.odds.fail_pin != 0 || network_.odds.fail_queue_pair != 0;
  world_.note("storm", 0, static_cast<std::uint64_t>((storm_ends_ - world_.now()) / 1ms));
  world_.at(storm_ends_, scope_, [this] {
    network_.odds = {};
    AllocationFaults::plan(0, 0);
  });
  stalls_ += storm_ends_ - world_.now() + 4 * settings_.fabric.long_delay;
  for (Client& client : cluster_.clients) client.patience = 20ms + stalls_;
  for (Fleet& fleet : cluster_.fleets) fleet.client().patience = 20ms + stalls_;
  for (Handover& handover : cluster_.handovers) handover.patience = stalls_;
  for (Reminder& reminder : cluster_.reminders) reminder.patience = 20ms + stalls_;
}

// A length for a fault that ends with the storm at the latest, or none while it is calm.
Duration Swarm::within_storm() {
  const Duration left = storm_ends_ - world_.now();
  if (left < 10us) return 0s;
  return random_.one_in(2) ? left : random_.spread(1us, left);
}

void Swarm::replace_link() {
  const Route* route = any_route();
  if (route != nullptr && within_storm() > 0s) route->peer->endpoint.replace_link();
}

void Swarm::break_link() {
  if (within_storm() > 0s) network_.break_any_link();
}

// Only where every frame is sealed, and too few to fail an endpoint. The handshake's frames may be among
// them.
void Swarm::damage_frames() {
  constexpr unsigned kMostDamagedFrames = 6;
  Host* const host = any_site().host;
  // A host may have several processes, and a restart may change their settings.
  const auto all_seal = [this, host] {
    return std::ranges::all_of(sites_, [&](const Site& site) {
      const Config& config = site.process->config();
      const bool has_proof = config.tls || !config.secret.empty() || !config.keys.empty();
      return site.host != host || (has_proof && config.encryption == Encryption::automatic);
    });
  };
  if (within_storm() == 0s || !all_seal()) return;
  world_.note_text(host->name, "damages frames");
  host->tamper = [this, all_seal](ByteVector& frame) {
    if (world_.now() >= storm_ends_ || damaged_frames_ == kMostDamagedFrames || !all_seal() ||
        !random_.one_in(10))
      return;
    ++damaged_frames_;
    frame[random_.below(frame.size())] ^= static_cast<std::byte>(1U << random_.below(8));
    if (random_.one_in(4)) frame.resize(random_.between(1, frame.size()));
  };
}

void Swarm::block_path() {
  const std::size_t rail = random_.one_in(2) ? Outage::kEveryRail : random_.below(settings_.rails);
  const Host* other = random_.one_in(2) ? nullptr : any_site().host;
  world_.note("block", rail % 10);
  network_.block({any_site().host, other, rail, world_.now() + within_storm()});
}

void Swarm::remove_device() {
  Host& host = *any_site().host;
  const std::size_t rail = random_.below(settings_.rails);
  const Duration absence = within_storm();
  if (absence == 0s || !host.devices[rail].present) return;
  world_.note_text(host.name, fmt::format("loses device {} for {}", rail, duration_text(absence)));
  device_removed_ = true;
  Network::remove_device(host, rail);
  world_.after(absence, scope_, [&host, rail] { Network::restore_device(host, rail); });
}

// The device goes, its traffic is dropped, or only short frames pass. TCP is not affected.
void Swarm::take_rdma_away() {
  Host& host = *any_site().host;
  const Duration absence = within_storm();
  if (absence == 0s || settings_.fabric.tcp_frame_bytes == 0) return;
  const std::size_t how = random_.below(4);
  world_.note_text(host.name, fmt::format("loses RDMA in way {} for {}", how, duration_text(absence)));
  if (how == 0) return network_.block({.host = &host, .until = world_.now() + absence, .only_rdma = true});
  if (how == 1) host.rdma_mtu = 400;
  device_removed_ = device_removed_ || how > 1;
  for (std::size_t rail = 0; how > 1 && rail < settings_.rails; ++rail) Network::remove_rdma(host, rail);
  world_.after(absence, scope_, [&host] {
    host.rdma_mtu = SIZE_MAX;
    for (std::size_t rail = 0; rail < host.devices.size(); ++rail) Network::restore_rdma(host, rail);
  });
}

// Faults at random times seldom meet READs in flight, so this waits for some.
void Swarm::interrupt_reads() {
  const Route* route = any_route();
  if (route == nullptr || within_storm() == 0s) return;
  const auto await_reads = [&](std::uint64_t more) {
    const std::uint64_t reads = network_.traffic.reads + more;
    return world_.run_until([&] { return network_.traffic.reads >= reads; },
                            world_.now() + 400 * settings_.fabric.latency);
  };
  if (random_.one_in(3)) {
    random_.one_in(2) ? send_burst() : hand_memory_over();
    for (std::uint64_t more = random_.spread(1, 20); await_reads(more) && !random_.one_in(6); more = 1)
      break_link();
    return;
  }
  hand_memory_over();  // this one brings the rails up
  await_reads(1000);
  const std::size_t known = cluster_.handovers.size();
  hand_memory_over();
  await_reads(random_.spread(1, 100));
  const std::size_t rail = random_.one_in(3) ? Outage::kEveryRail : random_.below(settings_.rails);
  network_.block({&route->home->host(), nullptr, rail, std::max(world_.now(), storm_ends_)});
  if (cluster_.handovers.size() == known || random_.one_in(2)) return;
  Handover& handover = cluster_.handovers.back();
  random_.one_in(2) && handover.has_begun() ? handover.cancel(0) : handover.revoke();
}

// One, a few, or all until the storm ends.
void Swarm::fail_allocations() {
  if (within_storm() == 0s) return;
  AllocationFaults::plan(random_.spread(1, 200) - 1, random_.pick<std::size_t>({1, 1, 3, SIZE_MAX}));
}

void Swarm::freeze_process() {
  Process& process = *any_site().process;
  const Duration time = within_storm();
  world_.note_text(process.config().name, fmt::format("freezes for {}", duration_text(time)));
  process.freeze(time);
}

// Its peers live on, so neither the ended links nor the refusals prove anything.
void Swarm::restart_proxy() {
  Host* proxy = any_site().proxy;
  const Duration absence = within_storm();
  if (proxy == nullptr || absence == 0s || proxy->refuses) return;
  world_.note_text(proxy->name, fmt::format("hangs up, and refuses for {}", duration_text(absence)));
  network_.hang_up(*proxy);
  proxy->refuses = true;
  world_.after(absence, scope_, [proxy] { proxy->refuses = false; });
}

void Swarm::connect_through_balancer() {
  Site& one = sites_[0];
  Site& other = sites_[1];
  Process& from = *any_site().process;
  if (one.port != other.port || !from.running() || settings_.cramped || routes_.size() > 8) return;
  for (const Site* site : {&one, &other})
    if (!site->process->running() || site->listener.address().empty()) return;
  const std::size_t known = routes_.size();
  connect(from, one, fmt::format("{}:{}", network_.add_proxy({one.host, other.host}).name, one.port));
  if (routes_.size() == known) return;
  settings_.has_proxies = routes_[known].balanced = true;
  routes_[known].may_move = false;  // a probe of RDMA does not promise where the next dial goes
  const Peer& peer = *routes_[known].peer;
  world_.run_until([&] { return peer.state != State::connecting; }, kNever);  // only then is its peer known
  // The other one may have taken a first greeting whose answer was lost.
  for (const Site* site : {&one, &other})
    if (site->process != routes_[known].remote) excuse(from, *site->process, {Errc::peer_lost});
}

// For good, and while it is calm. An endpoint that was dialled by name must find its peer again.
void Swarm::swap_addresses() {
  Host& one = *any_site().host;
  Host& other = *any_site().host;
  if (&one == &other || settings_.has_groups ||
      !all_of(sites_, [](const Site& site) { return site.process->running(); }))
    return;
  settle();
  undisturbed_ = network_was_sound_ = false;
  faults_began_ = world_.now();
  for (const Route& route : routes_) {
    if (route.by_number && (&route.remote->host() == &one || &route.remote->host() == &other))
      excuse(*route.home, *route.remote, {Errc::peer_lost, Errc::peer_restarted});
  }
  world_.note_text(one.name, "swaps addresses with " + other.name);
  network_.swap_addresses(one, other);
  world_.run_for(settings_.common.heartbeat + 2 * settings_.common.link_timeout);
  settle();
}

// Then perhaps another process starts at the same address.
void Swarm::end_process() {
  Site& site = any_site();
  if (!site.process->running() || cluster_.processes.size() > sites_.size() + 1) return;
  const auto how = static_cast<End>(random_.below(4));
  const bool shares_host =
      any_of(sites_, [&](const Site& each) { return &each != &site && each.host == site.host; });
  end(site, how == End::power_cut && shares_host ? End::crash : how);
  if (random_.one_in(3)) return;
  world_.run_for(random_.spread(1us, settings_.loss_bound()));
  replace_process(site);
}

void Swarm::end(Site& site, End how) {
  Process& old = *site.process;
  undisturbed_ = false;
  excuse_everyone(old, {Errc::closed, Errc::peer_closed, Errc::timed_out, Errc::peer_lost,
                        Errc::peer_restarted, Errc::unreachable});
  constexpr std::array kWords{"crash", "power cut", "shutdown", "drain"};
  world_.note_text(old.config().name, fmt::format("ends by {}", kWords.at(static_cast<std::size_t>(how))));
  // With threads = 0, an application that waits for its drain answers none of the calls that it has kept.
  const bool must_finish = how == End::drain && old.config().threads != 0 && !random_.one_in(8);
  const bool drained = how == End::drain &&
                       old.drain(must_finish ? 4 * settings_.loss_bound() + 1min : random_.spread(1us, 1s));
  require(drained || !must_finish, "a drain never finished");
  if (!drained || site.uses_groups) {
    for (Fleet& fleet : cluster_.fleets) fleet.expect_losses_at(old);
  }
  if (how == End::crash) old.crash();
  if (how == End::power_cut) old.lose_power();
  old.stop(random_.one_in(2) ? detail::Linger() : random_.spread(1us, 1s) - 1us);
  deaths_.emplace(old.config().name, Death{world_.now(), how});
}

void Swarm::replace_process(Site& site) {
  const Process& old = *site.process;
  site.host->powered = true;
  site.listener = {};
  boot(site, settings_.config());
  for (Route& route : routes_) {  // a first dial may yet reach the successor
    if (route.remote != &old || route.peer->was_connected) continue;
    route.remote = site.process;
    excuse(*route.home, *site.process,
           {Errc::closed, Errc::peer_closed, Errc::timed_out, Errc::peer_lost, Errc::unreachable});
  }
}

void Swarm::partition_for_good() {
  Site& site = any_site();
  undisturbed_ = network_was_sound_ = false;
  faults_began_ = std::min(faults_began_, world_.now());
  expect_lost_calls();
  const Duration time = settings_.common.recovery_timeout / 2 + random_.up_to(settings_.loss_bound());
  world_.note_text(site.host->name, fmt::format("is cut off for {}", duration_text(time)));
  const auto excuse_host = [this, host = site.host](Errc errc) {
    for (const Process& process : cluster_.processes)
      if (&process.host() == host) excuse_everyone(process, {errc});
  };
  excuse_host(Errc::unreachable);
  // A link may have been silent for a while before the first fault that is known here.
  world_.at(faults_began_ + settings_.common.recovery_timeout - 2 * settings_.common.link_timeout, scope_,
            [excuse_host] { excuse_host(Errc::peer_lost); });
  if (random_.one_in(2)) {
    network_.block({.host = site.host, .until = world_.now() + time});
  } else {
    site.host->mtu = 76;  // links come up, and carry next to nothing
    for (int bursts = 0; bursts < 4; ++bursts) send_burst();
  }
  world_.run_for(time);
  site.host->mtu = SIZE_MAX;
}

// From a host outside the allow list, with the wrong secret, or to where nobody listens.
void Swarm::connect_astray() {
  Site& site = any_site();
  if (cluster_.processes.size() > sites_.size() + 1) return;
  Config config = settings_.config();
  const bool listed = config.allow.empty() || random_.one_in(2);
  if (listed) config.keys.clear();
  if (listed) config.secret = config.secret.empty() || random_.one_in(2) ? "a guess" : "";
  while (!listed && network_.find_host("host3") == nullptr) network_.add_host(settings_.rails);
  Process& stranger = cluster_.start(listed ? *site.host : network_.add_host(settings_.rails), config);
  stranger.connect(fmt::format("{}:{}", site.host->name, random_.one_in(4) ? 9 : site.port));
  stranger.on_change = [](const Peer& peer, bool /*first_connection*/) {
    require(!peer.was_connected, "a stranger was let in");
  };
}

}  // namespace verbline::sim
