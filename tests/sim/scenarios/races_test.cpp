// Races between a writer and its loop, with their order forced.
#include <set>

#include "runtime/progress/loop.hpp"
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

// Its encoding stands for a writer that is held up between the check for room and the publication.
struct HeldUp {
  std::function<void()> meanwhile;
};

}  // namespace
}  // namespace verbline::sim

template <>
struct verbline::Codec<verbline::sim::HeldUp> {
  static std::string_view name() { return "sim.HeldUp"; }
  static std::size_t size(const sim::HeldUp& /*value*/) { return 1; }
  static void encode(const sim::HeldUp& value, std::span<std::byte> /*room*/) { value.meanwhile(); }
  static std::optional<sim::HeldUp> decode(std::span<const std::byte> /*bytes*/) { return sim::HeldUp{}; }
};

namespace verbline::sim {
namespace {

TEST_CASE("a send that races the close of a connecting endpoint arrives or is refused, at whichever step") {
  std::set<SendResult> results;
  for (std::uint64_t steps_before = 0; steps_before < 12; ++steps_before) {
    for (std::uint64_t steps_meanwhile = 0; steps_meanwhile < 12; ++steps_meanwhile) {
      CAPTURE(steps_before);
      CAPTURE(steps_meanwhile);
      Scene scene(Setting{});
      const auto run_steps = [&world = scene.world](std::uint64_t steps) {
        const std::uint64_t until = world.events_run() + steps;
        world.run_until([&] { return world.events_run() >= until; }, world.now() + 1s);
      };
      auto mailbox = scene.server.runtime().mailbox<HeldUp>("late");
      const Endpoint endpoint = scene.client.connect(scene.listener.address()).endpoint;
      auto outbox = endpoint.outbox<HeldUp>("late");
      run_steps(steps_before);
      const SendResult result = outbox.try_send({[&] {
        endpoint.close();
        run_steps(steps_meanwhile);
      }});
      results.insert(result);
      scene.world.run_for(1s);
      REQUIRE(endpoint.state() == State::closed);
      REQUIRE(outbox.confirmed() == (result == SendResult::sent ? 1 : 0));
      REQUIRE(static_cast<bool>(mailbox.try_receive()) == (result == SendResult::sent));
    }
  }
  CHECK(results.size() == 2);
}

// A writer that read the flag before it was set, and whose store only a fence brings into view.
struct LateWriter final : Watch {
  void look() override { seen = visible; }
  void ask_writer_to_announce() override { in_store_buffer = true; }

  bool in_store_buffer = false;
  bool visible = false;
  bool seen = false;
};

TEST_CASE("a loop that stops watching a writer fences and looks again, with no timer") {
  Config config{.spin = 0s};
  SUBCASE("before it sleeps") {}
  SUBCASE("while it spins") { config.spin = forever; }
  World world(1);
  Network network(world, {});
  const auto platform = std::make_shared<SimPlatform>(network, network.add_host());
  const auto loop = std::make_shared<Loop>(std::make_shared<Context>(config, platform));
  LateWriter writer;
  platform->on_fence = [&] { writer.visible = writer.in_store_buffer; };
  loop->watch(writer);
  std::optional<TimePoint> next;
  for (int passes = 0; passes < 10'000 && writer.is_linked(); ++passes) next = loop->step();
  CHECK(!writer.is_linked());
  CHECK(writer.seen);
  CHECK((next == kNever || next == kAtOnce));
}

TEST_CASE("where the loop cannot fence for them, writers fence for themselves and everything arrives") {
  Scene scene(Setting{});
  scene.client.platform().has_membarrier = false;
  Stream& stream = scene.upstream(scene.link);
  for (std::size_t burst = 1; burst < 300; burst *= 2) {
    stream.offer(100, burst);
    scene.deliver_all();
  }
  CHECK(stream.delivered() == 511);
  scene.close_all();
}

}  // namespace
}  // namespace verbline::sim
