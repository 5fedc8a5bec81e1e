#include "tests/sim/machine/probes.hpp"
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

constexpr std::size_t kIdleBytes = 64 * kKiB;  // the most that an idle endpoint may keep pinned

// Dials all at once, and returns the endpoints when each has connected or failed.
std::vector<Endpoint> connect_many(Scene& scene, std::size_t count) {
  std::vector<Endpoint> endpoints;
  endpoints.reserve(count);
  while (endpoints.size() < count) endpoints.push_back(scene.client.connect("10.0.0.1:7000").endpoint);
  scene.settle(1min);
  return endpoints;
}

void burst_on_each(Scene& scene, const std::vector<Endpoint>& endpoints, std::size_t messages) {
  constexpr std::size_t kSendersForEachSink = 50;
  for (std::size_t index = 0; index < endpoints.size(); ++index) {
    if (index % kSendersForEachSink == 0) scene.add_sink(scene.server, {.shared = true}).open();
    scene.add_stream(scene.client, endpoints[index], scene.sinks.back()).offer(4 * kKiB, messages);
  }
  scene.deliver_all();
}

// A transport sizes its completion queues by transport.hpp's limits, which the simulated one enforces.
TEST_CASE("hundreds of busy connections on one thread stay within every queue's limit") {
  Scene scene({});
  const std::vector<Endpoint> endpoints = connect_many(scene, 300);
  scene.network.odds.delay = 50;
  burst_on_each(scene, endpoints, 100);
  CHECK(scene.server.metric("verbline_messages_received_total") == 30'000);
  CHECK(scene.server.metric("verbline_recoveries_total") == 0);
  scene.close_all();
}

TEST_CASE("10,000 idle endpoints pin at most 64 KiB each, also after a burst that left the budget short") {
  constexpr std::size_t kEndpoints = 10'000;
  Setting setting;
  setting.server.max_pool_bytes = setting.client.max_pool_bytes = 1536 * kMiB;
  Scene scene(setting);
  const std::vector<Endpoint> endpoints = connect_many(scene, kEndpoints - 1);
  const auto pinned_for_each = [&] {
    return std::max(scene.server.pinned_bytes(), scene.client.pinned_bytes()) / kEndpoints;
  };
  REQUIRE(scene.server.metric("verbline_endpoints") == kEndpoints);
  const std::size_t at_first = pinned_for_each();
  CHECK(at_first <= kIdleBytes);

  const std::uint64_t shortages = probe_counts().at("pool.elastic_exhausted");
  burst_on_each(scene, endpoints, 16);
  REQUIRE(probe_counts().at("pool.elastic_exhausted") > shortages);
  const std::size_t at_the_peak = pinned_for_each();
  scene.world.run_for(12s);
  CHECK(pinned_for_each() <= kIdleBytes);
  CHECK(scene.server.metric("verbline_recoveries_total") == 0);
  MESSAGE("pinned bytes for each endpoint: ", at_first, " idle, ", at_the_peak, " after the burst, ",
          pinned_for_each(), " idle again");
}

TEST_CASE("a thousand endpoints that lose their links together all recover") {
  Setting setting;
  setting.fabric.latency = 5ms;
  Scene scene(setting);
  const std::vector<Endpoint> endpoints = connect_many(scene, 1000);
  scene.network.block({.host = &scene.server.host(), .until = scene.world.now() + 25s});
  burst_on_each(scene, endpoints, 2);
  CHECK(scene.client.metric("verbline_recoveries_total") >= 1000);
}

TEST_CASE("peers beyond max_endpoints, the pool or the pin limit are refused clearly, and the rest go on") {
  struct Limit {
    void (*impose)(Setting&);
    std::string_view named;
  };
  for (const Limit& limit :
       {Limit{[](Setting& setting) { setting.server.max_endpoints = 20; }, "max_endpoints"},
        Limit{[](Setting& setting) { setting.server.max_pool_bytes = kMiB; }, "max_pool_bytes"},
        Limit{[](Setting& setting) { setting.server_pin_limit = kMiB; }, "ulimit -l"}}) {
    Setting setting;
    limit.impose(setting);
    Scene scene(setting);
    std::vector<Endpoint> endpoints = connect_many(scene, 40);
    std::erase_if(endpoints, [&](const Endpoint& endpoint) {
      const std::optional<Error> error = endpoint.error();
      if (error) CHECK(error->errc() == Errc::out_of_memory);
      if (error)
        CHECK_MESSAGE(std::string_view(error->what()).find(limit.named) != std::string_view::npos,
                      std::string(error->what()));
      return error.has_value();
    });
    CHECK(endpoints.size() >= 12);
    CHECK(endpoints.size() < 40);
    endpoints.front().replace_link();
    burst_on_each(scene, endpoints, 20);

    endpoints.front().close();
    scene.world.run_for(1s);
    CHECK(scene.connect(scene.client).dialled.state() == State::connected);
  }
}

TEST_CASE(
    "senders wait for a consumer that pauses for 30 s, memory stays flat, and no link is declared dead") {
  for (const Setting& setting : every_setting()) {
    for (const bool handler : {true, false}) {
      Scene scene(setting);
      Sink& sink =
          scene.add_sink(scene.server, {.handler = handler, .shared = true, .options = {.max_bytes = kMiB}});
      sink.open();
      sink.pause_for(30s);
      for (const std::size_t size : {std::size_t{500}, 10 * kKiB, 100 * kKiB}) {
        const Scene::Connection over = scene.connect(scene.start_client());
        scene.add_stream(over.client, over.dialled, sink, {.options = {kMiB}}).offer(size, 4 * kMiB / size);
      }
      Stream& beside = scene.add_stream(scene.streams[0].home(), scene.streams[0].endpoint(),
                                        scene.add_sink(scene.server));
      beside.sink().open();
      scene.world.run_for(5s);
      const std::uint64_t held = scene.server.metric("verbline_mailbox_bytes");
      const std::uint64_t sent = scene.streams[0].sent();
      CHECK(held > 0);
      CHECK(held <= 2 * kMiB);

      beside.offer(100, 1000);
      scene.world.run_for(24s);
      CHECK(beside.delivered() == 1000);
      CHECK(scene.server.metric("verbline_mailbox_bytes") == held);
      CHECK(scene.streams[0].sent() == sent);
      scene.deliver_all();
      CHECK(scene.server.metric("verbline_recoveries_total") == 0);
      scene.close_all();
    }
  }
}

TEST_CASE("far more sends than posted receives meet back-pressure, and never an RNR") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    const SinkPlan wide{.options = {.window_bytes = 16 * kMiB}};
    Stream& stream = scene.upstream(scene.link, wide, {.options = {4 * kMiB}});
    stream.offer(7 * kKiB, 3000);
    scene.world.run_until([&] { return stream.delivered() > 1000; }, kNever);
    scene.server.freeze(1s);
    scene.world.run_for(900ms);
    CHECK(stream.sent() < 3000);
    scene.deliver_all();
    CHECK(scene.client.metric("verbline_recoveries_total") == 0);
    scene.close_all();
  }
}

TEST_CASE("with every Buffer held, allocate fails clearly while messages and recovery go on") {
  for (Setting setting : every_setting()) {
    setting.server.max_pool_bytes = setting.client.max_pool_bytes = 4 * kMiB;
    Scene scene(setting);
    std::vector<Buffer> held;
    for (Process* process : {&scene.server, &scene.client}) {
      try {
        for (int count = 0; count < 100; ++count) held.push_back(process->runtime().allocate(64 * kKiB));
        FAIL("allocate went past max_pool_bytes");
      } catch (const Error& error) {
        CHECK(error.errc() == Errc::out_of_memory);
        CHECK(std::string_view(error.what()).find("max_pool_bytes") != std::string_view::npos);
      }
    }
    for (Stream* stream :
         {&scene.upstream(scene.link, {.kind = Kind::buffer}), &scene.downstream(scene.link)}) {
      stream->offer(100, 2000);
      stream->offer(5 * kMiB);
    }
    for (int breaks = 0; breaks < 5; ++breaks) {
      scene.world.run_for(500us);
      scene.link.dialled.replace_link();
    }
    scene.deliver_all();
    CHECK(scene.link.dialled.stats().recoveries > 0);
    held.clear();
    CHECK(scene.server.runtime().allocate(kMiB).size() == kMiB);
    scene.close_all();
  }
}

}  // namespace
}  // namespace verbline::sim
