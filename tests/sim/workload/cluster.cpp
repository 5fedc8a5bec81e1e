#include "tests/sim/workload/cluster.hpp"

namespace verbline::sim {

Process& Cluster::start(Host& host, Config config, std::size_t pin_limit) {
  config.name = fmt::format("p{}", processes.size());
  return processes.emplace_back(network, host, std::move(config), pin_limit);
}

Sink& Cluster::add_sink(Process& home, const SinkPlan& plan) {
  return sinks.emplace_back(home, fmt::format("sink{}", sinks.size()), plan);
}

Stream& Cluster::add_stream(Process& home, const Endpoint& endpoint, Sink& sink, const StreamPlan& plan) {
  return streams.emplace_back(senders_++, home, endpoint, sink, plan);
}

Service& Cluster::add_service(Process& home, const MailboxOptions& options) {
  return services.emplace_back(home, fmt::format("service{}", services.size()), options);
}

Client& Cluster::add_client(Process& home, const Endpoint& endpoint, Service& service) {
  return clients.emplace_back(senders_++, home, endpoint, service);
}

Handover& Cluster::add_handover(Process& owner, const Endpoint& endpoint, Process& user, HandoverPlan plan) {
  return handovers.emplace_back(senders_++, owner, endpoint, user, std::move(plan));
}

Talk& Cluster::add_talk(Process& home, const Endpoint& endpoint, Process& remote, TalkPlan plan) {
  return talks.emplace_back(senders_++, home, endpoint, remote, std::move(plan));
}

Fleet& Cluster::add_fleet(Process& home, const std::vector<std::string>& addresses,
                          const GroupOptions& options) {
  return fleets.emplace_back(senders_++, home, addresses, options);
}

Broadcast& Cluster::add_broadcast(Process& home, const TopicOptions& options) {
  return broadcasts.emplace_back(senders_++, home, options);
}

std::string Cluster::unsettled() {
  if (!all_of(fleets, &Fleet::settled)) return "a group has calls that never ended";
  if (!all_of(broadcasts, &Broadcast::settled)) return "a topic stays full, or a subscriber lacks messages";
  if (!all_of(reminders, &Reminder::settled)) return "a timer has not run";
  if (!all_of(talks, &Talk::settled)) return "a talk has not ended";
  if (!all_of(handovers, &Handover::settled)) return "a transfer or a revoke has not ended";
  for (Stream& stream : streams) {
    if (stream.settled()) continue;
    return fmt::format("stream {} from {} to {} sent {}, confirmed {}, delivered {}", stream.id(),
                       stream.home().config().name, stream.sink().name(), stream.sent(), stream.confirmed(),
                       stream.delivered());
  }
  for (const Client& client : clients) {
    if (!client.settled()) return fmt::format("client {} has calls that never ended", client.id());
  }
  for (Process& process : processes) {
    for (const auto& [id, peer] : process.peers()) {
      if (is_final(peer.state) || (peer.state == State::connected && peer.endpoint.state() == peer.state))
        continue;
      return fmt::format("endpoint {} of {} is {}", id, process.config().name, to_string(peer.state));
    }
  }
  return {};
}

void Cluster::settle(Duration limit) {
  const TimePoint start = world.now();
  for (std::string what = unsettled(); !what.empty(); what = unsettled()) {
    const Duration waited = world.now() - start;
    require(waited < limit, "stuck for ", limit, ": ", what);
    world.run_for(500us + std::min(waited / 2, limit / 50));
  }
}

void Cluster::check_all_returned() {
  for (Stream& stream : streams) {
    stream.check_outcome();
    stream.drop_outbox();
  }
  for (Client& client : clients) client.drop_caller();
  for (Handover& handover : handovers) handover.drop_handles();
  for (Talk& talk : talks) talk.drop_handles();
  for (Fleet& fleet : fleets) fleet.drop_handles();
  for (Broadcast& broadcast : broadcasts) broadcast.drop_handles();
  for (Process& process : processes) process.drop_kept();
  const auto in_use = [](Process& process) -> std::string {
    process.drop_kept();  // a paused handler may only now get what a dropped outbox sent
    if (process.unreleased_buffers() != 0) return "a Buffer was never released";
    const std::string page = process.runtime().metrics();
    for (const std::string_view gauge :
         {"verbline_pool_used_bytes", "verbline_heap_buffer_bytes", "verbline_endpoints",
          "verbline_rail_links", "verbline_mailbox_messages", "verbline_mailbox_bytes",
          "verbline_mailbox_granted_bytes"}) {
      if (const std::uint64_t value = sum_of_samples(page, gauge))
        return fmt::format("{} stays at {} in\n{}", gauge, value, page);
    }
    return {};
  };
  for (Process& process : processes) {
    if (!process.running()) continue;
    const TimePoint start = world.now();
    for (std::string what = in_use(process); !what.empty(); what = in_use(process)) {
      const Duration waited = world.now() - start;
      require(waited < 4 * (process.config().recovery_timeout + process.config().connect_timeout),
              process.config().name, " has no endpoint left, but ", what);
      world.run_for(10ms + 2 * waited);
    }
  }
}

void Cluster::finish() {
  for (Process& process : processes) process.stop(0s);
  for (Stream& stream : streams) stream.check_outcome();
  for (const Client& client : clients) require(client.settled(), "a call outlived its runtime");
  for (const Handover& handover : handovers) {
    require(handover.settled(), "a transfer or a revoke outlived its runtime");
    handover.check_free_memory();
  }
  require(all_of(fleets, &Fleet::settled), "a group's call outlived its runtime");
  reminders.clear();
  broadcasts.clear();
  fleets.clear();
  talks.clear();
  handovers.clear();
  clients.clear();
  services.clear();
  streams.clear();
  sinks.clear();
  for (Process& process : processes) {
    process.drop_kept();
    process.drop_actions();
  }
  for (Process& process : processes) {
    for (const auto& [id, peer] : process.peers())
      require(is_final(peer.state), "an endpoint has no final state");
    require(process.unreleased_buffers() == 0, "a Buffer was never released");
    require(process.pinned_bytes() == 0, process.pinned_bytes(), " bytes stay pinned after shutdown");
  }
  processes.clear();
}

}  // namespace verbline::sim
