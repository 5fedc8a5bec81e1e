#include "runtime/wire/frame.hpp"
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {
namespace {

// Aims at the headers and the starts of payloads, where the lengths, counts and ids are.
void damage(Random& random, ByteVector& frame) {
  std::vector<std::size_t> starts{0};
  const bool greeting = (load<FrameHeader>(frame.data()).flags & FrameHeader::kGreeting) != 0;
  for (Bytes rest = Bytes(frame).subspan(sizeof(FrameHeader)); !greeting && !rest.empty();
       take_record(rest)) {
    starts.insert(starts.end(), 3, frame.size() - rest.size());
  }
  const std::size_t at = std::min(random.pick_from(starts) + random.spread(1, 48) - 1, frame.size() - 1);
  switch (random.below(5)) {
    case 0: frame.resize(std::max<std::size_t>(at, 1)); break;
    case 1: frame[at] = std::byte{0xff}; break;
    case 2: frame[at] = static_cast<std::byte>(random.below(31)); break;
    default: frame[at] ^= static_cast<std::byte>(1U << random.below(8));
  }
}

// So that the service translates what it gets.
struct LongerParcel {
  static constexpr std::string_view message_name = Parcel::message_name;
  std::string note;
  Buffer body;
  std::vector<Buffer> enclosures;
  std::optional<Tick> extra;
  static constexpr auto message_fields =
      std::tuple{&LongerParcel::note, &LongerParcel::body, &LongerParcel::enclosures, &LongerParcel::extra};
  static constexpr std::size_t message_required = 3;
};

// Every kind of record in both directions. Nothing checks the contents, which the damage may have changed.
class Chatter {
 public:
  Chatter(Process& home, const Endpoint& peer)
      : home_(home),
        peer_(peer),
        pages_(home.runtime().allocate(64 * kKiB)),
        share_(peer.share(pages_, Permit::read_write)),
        ticks_in_(home.runtime().on<Tick>("ticks", [](Message<Tick>& /*message*/) {})),
        parcels_in_(home.runtime().mailbox<Parcel>("parcels")),
        service_(home.runtime().serve<LongerParcel, LongerParcel>(
            "echo", [](auto& request) { request.reply(*request); })),
        acceptor_(home.runtime().accept<Tick, Parcel>(
            "talk", [this](auto talk) { talks_.push_back(std::move(talk)); })),
        ticks_(peer.outbox<Tick>("ticks")),
        parcels_(peer.outbox<Parcel>("parcels")),
        mistyped_(peer.outbox<int>("ticks")),
        caller_(peer.caller<Parcel, Parcel>("echo")) {}

  void talk(const Chatter& other) {
    const std::array extents{Extent{0, 9 * kKiB, 100}, Extent{20 * kKiB, 0, 9 * kKiB}};
    peer_.read(pages_, other.share_.remote(), extents);
    peer_.write(pages_, other.share_.remote(), extents);
    auto stream = peer_.stream<Parcel, Tick>("talk", {{"trace", "1"}});
    for (auto& talk : talks_) (void)talk.try_send({});
    std::exchange(stop_, {}).request_stop();
    for (const std::size_t size : {std::size_t{30}, 10 * kKiB, 50 * kKiB}) {
      (void)ticks_.try_send({});
      (void)parcels_.try_send(make_parcel(home_, {}, size));
      (void)stream.try_send(make_parcel(home_, {}, size));
      (void)caller_.try_call(make_parcel(home_, {}, size), {1s, {{"trace", "1"}}, stop_.get_token()},
                             [](Message<Parcel>& /*reply*/) {});
    }
    stream.finish();
    opened_ = std::move(stream);
    parcels_in_.drain([](Message<Parcel>& /*message*/) {});
    mistyped_ = {};
  }

 private:
  Process& home_;
  Endpoint peer_;
  Buffer pages_;
  Share share_;
  Registration ticks_in_;
  Mailbox<Parcel> parcels_in_;
  Registration service_;
  std::vector<verbline::Stream<Tick, Parcel>> talks_;
  verbline::Stream<Parcel, Tick> opened_;
  Registration acceptor_;
  std::stop_source stop_;
  Outbox<Tick> ticks_;
  Outbox<Parcel> parcels_;
  Outbox<int> mistyped_;
  Caller<Parcel, Parcel> caller_;
};

TEST_CASE("a peer that sends malformed frames fails alone, and leaves nothing behind") {
  constexpr std::uint64_t kSeeds = 600;
  std::uint64_t caught = 0;
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    CAPTURE(seed);
    Setting setting = every_setting()[seed % 4];
    setting.seed = seed;
    setting.server.max_message_bytes = setting.client.max_message_bytes = kMiB;
    Scene scene(setting);
    Stream& honest = scene.upstream(scene.link);
    const Scene::Connection bad = scene.connect(scene.start_client());
    Random& random = scene.world.random();
    bad.client.host().tamper = [&](ByteVector& frame) {
      if (random.one_in(8)) damage(random, frame);
    };
    {
      std::array<Chatter, 2> chatters{Chatter(scene.server, bad.accepted), Chatter(bad.client, bad.dialled)};
      for (int round = 0; round < 6 && bad.accepted.state() != State::failed; ++round) {
        chatters[0].talk(chatters[1]);
        chatters[1].talk(chatters[0]);
        honest.offer(100, 20);
        scene.world.run_for(2ms);
      }
    }
    bad.accepted.close(1s);
    bad.dialled.close(1s);
    scene.deliver_all();
    CHECK(scene.link.accepted.stats().recoveries == 0);
    if (const auto error = bad.accepted.error(); error && error->errc() == Errc::malformed) ++caught;
    scene.link.dialled.close();
    scene.check_all_returned();
  }
  CHECK(caught > kSeeds / 2);
}

}  // namespace
}  // namespace verbline::sim
