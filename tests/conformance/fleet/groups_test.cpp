// One Caller over many servers.
#include <set>

#include "tests/conformance/fleet/servers.hpp"

namespace verbline::test {
namespace {

std::vector<Number> ask_in_turn(World& world, const Asker& asker, std::size_t count) {
  std::vector<Number> answers;
  while (answers.size() < count) answers.push_back(asker.call(0, world.patience()));
  return answers;
}

std::vector<std::string> names_in(const Group& group) {
  std::vector<std::string> names;
  for (const Endpoint& member : group.members()) names.push_back(member.peer_name());
  return names;
}

TEST_CASE_FIXTURE(Servers, "round_robin gives each member a call in turn, however busy it is") {
  const Asker who = asker(Balance::round_robin);
  Answers answers;
  answers.start(who, kKeep);
  CHECK((ask_in_turn(*this, who, 6) == std::vector<Number>{1, 2, 0, 1, 2, 0}));
}

TEST_CASE_FIXTURE(Servers, "least_busy spreads the calls in flight, and avoids the members that hold them") {
  const Asker who = asker(Balance::least_busy);
  Answers answers;
  for (int call = 0; call < 6; ++call) answers.start(who, kKeep);
  REQUIRE(eventually([&] { return kept() == 6; }));
  for (const auto& member : members) CHECK(member->kept.size() == 2);
  at(1).answer_kept();
  REQUIRE(eventually([&] { return answers.ended() == 2; }));
  CHECK((ask_in_turn(*this, who, 5) == std::vector<Number>(5, 1)));
}

TEST_CASE_FIXTURE(Servers, "first calls the first healthy member, and goes back to one that returns") {
  const Asker who = asker(Balance::first);
  CHECK((ask_in_turn(*this, who, 3) == std::vector<Number>(3, 0)));
  REQUIRE(at(0).runtime.drain(patience()));
  CHECK((ask_in_turn(*this, who, 3) == std::vector<Number>(3, 1)));
  start_successor(0);
  CHECK(eventually([&] { return who.call(0, patience()) == 0; }));
}

TEST_CASE("affinity keeps a key with one member, and moves only the keys of a member that comes or goes") {
  constexpr std::size_t kKeys = 200;
  Servers servers(4);
  const Group group = servers.group();
  const auto owners = [&](const Group& of) {
    const Asker who = of.caller<Number, Number>("who");
    std::vector<Number> all;
    while (all.size() < kKeys)
      all.push_back(who.call(0, {.timeout = servers.patience(), .affinity = std::to_string(all.size())}));
    return all;
  };
  const std::vector<Number> before = owners(group);
  CHECK(std::set(before.begin(), before.end()).size() == 4);
  CHECK((owners(servers.group()) == before));

  std::vector<std::string> fewer = servers.addresses();
  fewer.erase(fewer.begin() + 1);
  group.set(fewer);
  const std::vector<Number> after = owners(group);
  for (std::size_t key = 0; key < kKeys; ++key) CHECK((after[key] == before[key]) == (before[key] != 1));

  group.set(servers.addresses());
  group.wait_ready(4, servers.patience());
  CHECK((owners(group) == before));
}

TEST_CASE_FIXTURE(Servers, "a call that may have run on a lost member fails, unless it is idempotent") {
  const Asker who = asker(Balance::first);
  Answers plain;
  Answers idempotent;
  plain.start(who, kKeep);
  idempotent.start(who, kKeep, {.idempotent = true});
  REQUIRE(eventually([&] { return at(0).kept.size() == 2; }));
  at(0).runtime.shutdown(0s);
  REQUIRE(eventually([&] { return plain.ended() == 1 && at(1).kept.size() == 1; }));
  CHECK(plain.failures().at(0).may_have_run());
  at(1).answer_kept();
  REQUIRE(eventually([&] { return idempotent.ended() == 1; }));
  CHECK((idempotent.replies() == std::vector<Number>{1}));
  CHECK(at(1).runs == 1);
}

TEST_CASE("an idempotent call runs at most three times") {
  Servers servers(4);
  Answers answers;
  answers.start(servers.asker(Balance::first), kKeep, {.idempotent = true});
  for (std::size_t member = 0; member < 3; ++member) {
    REQUIRE(servers.eventually([&] { return servers.at(member).kept.size() == 1; }));
    servers.at(member).runtime.shutdown(0s);
  }
  REQUIRE(servers.eventually([&] { return answers.ended() == 1; }));
  CHECK(answers.failures().at(0).may_have_run());
  CHECK(servers.at(3).runs == 0);
}

TEST_CASE_FIXTURE(Servers, "calls run again only within a budget, which successes refill") {
  constexpr std::size_t kBudget = 1024;
  const Asker who = asker(Balance::first);
  const auto lose_calls = [&](std::size_t member, std::size_t count) {
    Answers answers;
    std::size_t started = 0;
    REQUIRE(eventually([&] {
      while (started < count && answers.try_start(who, kKeep, {.idempotent = true}) == SendResult::sent)
        ++started;
      return at(member).kept.size() == count;
    }));
    at(member).runtime.shutdown(0s);
    REQUIRE(eventually([&] { return answers.ended() + at(member + 1).kept.size() == count; }));
    const std::size_t run_again = at(member + 1).kept.size();
    at(member + 1).answer_kept();
    REQUIRE(eventually([&] { return answers.ended() == count; }));
    return run_again;
  };
  CHECK(lose_calls(0, kBudget + 50) == kBudget);
  CHECK(lose_calls(1, 200) == kBudget / 10);
}

TEST_CASE_FIXTURE(Servers, "a call that its handler fails is not tried elsewhere, even if it is idempotent") {
  CHECK_FAILS(Errc::remote_error,
              asker(Balance::first).call(kFail, {.timeout = patience(), .idempotent = true}));
  CHECK(at(0).runs + at(1).runs + at(2).runs == 1);
}

TEST_CASE_FIXTURE(Servers, "a call moves on from a member that lacks its service, with all that it carries") {
  const std::size_t size = 200 * KiB;
  const Metadata metadata{{"trace", "7"}};
  const auto service = at(2).runtime.serve<std::string, bool>(
      "store", [&](auto& request) { return has_pattern(*request, size) && request.metadata() == metadata; });
  const auto store = group(Balance::first).caller<std::string, bool>("store");
  const CallOptions options{.timeout = patience(), .metadata = metadata};
  SUBCASE("blocking") { CHECK(store.call(pattern(size), options)); }
  SUBCASE("without waiting") {
    const auto verdicts = std::make_shared<Collected<bool>>();
    const auto done = [verdicts](Message<bool>& reply) { verdicts->add(reply && *reply); };
    REQUIRE(store.try_call(pattern(size), options, done) == SendResult::sent);
    CHECK(eventually([&] { return verdicts->items() == std::vector{true}; }));
  }
}

TEST_CASE_FIXTURE(Servers, "a member is called again once its service is back") {
  const Asker who = asker(Balance::first);
  CHECK(who.call(0, patience()) == 0);
  at(0).service = {};
  CHECK(who.call(0, patience()) == 1);
  at(0).service = at(0).serve();
  CHECK(eventually([&] { return who.call(0, patience()) == 0; }));
}

TEST_CASE_FIXTURE(Servers,
                  "a call of the wrong type fails with that cause once every member has refused it") {
  const Failure failure = thrown([&] { group().caller<std::string, Number>("who").call("?", patience()); });
  CHECK(failure == Errc::type_mismatch);
  CHECK(!failure.may_have_run());
}

TEST_CASE_FIXTURE(Servers, "a member that leaves the list finishes its calls, gets no more, and is closed") {
  const Group all = group(Balance::first);
  const Asker who = all.caller<Number, Number>("who");
  const Endpoint leaving = all.members().front();
  Answers answers;
  answers.start(who, kKeep);
  REQUIRE(eventually([&] { return kept() == 1; }));
  all.set({at(2).address, at(1).address});
  CHECK((names_in(all) == std::vector<std::string>{"server2", "server1"}));
  CHECK(who.call(0, patience()) == 2);
  at(0).answer_kept();
  CHECK(reaches(leaving, State::closed));
  CHECK(eventually([&] { return answers.replies() == std::vector<Number>{0}; }));
}

TEST_CASE_FIXTURE(Servers, "a bad list or option is refused, and changes nothing") {
  const Group all = group();
  CHECK_FAILS(Errc::bad_address, all.set({at(0).address, "udp://a:1"}));
  CHECK(all.members().size() == 3);
  CHECK_FAILS(Errc::bad_address, client.group({""}));
  CHECK_FAILS(Errc::bad_config, client.group(std::vector(4097, at(0).address)));
  CHECK_FAILS(Errc::bad_config, client.group(addresses(), {.resolve_every = 0s}));
  CHECK_FAILS(Errc::bad_config, client.group(addresses(), {.connect = {.timeouts = {.link = 0s}}}));
  CHECK_FAILS(Errc::bad_config, all.on_change({}));
}

TEST_CASE_FIXTURE(Servers, "a server counts once, however many entries lead to it") {
  const Listener second = at(0).runtime.listen(fresh_address());
  const Group twice = client.group({at(0).address, second.address(), at(0).address, at(1).address});
  twice.wait_ready(2, patience());
  REQUIRE(eventually([&] { return at(0).runtime.endpoints().size() == 2; }));
  CHECK_FAILS(Errc::timed_out, twice.wait_ready(3, moment()));
  CHECK((names_in(twice) == std::vector<std::string>{"server0", "server1"}));
}

TEST_CASE_FIXTURE(Servers, "on_change follows the members as they leave and return") {
  const Group all = group();
  std::atomic<std::size_t> seen{0};
  const Registration watching = all.on_change([&] { seen = all.members().size(); });
  at(1).runtime.shutdown();
  CHECK(eventually([&] { return seen == 2; }));
  start_successor(1);
  CHECK(eventually([&] { return seen == 3; }));
}

TEST_CASE_FIXTURE(Servers, "wait_ready says which server is missing, and calls wait for a first member") {
  const std::string absent = fresh_address();
  const Group late = client.group({absent});
  const Failure failure = thrown([&] { late.wait_ready(1, moment()); });
  CHECK(failure == Errc::timed_out);
  CHECK(failure.mentions(absent.substr(absent.find("//") + 2)));
  Answers answers;
  answers.start(late.caller<Number, Number>("who"), 0);
  const Member member(*this, 7, absent);
  CHECK(eventually([&] { return answers.replies() == std::vector<Number>{7}; }));
}

TEST_CASE("without a member, calls and streams fail after connect_timeout, and have not run") {
  Servers servers(0, {[](Config& config) { config.connect_timeout = 30ms; }});
  const Group empty = servers.client.group({servers.fresh_address()});
  const Asker who = empty.caller<Number, Number>("who");
  Answers answers;
  answers.start(who, 0);
  const Failure failure = thrown([&] { who.call(0, forever); });
  CHECK(failure == Errc::unreachable);
  CHECK(!failure.may_have_run());
  CHECK_FAILS(Errc::unreachable, empty.stream<Number, Number>("talk"));
  REQUIRE(servers.eventually([&] { return answers.ended() == 1; }));
  CHECK(Failure(answers.failures().at(0)) == Errc::unreachable);
}

TEST_CASE_FIXTURE(Servers,
                  "a group's call ends at its deadline or its cancel, at a member or while it waits") {
  bool has_member = false;
  SUBCASE("at a member") { has_member = true; }
  SUBCASE("while it waits") {}
  const Asker who = has_member ? asker() : client.group({}).caller<Number, Number>("who");
  std::stop_source stop;
  Answers cancelled;
  cancelled.start(who, kKeep, {.stop = stop.get_token(), .idempotent = true});
  REQUIRE(eventually([&] { return kept() == (has_member ? 1 : 0); }));
  stop.request_stop();
  Answers late;
  late.start(who, kKeep, {.timeout = moment()});
  CHECK_FAILS(Errc::timed_out, who.call(kKeep, moment()));
  CHECK_FAILS(Errc::cancelled, who.call(kKeep, {.stop = stop.get_token()}));
  REQUIRE(eventually([&] { return cancelled.ended() + late.ended() == 2; }));
  CHECK(Failure(cancelled.failures().at(0)) == Errc::cancelled);
  CHECK(cancelled.failures().at(0).may_have_run() == has_member);
  CHECK(Failure(late.failures().at(0)) == Errc::timed_out);
}

TEST_CASE_FIXTURE(Servers,
                  "a group's Caller is full while too many calls wait, and says when there is room") {
  const Group late = client.group({});
  const Asker who = late.caller<Number, Number>("who");
  std::atomic<bool> writable{false};
  who.on_writable([&] { writable = true; });
  Answers answers;
  std::size_t started = 0;
  while (started <= 65'536 && answers.try_start(who, 0) == SendResult::sent) ++started;
  CHECK(started == 4096);
  late.set(addresses());
  CHECK(eventually([&] { return writable && answers.ended() == started; }));
  CHECK(answers.failures().empty());
}

TEST_CASE_FIXTURE(Servers, "a group's streams go to its members in turn, and each stays with its own") {
  std::vector<Registration> acceptors;
  for (const auto& member : members) {
    acceptors.push_back(
        member->runtime.accept<Number, Number>("talk", [number = member->number](auto stream) {
          stream.send(number);
          stream.finish();
        }));
  }
  const Group all = group();
  std::set<Number> answered;
  for (std::size_t opened = 0; opened < members.size(); ++opened) {
    auto stream = all.stream<Number, Number>("talk");
    const Number number = *stream.receive(patience());
    CHECK(stream.peer().peer_name() == "server" + std::to_string(number));
    answered.insert(number);
  }
  CHECK(answered.size() == members.size());
}

TEST_CASE_FIXTURE(Servers, "a group's endpoints close once its handles are gone and its calls have ended") {
  Answers answers;
  answers.start(asker(Balance::first), kKeep);
  REQUIRE(eventually([&] { return kept() == 1; }));
  sleep(moment());
  at(0).answer_kept();
  CHECK(eventually([&] { return answers.replies().size() == 1 && client.endpoints().empty(); }));
}

TEST_CASE_FIXTURE(Servers, "a shutdown ends a group's calls, and its handles are then closed") {
  const Group all = group();
  const Asker who = all.caller<Number, Number>("who");
  Answers answers;
  answers.start(who, kKeep);
  answers.start(client.group({}).caller<Number, Number>("who"), 0);
  REQUIRE(eventually([&] { return kept() == 1; }));
  client.shutdown(0s);
  CHECK(answers.failures().size() == 2);
  CHECK(all.members().empty());
  CHECK(Failure(who.error()) == Errc::closed);
  CHECK(answers.try_start(who, 0) == SendResult::closed);
  CHECK_FAILS(Errc::closed, who.call(0, forever));
  CHECK_FAILS(Errc::closed, all.wait_ready());
  CHECK_FAILS(Errc::closed, all.set({}));
  CHECK_FAILS(Errc::closed, all.stream<Number, Number>("talk"));
  CHECK_FAILS(Errc::closed, client.group(addresses()));
}

TEST_CASE("an empty Group is closed") {
  const Group empty;
  CHECK(empty.members().empty());
  CHECK_FAILS(Errc::closed, empty.wait_ready());
  CHECK_FAILS(Errc::closed, empty.caller<Number, Number>("who").call(0, forever));
}

}  // namespace
}  // namespace verbline::test
