// Named keys, and who is admitted.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

Key key(const std::string& name) { return {name, "classified " + name}; }

Setup with_keys(const std::vector<Key>& keys, const std::string& secret = {}) {
  return {[=](Config& config) {
    config.keys = keys;
    config.secret = secret;
  }};
}

struct Keyed : Pair {
  Keyed() : Pair(with_keys({key("old"), key("new")}, "classified plainly"), with_keys({key("old")})) {}
  ~Keyed() {
    CHECK(logged("classified") == 0);
    CHECK(server.metrics().find("classified") == std::string::npos);
  }

  // The name that the server has for what a new endpoint proves.
  std::string proved_by(Runtime& runtime) {
    return runtime.connect(address).caller<Number, std::string>("who").call(0, patience());
  }

  Registration who =
      server.serve<Number, std::string>("who", [](auto& request) { return request.sender().peer_key(); });
};

TEST_CASE_FIXTURE(Keyed, "any of a listener's keys is accepted, and the endpoint names the one proved") {
  CHECK(proved_by(client) == "old");
  Runtime renamed = runtime("renamed", with_keys({{"theirs", key("new").secret}, key("old")}));
  CHECK(proved_by(renamed) == "new");
  Runtime plain = runtime("plain", with_keys({}, "classified plainly"));
  CHECK(proved_by(plain).empty());
  for (const Setup& setup : {with_keys({key("guessed")}), Setup{}}) {
    Runtime stranger = runtime("stranger", setup);
    const Failure failure = failure_of(stranger.connect(address));
    CHECK(failure == Errc::refused);
    CHECK(!failure.mentions("classified"));
  }
}

TEST_CASE_FIXTURE(Keyed, "removing a key ends its endpoints, and no others") {
  const Endpoint far = accepted();
  client.set_keys({key("new"), key("old")});
  const Endpoint renewed = client.connect(address);
  check_alive(renewed);
  CHECK(renewed.peer_key() == "new");
  endpoint.replace_link();
  check_alive();
  CHECK(endpoint.peer_key() == "old");

  SUBCASE("at the listener") {
    server.set_keys({key("new")});
    CHECK(failure_of(far) == Errc::refused);
  }
  SUBCASE("at the dialler") { client.set_keys({key("new")}); }
  CHECK(failure_of(endpoint) == Errc::refused);
  // A dialler's last word may be lost with its link, and its peer then waits for it to come back.
  CHECK(
      eventually([&] { return Failure(far.error()) == Errc::refused || far.state() == State::recovering; }));
  renewed.replace_link();
  check_alive(renewed);
}

TEST_CASE("an empty list of keys admits nobody, also where there were none before") {
  Pair pair;
  pair.server.set_keys({});
  CHECK(pair.failure_of(pair.client.connect(pair.address)) == Errc::refused);
}

TEST_CASE("a listener whose last key is taken away admits nobody") {
  Pair pair(with_keys({key("only")}), with_keys({key("only")}));
  pair.check_alive();
  pair.server.set_keys({});
  Runtime open = pair.runtime("open");
  CHECK(pair.failure_of(open.connect(pair.address)) == Errc::refused);
  CHECK(pair.failure_of(pair.client.connect(pair.address)) == Errc::refused);
}

TEST_CASE_FIXTURE(Keyed, "bad keys are refused without being shown, and change nothing") {
  for (const std::vector<Key>& keys : std::vector<std::vector<Key>>{
           {{"", "classified"}}, {{"classified", ""}}, {key("twice"), key("twice")}, std::vector<Key>(65)}) {
    const Failure failure = thrown([&] { server.set_keys(keys); });
    CHECK(failure == Errc::bad_config);
    CHECK(!failure.mentions("classified"));
  }
  CHECK(proved_by(client) == "old");
}

TEST_CASE_FIXTURE(Keyed, "admit is asked once for each sender of any kind") {
  std::atomic<int> asked{0};
  const MailboxOptions options{.admit = [&](const Endpoint& peer) {
    ++asked;
    return peer.peer_key() == "new";
  }};
  auto mailbox = server.mailbox<Number>("mail", options);
  const auto service = server.serve<Number, Number>(
      "call", [](auto& request) { return *request; }, options);
  const auto acceptor = server.accept<Number, Number>(
      "talk", [](auto talk) { talk.finish(); }, options);

  CHECK(failure_of(endpoint.outbox<std::string>("mail")) == Errc::refused);
  const Failure call = thrown([&] { endpoint.caller<Number, Number>("call").call(1, patience()); });
  CHECK(call == Errc::refused);
  CHECK(!call.may_have_run());
  CHECK(Failure(endpoint.stream<Number, Number>("talk").receive(patience())) == Errc::refused);

  client.set_keys({key("new"), key("old")});
  const Endpoint trusted = client.connect(address);
  auto outbox = trusted.outbox<Number>("mail");
  const auto caller = trusted.caller<Number, Number>("call");
  for (Number number = 0; number < 3; ++number) {
    outbox.send(number);
    CHECK(*mailbox.receive(patience()) == number);
    CHECK(caller.call(number, patience()) == number);
  }
  CHECK(Failure(trusted.stream<Number, Number>("talk").receive(patience())) == Errc::closed);
  CHECK(asked == 6);
}

}  // namespace
}  // namespace verbline::test
