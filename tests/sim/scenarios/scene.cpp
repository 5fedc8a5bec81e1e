#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {

std::vector<Setting> every_setting() {
  std::vector<Setting> settings;
  for (const Fabric& fabric : {Fabric::rdma(), Fabric::stream()}) {
    for (const unsigned threads : {0U, 2U}) {
      Setting& setting = settings.emplace_back(Setting{settings.size() + 1, fabric});
      setting.server.threads = setting.client.threads = threads;
    }
  }
  return settings;
}

Scene::Scene(const Setting& chosen)
    : Cluster(chosen.seed, chosen.fabric, std::getenv("VERBLINE_SIM_TRACE") != nullptr),
      setting(chosen),
      server(start(network.add_host(setting.rails), setting.server, setting.server_pin_limit)),
      client(start_client()),
      listener(server.runtime().listen("0.0.0.0:7000")),
      link(connect(client)) {}

Scene::Connection Scene::connect(Process& from, const Host& dialled_host) {
  const std::size_t known = server.peers().size();
  const Peer& dialled = from.connect(fmt::format("{}{}:7000", setting.scheme, dialled_host.name));
  const auto connected = [&] { return dialled.was_connected && server.peers().size() > known; };
  require(world.run_until(connected, world.now() + 1s), "a connection took over a second");
  return {from, dialled.endpoint, server.peers().rbegin()->second.endpoint};
}

Stream& Scene::upstream(const Connection& over, const SinkPlan& sink_plan, const StreamPlan& plan) {
  Sink& sink = add_sink(server, sink_plan);
  sink.open();
  return add_stream(over.client, over.dialled, sink, plan);
}

Stream& Scene::downstream(const Connection& over, const SinkPlan& sink_plan, const StreamPlan& plan) {
  Sink& sink = add_sink(over.client, sink_plan);
  sink.open();
  return add_stream(server, over.accepted, sink, plan);
}

Duration Scene::deliver_all(Duration limit) {
  const TimePoint start = world.now();
  settle(limit);
  for (const Stream& stream : streams) {
    const std::optional<Error> error = stream.error();
    require(!error && stream.delivered() == stream.sent(), "stream ", stream.id(),
            " stopped: ", error ? error->what() : "");
  }
  return world.now() - start;
}

void Scene::close_all() {
  for (const auto& [id, peer] : server.peers()) peer.endpoint.close();
  world.run_for(1ms);
  settle(1min);
  for (const auto& [id, peer] : server.peers())
    require(peer.state == State::closed, "an endpoint did not close cleanly");
  check_all_returned();
}

Errc Scene::wait_for_failure(const Endpoint& endpoint, Duration limit) {
  require(world.run_until([&] { return endpoint.state() == State::failed; }, world.now() + limit), "after ",
          limit, " the endpoint is still ", to_string(endpoint.state()));
  return endpoint.error().value().errc();
}

}  // namespace verbline::sim
