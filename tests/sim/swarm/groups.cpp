#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {

// Mostly all the servers, and now and then one of them twice.
std::vector<std::string> Swarm::choose_members(std::set<const Site*>& listed) {
  std::vector<std::string> addresses;
  listed.clear();
  for (const Site& site : sites_) {
    if (site.uses_groups || random_.one_in(6)) continue;
    listed.insert(&site);
    addresses.push_back(address_of(site));
    if (random_.one_in(8)) addresses.push_back(address_of(site));
  }
  if (sites_[0].port == sites_[1].port && random_.one_in(6)) {
    listed.insert({&sites_[0], &sites_[1]});
    addresses.push_back(fmt::format("{}.{}:{}", sites_[0].host->name, sites_[1].host->name, kPort));
  }
  return addresses;
}

Fleet* Swarm::any_fleet() {
  Process& home = *sites_.back().process;
  if (!settings_.has_groups || !home.running()) return nullptr;
  if (!cluster_.fleets.empty()) {
    Fleet& fleet = random_.pick_from(cluster_.fleets);
    if (fleet.is_in_use()) return &fleet;
    if (cluster_.fleets.size() >= 3) return nullptr;
  }
  std::set<const Site*> listed;
  Fleet& fleet = cluster_.add_fleet(home, choose_members(listed), settings_.group_options());
  listed_[&fleet] = std::move(listed);
  fleet.client().patience = 20ms + stalls_;
  if (calls_may_be_lost_) fleet.expect_losses_anywhere();
  for (const Site& site : sites_)
    if (!site.uses_groups && site.process->running()) serve_group(fleet, *site.process);
  return &fleet;
}

void Swarm::serve_group(Fleet& fleet, Process& server) {
  MailboxOptions options = settings_.mailbox_options();
  options.workers = some_workers(server);
  fleet.serve_at(server, options);
}

void Swarm::call_group() {
  Fleet* fleet = any_fleet();
  if (fleet == nullptr) return;
  const auto any_plan = [&] {
    CallPlan plan = settings_.call_plan();
    if (random_.one_in(4)) plan.affinity = std::to_string(random_.below(8));
    plan.idempotent = random_.one_in(4);
    return plan;
  };
  if (random_.one_in(8)) return fleet->client().call_blocking(any_plan());
  for (std::size_t count = random_.spread(1, 24); count > 0; --count) fleet->client().offer(any_plan());
}

void Swarm::disturb_group() {
  Fleet* fleet = any_fleet();
  if (fleet == nullptr || fleet->services().empty()) return;
  Service& service = random_.pick_from(fleet->services());
  switch (random_.below(8)) {
    case 0: return fleet->drop_handles();
    case 1: return service.close();
    case 2:
      service.close();
      call_group();
      if (service.home().running()) service.open();
      return;
    case 3:
    case 4: return service.pause_for(random_.spread(10us, settings_.longest_storm));
    default: fleet->group().set(choose_members(listed_[fleet]));
  }
}

// Under load, by drains or by crashes.
void Swarm::restart_in_turn() {
  if (any_fleet() == nullptr || cluster_.processes.size() > 2 * sites_.size()) return;
  const End how = random_.one_in(3) ? End::crash : End::drain;
  for (Site& site : sites_) {
    if (site.uses_groups || !site.process->running()) continue;
    for (int bursts = 0; bursts < 3; ++bursts) {
      world_.run_for(random_.spread(1us, 40 * settings_.fabric.latency));
      call_group();
    }
    end(site, how);
    call_group();
    replace_process(site);
    world_.run_for(random_.spread(1us, 4 * settings_.common.link_timeout));
  }
}

void Swarm::expect_lost_calls() {
  calls_may_be_lost_ = true;
  for (Fleet& fleet : cluster_.fleets) fleet.expect_losses_anywhere();
}

// Once it is calm, a group's members are the listed servers that listen.
void Swarm::judge_members() {
  for (const Fleet& fleet : cluster_.fleets) {
    const auto is_right = [&] {
      std::set<std::string> servers;
      for (const Site* site : listed_.at(&fleet)) {
        if (!site->process->running()) continue;
        if (site->listener.address().empty()) return true;  // it may have kept an endpoint, or not
        servers.insert(site->process->config().name);
      }
      std::set<std::string> members;
      for (const Endpoint& member : fleet.group().members()) members.insert(member.peer_name());
      return members == servers && (fleet.has_heard_of_members() || AllocationFaults::have_struck());
    };
    const TimePoint start = world_.now();
    while (fleet.is_in_use() && !is_right()) {
      require(world_.now() < start + 2 * settings_.loss_bound() + 10s, "a group has ",
              fleet.group().members().size(), " members, and not the servers that are up");
      world_.run_for(settings_.common.link_timeout / 4);
    }
  }
}

}  // namespace verbline::sim
