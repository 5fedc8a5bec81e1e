#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {
namespace {

constexpr std::uint16_t kPort = 7000;

std::pair<std::string, std::string> pair_of(const Process& one, const Process& other) {
  return std::minmax(one.config().name, other.config().name);
}

}  // namespace

Swarm::Swarm(std::uint64_t seed, bool tracing)
    : settings_(seed),
      cluster_(seed, settings_.fabric, tracing),
      world_(cluster_.world),
      network_(cluster_.network),
      random_(world_.random()) {
  AllocationFaults::reset();
  world_.limit(20min, 3'000'000);
}

RunSummary Swarm::run() {
  for (std::size_t count = random_.pick({2, 2, 2, 3}); count > 0; --count) {
    Site& site = sites_.emplace_back(Site{&network_.add_host(settings_.rails)});
    boot(site, settings_.config());
  }
  choose_actions();
  if (random_.one_in(6)) connect_to_replicas();
  const bool calm = random_.one_in(10);
  for (std::size_t rounds = random_.between(1, 3); rounds > 0; --rounds) {
    play_round(!calm && !random_.one_in(6));
    if (rounds > 1 || !random_.one_in(4)) settle();
  }
  end_run();

  RunSummary summary{.reads = network_.traffic.reads};
  for (const Stream& stream : cluster_.streams) summary.messages += stream.delivered();
  for (const Talk& talk : cluster_.talks) summary.messages += talk.delivered();
  for (Client& client : cluster_.clients) summary.calls += client.calls().size();
  for (const Route& route : routes_) summary.recoveries += route.peer->endpoint.stats().recoveries;
  cluster_.finish();
  summary.trace_hash = world_.trace_hash();
  summary.events = world_.events_run();
  return summary;
}

void Swarm::boot(Site& site, const Config& config) {
  Process& process = cluster_.start(*site.host, config, settings_.pin_limit());
  process.on_change = [this, &process](Peer& peer, bool first) { on_change(process, peer, first); };
  site.process = &process;
  if (!random_.one_in(8)) return listen(site);
  process.act(random_.up_to(settings_.longest_storm), [this, &site] { listen(site); });
}

void Swarm::listen(Site& site) {
  site.listener = {};
  site.listener = site.process->runtime().listen(fmt::format("0.0.0.0:{}", kPort));
}

std::string Swarm::address_of(const Site& to) {
  const std::string_view own_scheme = settings_.fabric.pins_memory ? "rdma://" : "tcp://";
  const std::string_view scheme =
      random_.one_in(4) != (settings_.fabric.tcp_frame_bytes != 0) ? "" : own_scheme;
  std::string address = fmt::format("{}{}:{}", scheme, to.host->name, kPort);
  if (random_.one_in(2)) {
    address.clear();
    for (const Device& device : to.host->devices) {
      address += fmt::format("{}{}{}", address.empty() ? "" : ",", scheme,
                             device.address.with_port(kPort).to_string());
    }
  }
  return address;
}

void Swarm::connect(Process& from, Site& to, const std::string& address) {
  if (!to.process->running() || to.listener.address().empty()) excuse(from, *to.process, {Errc::unreachable});
  try {
    const bool has_both = settings_.fabric.tcp_frame_bytes != 0;
    routes_.push_back({&from, to.process, &from.connect(address),
                       has_both && address.find("://") == std::string::npos, address.starts_with("rdma://")});
  } catch (const Error& error) {
    require(error.errc() == Errc::out_of_memory && settings_.cramped, "connect threw: ", error.what());
  }
}

void Swarm::on_change(Process& process, Peer& peer, bool first_connection) {
  const auto route =
      std::find_if(routes_.begin(), routes_.end(), [&](const Route& known) { return known.peer == &peer; });
  if (!first_connection) {
    require(route != routes_.end(), "an accepted endpoint's first state is ", to_string(peer.state));
    if (is_final(peer.state)) judge_end(*route);
    return;
  }
  const auto remote =
      std::find_if(cluster_.processes.begin(), cluster_.processes.end(),
                   [&](const Process& known) { return known.config().name == peer.endpoint.peer_name(); });
  require(remote != cluster_.processes.end(), "a connected endpoint does not know its peer's name");
  if (route == routes_.end()) return routes_.push_back({&process, &*remote, &peer});
  route->remote = &*remote;  // perhaps the successor of the process that was dialled
}

// Each seed leaves some actions out and favours others.
void Swarm::choose_actions() {
  struct Choice {
    Action action;
    std::size_t weight;
    std::size_t one_seed_in;
  };
  static constexpr std::array<Choice, 39> kChoices{{
      {&Swarm::send_burst, 24, 1},         {&Swarm::add_stream, 6, 1},
      {&Swarm::add_chain, 3, 3},           {&Swarm::add_client, 3, 2},
      {&Swarm::start_calls, 12, 1},        {&Swarm::add_connection, 1, 3},
      {&Swarm::send_blocking, 4, 2},       {&Swarm::flush, 3, 2},
      {&Swarm::receive_blocking, 2, 3},    {&Swarm::call_blocking, 3, 2},
      {&Swarm::wait_connected, 1, 4},      {&Swarm::pause_consumer, 4, 2},
      {&Swarm::close_consumer, 2, 4},      {&Swarm::drop_sender, 2, 3},
      {&Swarm::close_endpoint, 1, 6},      {&Swarm::reopen_listener, 1, 6},
      {&Swarm::check_memory, 1, 8},        {&Swarm::replace_link, 4, 3},
      {&Swarm::break_link, 6, 2},          {&Swarm::block_path, 3, 3},
      {&Swarm::remove_device, 2, 4},       {&Swarm::freeze_process, 2, 4},
      {&Swarm::end_process, 1, 5},         {&Swarm::partition_for_good, 1, 12},
      {&Swarm::connect_astray, 1, 12},     {&Swarm::add_crowd, 3, 40},
      {&Swarm::fill_unread_mailbox, 1, 8}, {&Swarm::send_one_by_one, 1, 6},
      {&Swarm::come_and_go, 1, 10},        {&Swarm::batch_calls, 1, 8},
      {&Swarm::share_slow_mailbox, 1, 40}, {&Swarm::fail_allocations, 4, 6},
      {&Swarm::take_rdma_away, 8, 1},      {&Swarm::hand_memory_over, 16, 2},
      {&Swarm::interrupt_reads, 16, 3},    {&Swarm::start_talks, 12, 2},
      {&Swarm::change_keys, 4, 1},         {&Swarm::abandon_large_calls, 4, 5},
      {&Swarm::damage_frames, 4, 2},
  }};
  for (const Choice& choice : kChoices) {
    if (random_.one_in(choice.one_seed_in))
      actions_.insert(actions_.end(), random_.between(1, choice.weight), choice.action);
  }
}

void Swarm::play_round(bool stormy) {
  if (stormy) begin_storm();
  if (any_route() == nullptr) add_connection();
  const std::size_t count = random_.between(8, 40);
  const Duration longest_pause =
      random_.one_in(2) ? 8 * settings_.fabric.latency : settings_.longest_storm / 4;
  for (std::size_t done = 0; done < count; ++done) {
    try {
      (this->*random_.pick_from(actions_))();
    } catch (const Error& error) {
      require(std::string_view(error.what()).find("max_channels") != std::string_view::npos,
              "a call threw: ", error.what());
    }
    if (!random_.one_in(3)) world_.run_for(random_.spread(1us, longest_pause));
  }
}

void Swarm::settle() {
  world_.run_until([] { return false; }, storm_ends_);
  const auto outlives_its_key = [this](const Route& route) {
    return route.home->running() && route.peer->state == State::connected && may_have_lost_its_key(route);
  };
  require(removed_keys_.empty() || world_.run_until([&] { return !any_of(routes_, outlives_its_key); },
                                                    world_.now() + 1s + stalls_),
          "an endpoint has outlived its key");
  cluster_.settle(4 * settings_.loss_bound() + 1min);
  judge_senders();
  judge_transports();
}

void Swarm::end_run() {
  if (random_.one_in(4)) {
    for (Site& site : sites_) {
      excuse_everyone(*site.process,
                      {Errc::closed, Errc::peer_closed, Errc::timed_out, Errc::peer_lost, Errc::unreachable});
    }
    for (Site& site : sites_) site.process->stop(random_.pick<Duration>({0s, 1ms, 5s}));
    return;
  }
  if (world_.now() > storm_ends_ && random_.one_in(2)) {
    settle();
    begin_storm();
  }
  // Closing one side may make the other side of a fresh endpoint appear.
  for (std::size_t done = 0; done < routes_.size();) {
    for (const std::size_t known = routes_.size(); done < known; ++done) {
      close(routes_[done], forever);
      if (random_.one_in(2)) world_.run_for(random_.spread(1us, 20 * settings_.fabric.latency));
    }
    settle();
  }
  cluster_.check_all_returned();
}

void Swarm::excuse(const Process& one, const Process& other, std::initializer_list<Errc> errcs) {
  excuses_[pair_of(one, other)].insert(errcs);
}

void Swarm::excuse_everyone(const Process& process, std::initializer_list<Errc> errcs) {
  for (const Process& other : cluster_.processes) excuse(process, other, errcs);
}

bool Swarm::is_excused(const Process& one, const Process& other, Errc errc) const {
  const auto found = excuses_.find(pair_of(one, other));
  return found != excuses_.end() && found->second.contains(errc);
}

bool Swarm::may_have_lost_its_key(const Route& route) const {
  const std::string key = route.peer->endpoint.peer_key();
  return key.empty() ? !removed_keys_.empty() : removed_keys_.contains(key);
}

// An endpoint ends only for a reason that the run gave it, and no later than promised.
void Swarm::judge_end(const Route& route) {
  const std::optional<Error> error = route.peer->endpoint.error();
  const std::string what =
      fmt::format("endpoint {} of {}", route.peer->endpoint.id(), route.home->config().name);
  const bool no_room = error && (error->errc() == Errc::out_of_memory ||
                                 std::string_view(error->what()).find("; raise") != std::string_view::npos);
  if (AllocationFaults::have_struck() && error &&
      (no_room || error->errc() == Errc::peer_closed || error->errc() == Errc::peer_lost)) {
    return;
  }
  if (error && (error->errc() == Errc::refused || error->errc() == Errc::peer_lost) &&
      may_have_lost_its_key(route))
    return;
  // A removed device takes its pins with it, and there may be no room to make them again.
  if (scarcity_ && no_room && (!route.peer->was_connected || device_removed_)) {
    return excuse(*route.home, *route.remote, {Errc::peer_lost});
  }
  // A first connect can run out of time just after the acceptor has seen its greeting.
  const bool dial_abandoned = error && error->errc() == Errc::peer_closed &&
                              is_excused(*route.home, *route.remote, Errc::unreachable);
  require(dial_abandoned || is_excused(*route.home, *route.remote, error ? error->errc() : Errc::closed),
          what, " ended without cause: ",
          error ? fmt::format("{}: {}", to_string(error->errc()), error->what()) : "closed");
  const auto death = deaths_.find(route.peer->endpoint.peer_name());
  if (death == deaths_.end()) return;
  require(world_.now() <= death->second + settings_.loss_bound() + stalls_, what, " ended ",
          world_.now() - death->second, " after its peer died, and the bound is ", settings_.loss_bound());
}

void Swarm::judge_senders() {
  for (Stream& stream : cluster_.streams) {
    const std::optional<Error> error = stream.error();
    const State state = stream.endpoint().state();
    require(!error || stream.explains(error->errc()) || state == State::closing || is_final(state), "stream ",
            stream.id(), " failed without cause: ", error ? error->what() : "");
    require(state != State::closed || stream.confirmed() == stream.sent() || !error ||
                stream.explains(error->errc()),
            "stream ", stream.id(), " has unconfirmed messages on an endpoint that closed cleanly");
  }
  for (Client& client : cluster_.clients) judge_calls(client);
  for (const Handover& handover : cluster_.handovers) handover.check_failures_have_causes(undisturbed_);
  for (const Talk& talk : cluster_.talks) talk.check_failures_have_causes();
  if (!undisturbed_) return;
  for (const Route& route : routes_) {
    require(route.peer->endpoint.stats().recoveries == 0, "a healthy link was replaced");
  }
}

void Swarm::judge_transports() {
  const auto is_on_tcp = [](const Route& route) {
    return route.peer->endpoint.peer_address().starts_with("tcp://");
  };
  for (const Route& route : routes_) {
    require(!route.pinned_to_rdma || !is_on_tcp(route), "an endpoint that was dialled as rdma:// is on TCP");
    if (!route.may_move || scarcity_) continue;
    const auto is_back = [&] { return route.peer->state != State::connected || !is_on_tcp(route); };
    const TimePoint start = world_.now();
    while (!is_back()) {
      require(world_.now() < start + 300 * settings_.common.link_timeout,
              "an endpoint never returned to RDMA");
      world_.run_for(settings_.common.link_timeout / 4);
    }
  }
}

void Swarm::judge_calls(Client& client) const {
  const Process& server = client.service().home();
  if (client.endpoint().state() != State::connected || client.service().was_closed() || !server.running())
    return;
  const std::size_t limit =
      std::min(server.config().max_message_bytes, client.home().config().max_message_bytes);
  for (const Client::Call& call : client.calls()) {
    if (!call.error) continue;
    const Errc errc = call.error->errc();
    const bool over_a_limit =
        (errc == Errc::too_large && limit < Config().max_message_bytes) ||
        (errc == Errc::out_of_memory &&
         (AllocationFaults::have_struck() || server.config().max_channels < Config().max_channels));
    require(errc == Errc::timed_out || errc == Errc::remote_error || errc == Errc::cancelled ||
                over_a_limit ||
                (errc == Errc::peer_closed && is_excused(client.home(), server, Errc::closed)),
            "a call of client ", client.id(), " failed without cause: ", call.error->what());
  }
}

Swarm::Route* Swarm::any_route() {
  for (int tries = 0; tries < 4 && !routes_.empty(); ++tries) {
    Route& route = random_.pick_from(routes_);
    if (route.home->running() && route.remote->running() && !is_final(route.peer->state)) return &route;
  }
  return nullptr;
}

}  // namespace verbline::sim
