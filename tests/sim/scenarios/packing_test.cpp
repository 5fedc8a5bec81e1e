// When messages leave, and how many share a frame.
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

// The server answers each number with `answers` copies, and the client sends the next for each round of
// those.
class Rally {
 public:
  explicit Rally(Scene& scene)
      : scene_(scene),
        serves_(scene.link.dialled.outbox<std::uint64_t>("serves")),
        returns_(scene.link.accepted.outbox<std::uint64_t>("returns")),
        server_(
            scene.server.runtime().on<std::uint64_t>("serves", [this](auto& number) { answer(*number); })),
        client_(
            scene.client.runtime().on<std::uint64_t>("returns", [this](auto& number) { take(*number); })) {}

  // Returns how many frames the server sent.
  std::uint64_t play(std::uint64_t rounds, unsigned answers, unsigned in_flight = 1) {
    const std::uint64_t before = server_frames();
    answers_ = answers;
    last_ = served_ + rounds;
    left_at_once = 0;
    for (; in_flight != 0; --in_flight) serves_.send(served_++);
    REQUIRE(scene_.world.run_until([this] { return finished_ == last_; }, scene_.world.now() + 1min));
    return server_frames() - before;
  }

  std::uint64_t left_at_once = 0;  // answers that were posted when send() returned

 private:
  std::uint64_t server_frames() { return scene_.server.metric("verbline_frames_sent_total"); }

  void answer(std::uint64_t number) {
    const std::uint64_t before = server_frames();
    for (unsigned count = 0; count < answers_; ++count) returns_.send(number);
    left_at_once += server_frames() - before;
  }

  void take(std::uint64_t number) {
    require(number == finished_, "answer ", number, " came in place of ", finished_);
    if (++copies_ < answers_) return;
    copies_ = 0;
    ++finished_;
    if (served_ < last_) serves_.send(served_++);
  }

  Scene& scene_;
  unsigned answers_ = 1;
  unsigned copies_ = 0;
  std::uint64_t served_ = 0;
  std::uint64_t finished_ = 0;
  std::uint64_t last_ = 0;
  Outbox<std::uint64_t> serves_;
  Outbox<std::uint64_t> returns_;
  Registration server_;
  Registration client_;
};

TEST_CASE("a handler's lone answer leaves before the handler returns, and more than one are packed") {
  for (const Setting& setting : every_setting()) {
    Scene scene(setting);
    Rally rally(scene);
    rally.play(10, 1);

    CHECK(rally.play(1000, 1) <= 1010);
    CHECK(rally.left_at_once >= 800);  // the rest took credit along

    CHECK(rally.play(1000, 2) <= 1010);
    CHECK(rally.left_at_once <= 1);

    rally.play(10, 1);
    CHECK(rally.play(6400, 1, 64) <= 400);
  }
}

TEST_CASE("beside chunks that wait for an ack, a handler's answer overtakes them without a post of its own") {
  for (Setting setting : every_setting()) {
    setting.server.remote_read = setting.client.remote_read = false;
    Scene scene(setting);
    Rally rally(scene);
    rally.play(10, 1);

    constexpr std::uint64_t kBlocks = 60;
    const Registration on_blocks = scene.client.runtime().on<Buffer>("blocks", [](auto& /*block*/) {});
    auto blocks = scene.link.accepted.outbox<Buffer>("blocks");
    const Buffer block = scene.server.runtime().allocate(kMiB);
    for (std::uint64_t count = 0; count < kBlocks; ++count) blocks.send(block);
    REQUIRE(scene.world.run_until([&] { return blocks.confirmed() >= 2; }, scene.world.now() + 1min));

    rally.play(10, 1);
    CHECK(blocks.confirmed() < kBlocks);
    CHECK(rally.left_at_once == 0);
  }
}

// Frames that are numbered but not yet posted would be overtaken.
TEST_CASE("a send from a `released` callback that runs while frames are packed does not leave alone") {
  for (Setting setting : every_setting()) {
    setting.server.max_message_bytes = 64 * kKiB;
    Scene scene(setting);
    const Registration on_blocks = scene.server.runtime().on<Buffer>("blocks", [](auto& /*block*/) {});
    auto arrived = scene.server.runtime().mailbox<int>("notes");
    auto notes = scene.link.dialled.outbox<int>("notes");
    notes.send(1);
    scene.world.run_for(1s);

    const auto frames = [&] { return scene.client.metric("verbline_frames_sent_total"); };
    std::optional<std::uint64_t> frames_from_callback;
    auto blocks = scene.link.dialled.outbox<Buffer>("blocks");
    blocks.send(scene.client.runtime().allocate(kMiB).slice(0, kMiB, [&] {  // dropped as too large
      const std::uint64_t before = frames();
      notes.send(2);
      frames_from_callback = frames() - before;
    }));
    scene.world.run_for(1s);
    CHECK(frames_from_callback == 0);
    CHECK(notes.confirmed() == 2);
  }
}

TEST_CASE("the first message of an outbox follows its opening without a round trip") {
  Setting setting;
  setting.fabric.one_way = 10ms;
  Scene scene(setting);
  std::optional<TimePoint> arrived;
  const auto handler = scene.server.runtime().on<int>("first", [&](auto&) { arrived = scene.world.now(); });
  const TimePoint start = scene.world.now();
  auto outbox = scene.link.dialled.outbox<int>("first");
  outbox.send(1);
  REQUIRE(scene.world.run_until([&] { return arrived.has_value(); }, start + 1s));
  CHECK(*arrived - start < 2 * setting.fabric.one_way);
}

}  // namespace
}  // namespace verbline::sim
