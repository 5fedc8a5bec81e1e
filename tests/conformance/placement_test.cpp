// Which thread runs what, and endpoints that are dialled again.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

Setup with_threads(unsigned count) {
  return {[count](Config& config) { config.threads = count; }};
}

TEST_CASE("an endpoint's callbacks run on the thread that was chosen for it") {
  Pair pair(with_threads(3), with_threads(2));
  const auto where = pair.server.serve<Number, Number>(
      "where", [](auto& /*request*/) -> Number { return Runtime::this_thread().value(); });
  const std::string address = pair.fresh_address();
  const Listener listener = pair.server.listen(address, {.thread = 2});
  Collected<std::pair<Number, Number>> seen;
  for (int dials = 0; dials < 3; ++dials) {
    const auto caller = pair.client.connect(address, {.thread = 1}).caller<Number, Number>("where");
    CHECK(caller.try_call(0, forever, [&](Message<Number>& reply) {
      seen.add({Runtime::this_thread().value(), *reply});
    }) == SendResult::sent);
  }
  REQUIRE(pair.eventually([&] { return seen.size() == 3; }));
  CHECK((seen.items() == std::vector<std::pair<Number, Number>>(3, {1, 2})));
  CHECK(!Runtime::this_thread());
  CHECK_FAILS(Errc::bad_config, pair.client.connect(address, {.thread = 2}));
  CHECK_FAILS(Errc::bad_config, pair.server.listen(pair.fresh_address(), {.thread = 3}));
}

TEST_CASE("posted tasks run in order on their thread, past one that throws, and before the shutdown ends") {
  World world;
  unsigned threads = 0;
  SUBCASE("with threads") { threads = 2; }
  SUBCASE("without") {}
  Runtime runtime = world.runtime("alone", with_threads(threads));
  const unsigned last = threads / 2;
  Sequence ran;
  runtime.post(last, [] { throw std::runtime_error("a tantrum"); });
  for (Number number = 0; number < 200; ++number) {
    runtime.post(last, [&, number] { ran.note(number, Runtime::this_thread() == last); });
    if (number == 99)
      CHECK(world.eventually([&] { return ran.count() == 100; }, threads == 0 ? &runtime : nullptr));
  }
  CHECK_FAILS(Errc::bad_config, runtime.post(last + 1, [] {}));
  runtime.shutdown();
  CHECK(ran.count() == 200);
  CHECK(ran.faults() == 0);
  CHECK(world.logged("a tantrum") == 1);
  CHECK_FAILS(Errc::closed, runtime.post(0, [] {}));
}

TEST_CASE("keep_connected gives a new endpoint for each life of its peer, until it is destroyed") {
  World world;
  const std::string address = world.fresh_address();
  Runtime client = world.runtime("client");
  Collected<Endpoint> endpoints;
  Registration dialling = client.keep_connected(address, [&](const Endpoint& peer) { endpoints.add(peer); });
  for (std::size_t life = 1; life <= 3; ++life) {
    Runtime server = world.runtime("life " + std::to_string(life));
    const Listener listener = server.listen(address);
    REQUIRE(world.eventually([&] { return endpoints.size() == life; }));
    CHECK(endpoints.items().back().peer_name() == "life " + std::to_string(life));
    if (life < 3) continue;
    dialling = {};
    CHECK(endpoints.items().back().state() == State::connected);
    endpoints.items().back().close();
    world.sleep(10 * world.moment());
    CHECK(endpoints.size() == 3);
  }
  CHECK_FAILS(Errc::bad_address, client.keep_connected("pigeon://coop", [](const Endpoint& /*peer*/) {}));
}

TEST_CASE("keep_connected may outlive its runtime") {
  World world;
  Registration dialling;
  const auto token = std::make_shared<int>();
  {
    Runtime client = world.runtime("client");
    dialling = client.keep_connected(world.fresh_address(), [token](const Endpoint& /*peer*/) {});
    world.sleep(world.moment());
  }
  dialling = {};
  CHECK(token.use_count() == 1);
}

}  // namespace
}  // namespace verbline::test
