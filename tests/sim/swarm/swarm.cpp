#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {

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
  add_sites();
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
  for (const Broadcast& broadcast : cluster_.broadcasts) summary.published += broadcast.delivered();
  for (Fleet& fleet : cluster_.fleets) summary.group_calls += fleet.client().calls().size();
  for (const Route& route : routes_) summary.recoveries += route.peer->endpoint.stats().recoveries;
  cluster_.finish();
  summary.trace_hash = world_.trace_hash();
  summary.events = world_.events_run();
  return summary;
}

void Swarm::add_sites() {
  for (std::size_t count = random_.pick({2, 2, 2, 3}) + (settings_.has_groups ? 1 : 0); count > 0; --count) {
    if (!sites_.empty() && random_.one_in(6)) {
      sites_.push_back({any_site().host, static_cast<std::uint16_t>(kPort + sites_.size())});
    } else {
      sites_.push_back({&network_.add_host(settings_.rails)});
      sites_.back().host->knows_itself = !random_.one_in(8);
    }
  }
  sites_.back().uses_groups = settings_.has_groups;
  for (Site& site : sites_) {
    if (settings_.has_proxies) site.proxy = &network_.add_proxy({site.host});
    boot(site, settings_.config());
  }
}

void Swarm::boot(Site& site, const Config& config) {
  Process& process = cluster_.start(*site.host, config, settings_.pin_limit());
  process.on_change = [this, &process](Peer& peer, bool first) { on_change(process, peer, first); };
  site.process = &process;
  if (site.uses_groups) return (void)group_users_.insert(&process);
  for (Fleet& fleet : cluster_.fleets) serve_group(fleet, process);
  if (!random_.one_in(8)) return listen(site);
  process.act(random_.up_to(settings_.longest_storm), [this, &site] { listen(site); });
}

void Swarm::listen(Site& site) {
  if (site.process->drains() || site.uses_groups) return;
  site.listener = {};
  site.listener = site.process->runtime().listen(fmt::format("0.0.0.0:{}", site.port),
                                                 {.timeouts = settings_.timeouts()});
}

std::string Swarm::address_of(const Site& to) {
  const std::string_view own_scheme = settings_.fabric.pins_memory ? "rdma://" : "tcp://";
  const std::string_view scheme =
      random_.one_in(4) != (settings_.fabric.tcp_frame_bytes != 0) ? "" : own_scheme;
  const Host& host = to.proxy != nullptr && !random_.one_in(4) ? *to.proxy : *to.host;
  std::string address = fmt::format("{}{}:{}", scheme, host.name, to.port);
  if (random_.one_in(2)) {
    address.clear();
    for (const Device& device : host.devices) {
      address += fmt::format("{}{}{}", address.empty() ? "" : ",", scheme,
                             device.address.with_port(to.port).to_string());
    }
  }
  return address;
}

void Swarm::connect(Process& from, Site& to, const std::string& address) {
  if (group_users_.contains(&from) || to.uses_groups) return;
  if (!to.process->running() || to.listener.address().empty()) excuse(from, *to.process, {Errc::unreachable});
  try {
    const bool has_both = settings_.fabric.tcp_frame_bytes != 0;
    // A list may give the peer by number, and a stranger by name.
    const std::string number = to.host->devices.front().address.with_port(to.port).to_string();
    routes_.push_back({.home = &from,
                       .remote = to.process,
                       .peer = &from.connect(address, {.timeouts = settings_.timeouts()}),
                       .may_move = has_both && address.find("://") == std::string::npos,
                       .pinned_to_rdma = address.starts_with("rdma://"),
                       .dialled = true,
                       .by_number = address.find("host") == std::string::npos ||
                                    address.find(number) != std::string::npos});
  } catch (const Error& error) {
    require(error.errc() == Errc::out_of_memory && settings_.cramped, "connect threw: ", error.what());
  }
}

void Swarm::on_change(Process& process, Peer& peer, bool first_connection) {
  Process* remote = peer.was_connected ? &process_named(peer.endpoint.peer_name()) : nullptr;
  if (group_users_.contains(&process) || group_users_.contains(remote)) {
    if (remote == nullptr || !is_final(peer.state)) return;
    excuse(process, *remote, {Errc::closed});  // a group closes the endpoints that it does not need
    return judge_end({&process, remote, &peer, false, false, group_users_.contains(&process)});
  }
  const auto route =
      std::find_if(routes_.begin(), routes_.end(), [&](const Route& known) { return known.peer == &peer; });
  if (!first_connection) {
    require(route != routes_.end(), "an accepted endpoint's first state is ", to_string(peer.state));
    if (is_final(peer.state)) judge_end(*route);
    return;
  }
  if (route == routes_.end()) return routes_.push_back({&process, remote, &peer});
  route->remote = remote;  // perhaps the successor of the process that was dialled
}

Process& Swarm::process_named(const std::string& name) {
  Process* found =
      find_if(cluster_.processes, [&](const Process& each) { return each.config().name == name; });
  require(found != nullptr, "a connected endpoint does not know its peer's name");
  return *found;
}

// Each seed leaves some actions out and favours others.
void Swarm::choose_actions() {
  struct Choice {
    Action action;
    std::size_t weight;
    std::size_t one_seed_in;
  };
  static constexpr std::array<Choice, 50> kChoices{{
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
      {&Swarm::call_group, 24, 1},         {&Swarm::disturb_group, 6, 2},
      {&Swarm::restart_in_turn, 2, 2},     {&Swarm::register_again, 2, 6},
      {&Swarm::subscribe, 6, 3},           {&Swarm::publish, 16, 1},
      {&Swarm::disturb_topic, 6, 1},       {&Swarm::set_timer, 3, 8},
      {&Swarm::restart_proxy, 6, 1},       {&Swarm::connect_through_balancer, 2, 8},
      {&Swarm::swap_addresses, 2, 10},     {&Swarm::damage_frames, 4, 2},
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
  judge_members();
  faults_began_ = kNever;
}

void Swarm::end_run() {
  for (Reminder& reminder : cluster_.reminders) reminder.cancel();
  if (random_.one_in(4)) {
    for (Site& site : sites_) {
      for (Fleet& fleet : cluster_.fleets) fleet.expect_losses_at(*site.process);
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
  for (Fleet& fleet : cluster_.fleets) fleet.drop_handles();
  settle();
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

Swarm::Route* Swarm::any_route() {
  for (int tries = 0; tries < 4 && !routes_.empty(); ++tries) {
    Route& route = random_.pick_from(routes_);
    if (route.home->running() && route.remote->running() && !is_final(route.peer->state)) return &route;
  }
  return nullptr;
}

}  // namespace verbline::sim
