// Broken links, lost peers, and peers that must be kept out.
#include <algorithm>

#include "runtime/wire/handshake_messages.hpp"
#include "tests/conformance/ordeals.hpp"
#include "tests/conformance/tampering.hpp"

namespace verbline::test {
namespace {

Setup with_secret(const std::string& secret, std::shared_ptr<Tampering> tampering = {}) {
  return {[=](Config& config) { config.secret = secret; }, std::move(tampering)};
}

void scramble(detail::ByteVector& bytes) { std::fill(bytes.begin(), bytes.end(), std::byte{'?'}); }

template <class Handshake>
void speak_version_1(detail::ByteVector& bytes) {
  Handshake message = Handshake::parse(bytes).value();
  message.version = 1;
  bytes = message.encode("");
}

// Has a stranger try to deliver a message, and checks that the pair notices nothing.
Failure intrude(Pair& pair, const Setup& setup) {
  const Endpoint accepted = pair.accepted();
  const auto untouched = [&] { return std::pair(accepted.state(), accepted.stats().recoveries); };
  const auto before = untouched();
  auto mailbox = pair.server.mailbox<Number>("guarded");
  Runtime stranger = pair.runtime("stranger", setup);
  const Endpoint endpoint = stranger.connect(pair.address);
  (void)endpoint.outbox<Number>("guarded").try_send(1);
  Failure failure = pair.failure_of(endpoint);
  if (before.first == State::connected) pair.check_alive();
  CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
  CHECK(pair.server_states.endpoints().size() == 1);
  CHECK((untouched() == before));
  return failure;
}

TEST_CASE("a replaced link shows as one recovery on both ends") {
  Pair pair;
  const Endpoint accepted = pair.accepted();
  pair.check_alive();
  SUBCASE("broken by the dialler") { pair.endpoint.replace_link(); }
  SUBCASE("broken by the acceptor") { accepted.replace_link(); }
  const std::string expected = "connected recovering connected";
  CHECK(pair.eventually([&] { return pair.client_states.history(pair.endpoint) == expected; }));
  CHECK(pair.eventually([&] { return pair.server_states.history(accepted) == expected; }));
  pair.check_alive();
  CHECK(pair.endpoint.stats().recoveries == 1);
  CHECK(accepted.stats().recoveries == 1);
  CHECK(metric(pair.client, "verbline_recoveries_total") == 1);
  CHECK(pair.server_states.endpoints().size() == 1);
}

TEST_CASE("messages arrive once, in order and intact through broken links") {
  Pair pair;
  stream_through_breaks(pair, pair.thinned(200'000), pair.thinned(100));
}

TEST_CASE("calls run exactly once through broken links") {
  Pair pair;
  call_through_breaks(pair, pair.thinned(20'000), pair.thinned(50));
}

TEST_CASE("frames that were lost are replayed") {
  const auto tampering = std::make_shared<Tampering>();
  Pair pair({.tampering = tampering});
  Feed stream(pair.endpoint, pair.server, "stream");
  stream.send(1);
  stream.check_all_arrive(pair);
  tampering->lose_frames = true;
  stream.send(40);
  // Lost frames return no link credit, so the last messages may have to wait for the next link.
  REQUIRE(pair.eventually([&] { return pair.endpoint.stats().messages_sent > 1; }));
  REQUIRE(pair.eventually([&] { return tampering->frames_lost > 0; }));
  pair.sleep(pair.moment());
  CHECK(stream.arrived() == 1);
  tampering->lose_frames = false;
  pair.endpoint.replace_link();
  stream.check_all_arrive(pair);
  CHECK(pair.endpoint.stats().frames_replayed > 0);
  CHECK(pair.endpoint.stats().messages_sent == 41);
}

TEST_CASE("heartbeats keep an idle link, and replace one that has gone silent") {
  const auto tampering = std::make_shared<Tampering>();
  const Duration timeout = World().a_while();
  const Tweak watchful = [&](Config& config) {
    config.link_timeout = timeout;
    config.heartbeat = timeout / 20;
  };
  Pair pair({watchful, tampering}, {watchful});
  pair.check_alive();
  pair.sleep(timeout + timeout / 4);
  CHECK(pair.endpoint.stats().recoveries == 0);
  tampering->lose_frames = true;
  REQUIRE(pair.eventually([&] { return tampering->frames_lost > 0; }));
  tampering->lose_frames = false;
  CHECK(pair.eventually([&] { return pair.endpoint.stats().recoveries > 0; }));
  pair.check_alive();
}

TEST_CASE("an outage that outlasts recovery_timeout ends in peer_lost, and every blocked call returns") {
  const auto tampering = std::make_shared<Tampering>();
  const Duration timeout = World().a_while();
  const Tweak impatient = [&](Config& config) {
    config.link_timeout = timeout;
    config.heartbeat = config.recovery_timeout = timeout / 10;
  };
  Pair pair({impatient, tampering}, {impatient});
  auto mailbox = pair.server.mailbox<Number>("numbers");
  auto outbox = pair.endpoint.outbox<Number>("numbers");
  outbox.send(0);
  outbox.flush(pair.patience());
  const Endpoint accepted = pair.accepted();

  SUBCASE("when no link comes up") { tampering->drop_requests = true; }
  SUBCASE("when every link is dead from its first frame") { tampering->lose_frames = true; }
  pair.endpoint.replace_link();
  const Failure failure = thrown([&] {
    while (true) outbox.send(outbox.sent());
  });
  CHECK(failure == Errc::peer_lost);
  CHECK_FAILS(Errc::peer_lost, outbox.flush());
  CHECK_FAILS(Errc::peer_lost, pair.endpoint.wait_connected());
  CHECK(pair.failure_of(accepted) == Errc::peer_lost);
  CHECK(outbox.confirmed() >= 1);
  for (Number number = 0; number < outbox.confirmed(); ++number) REQUIRE(*mailbox.try_receive() == number);
}

TEST_CASE("a peer on this host that restarts is known to be lost, and its successor gets nothing stale") {
  const auto tampering = std::make_shared<Tampering>();
  Pair pair({.tampering = tampering});
  pair.check_alive();
  tampering->drop_requests = true;
  pair.accepted().replace_link();
  REQUIRE(pair.reaches(pair.endpoint, State::recovering));
  auto stale = pair.endpoint.outbox<Number>("numbers");
  stale.send(1);
  pair.server.shutdown(0s);

  Runtime reborn = pair.runtime("server");
  auto mailbox = reborn.mailbox<Number>("numbers");
  const auto listener = reborn.listen(pair.address);
  CHECK(pair.failure_of(pair.endpoint) == Errc::peer_lost);
  CHECK(pair.failure_of(stale) == Errc::peer_lost);
  const Endpoint fresh = pair.client.connect(pair.address);
  fresh.outbox<Number>("numbers").send(2);
  CHECK(*mailbox.receive(pair.patience()) == 2);
  CHECK(fresh.peer_instance() != pair.endpoint.peer_instance());
}

TEST_CASE("a malformed frame fails that endpoint alone") {
  Pair pair;
  const auto tampering = std::make_shared<Tampering>();
  Runtime victim = pair.runtime("victim", {.tampering = tampering});
  const Endpoint doomed = victim.connect(pair.address);
  const Endpoint spared = victim.connect(pair.address);
  pair.check_alive(doomed);
  spared.wait_connected(pair.patience());
  pair.sleep(pair.moment());  // lets the last acknowledgements pass
  tampering->cut_frames = true;
  (void)doomed.outbox<Number>("anything").try_send(1);
  const auto mailbox = pair.server.mailbox<Number>("anything");
  CHECK(pair.failure_of(doomed) == Errc::malformed);
  tampering->cut_frames = false;
  pair.check_alive(spared);
}

TEST_CASE("a peer that speaks another protocol is version_mismatch, and the listener goes on") {
  Pair pair;
  const auto tampering = std::make_shared<Tampering>();
  SUBCASE("in its answer") { tampering->edit_answer = scramble; }
  SUBCASE("in its hello") { tampering->edit_hello = scramble; }
  CHECK(intrude(pair, {.tampering = tampering}) == Errc::version_mismatch);
}

TEST_CASE("a dialler of another wire version is refused at once, and both sides name both versions") {
  Pair pair;
  const auto tampering = std::make_shared<Tampering>();
  tampering->edit_hello = speak_version_1<detail::Hello>;
  const Failure failure = intrude(pair, {.tampering = tampering});
  const std::string words = "the dialler speaks wire version 1, and the listener version 2";
  CHECK(failure == Errc::version_mismatch);
  CHECK(failure.mentions(words));
  CHECK(tampering->hellos.size() == 1);
  CHECK(pair.eventually(
      [&] { return pair.logged("refused " + pair.properties().scheme) == 1 && pair.logged(words) >= 2; }));
}

TEST_CASE("a listener of another wire version is refused, by name") {
  Pair pair;
  const auto tampering = std::make_shared<Tampering>();
  tampering->edit_answer = speak_version_1<detail::Answer>;
  const Failure failure = intrude(pair, {.tampering = tampering});
  CHECK(failure == Errc::version_mismatch);
  CHECK(failure.mentions("we speak wire version 2"));
  CHECK(failure.mentions("the listener speaks version 1"));
}

TEST_CASE("peers with the same secret connect and recover; a wrong or missing one is refused") {
  Pair pair(with_secret("sesame"), with_secret("sesame"));
  stream_through_breaks(pair, 200, 2);
  for (const char* secret : {"sesame!", ""}) {
    const Failure failure = intrude(pair, with_secret(secret));
    CHECK(failure == Errc::refused);
    CHECK(failure.mentions("secret"));
    CHECK(!failure.mentions("sesame"));
  }
  CHECK(pair.logged("sesame") == 0);
}

TEST_CASE("a dialler with a secret sends nothing to a listener without one") {
  Pair pair;
  CHECK(intrude(pair, with_secret("sesame")) == Errc::refused);
}

TEST_CASE("a replayed hello is refused, delivers nothing and leaves the live endpoint untouched") {
  const auto recorder = std::make_shared<Tampering>();
  Pair pair(with_secret("sesame"), with_secret("sesame", recorder));
  stream_through_breaks(pair, 20, 1);
  const auto replay = [&](const detail::ByteVector& recorded) {
    const auto replayer = std::make_shared<Tampering>();
    replayer->edit_hello = [&](detail::ByteVector& hello) { hello = recorded; };
    const Tweak brief = [&](Config& config) { config.connect_timeout = 5 * pair.moment(); };
    CHECK(intrude(pair, {brief, replayer}).error.has_value());
  };
  const auto hellos = recorder->hellos.items();
  REQUIRE(hellos.size() >= 2);
  replay(hellos.front());
  replay(hellos.back());
  pair.endpoint.close();
  REQUIRE(pair.reaches(pair.accepted(), State::closed));
  replay(hellos.front());
  replay(hellos.back());
}

TEST_CASE("a hello that no greeting follows acks nothing, and does not lock the real dialler out") {
  std::atomic<bool> held_back{false};
  const auto real = std::make_shared<Tampering>();
  real->edit_hello = [&](detail::ByteVector& hello) {
    if (held_back) scramble(hello);
  };
  // With a key the hello could not be forged.
  Pair pair({.keeps_its_protection = true}, {.tampering = real, .keeps_its_protection = true});
  const Endpoint accepted = pair.accepted();
  Feed stream(accepted, pair.client, "stream");
  stream.send(1);
  stream.check_all_arrive(pair);
  real->lose_frames = held_back = true;
  stream.send(1);
  REQUIRE(pair.eventually([&] { return accepted.stats().messages_sent == 2; }));
  pair.endpoint.replace_link();
  REQUIRE(pair.eventually(
      [&] { return detail::Hello::parse(real->hellos.items().back())->purpose == detail::Purpose::resume; }));
  real->lose_frames = false;

  detail::Hello forged = detail::Hello::parse(real->hellos.items().back()).value();
  SUBCASE("with a sequence that the dialler lacks") { ++forged.last_received; }
  SUBCASE("with the highest epoch") { forged.epoch = UINT32_MAX; }
  const auto forger = std::make_shared<Tampering>();
  forger->edit_hello = [&](detail::ByteVector& hello) { hello = forged.encode(""); };
  Runtime stranger = pair.runtime("stranger", {.tampering = forger, .keeps_its_protection = true});
  CHECK(pair.failure_of(stranger.connect(pair.address)).mentions("answer does not fit"));

  held_back = false;
  stream.check_all_arrive(pair);
  CHECK(accepted.stats().recoveries == 1);
}

TEST_CASE("of two servers in a list, an endpoint resumes with its own") {
  Pair pair;
  Setup setup;
  SUBCASE("when they are alike") {}
  SUBCASE("when the other has a secret") { setup = with_secret("sesame"); }
  Runtime replica = pair.runtime("replica", setup);
  const auto listener = replica.listen(pair.fresh_address());
  const Endpoint endpoint = pair.client.connect(pair.address + "," + listener.address());
  for (Number breaks = 1; breaks <= 3; ++breaks) {
    pair.check_alive(endpoint);
    endpoint.replace_link();
    REQUIRE(pair.eventually([&] { return endpoint.stats().recoveries == breaks; }));
  }
  pair.check_alive(endpoint);
}

TEST_CASE("only addresses in the allow list may connect") {
  const auto allowing = [](std::vector<std::string> blocks) {
    return Setup{[=](Config& config) { config.allow = blocks; }};
  };
  Pair open(allowing({"203.0.113.0/24", "0.0.0.0/0", "::/0"}));
  open.check_alive();

  Runtime guarded = open.runtime("guarded", allowing({"203.0.113.0/24"}));
  const Endpoint outgoing = guarded.connect(open.address);
  const auto listener = guarded.listen(open.fresh_address());
  auto mailbox = guarded.mailbox<Number>("guarded");
  const Endpoint endpoint = open.client.connect(listener.address());
  (void)endpoint.outbox<Number>("guarded").try_send(1);
  const Failure failure = open.failure_of(endpoint);
  CHECK(failure == Errc::refused);
  CHECK(failure.mentions("allow"));
  open.check_alive(outgoing);
  CHECK(outgoing.stats().recoveries == 0);
  CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
}

}  // namespace
}  // namespace verbline::test
