// A session in which one peer's frames are changed on their way, beside an honest one.
#pragma once
#include "tests/sim/scenarios/scene.hpp"

namespace verbline::sim {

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
    opened_.cancel();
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

// Checks that the other peer is not disturbed, and that everything comes back. True if the bad one was
// caught.
inline bool chat_with_bad_peer(Scene& scene, std::function<void(ByteVector& frame)> tamper) {
  Stream& honest = scene.upstream(scene.link);
  const Scene::Connection bad = scene.connect(scene.start_client());
  bad.client.host().tamper = std::move(tamper);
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
  require(scene.link.accepted.stats().recoveries == 0, "an honest peer's link was broken");
  const std::optional<Error> error = bad.accepted.error();
  scene.link.dialled.close();
  scene.check_all_returned();
  return error && error->errc() == Errc::malformed;
}

inline Setting setting_for_bad_peer(std::uint64_t seed) {
  Setting setting = every_setting()[seed % 4];
  setting.seed = seed;
  setting.server.max_message_bytes = setting.client.max_message_bytes = kMiB;
  return setting;
}

}  // namespace verbline::sim
