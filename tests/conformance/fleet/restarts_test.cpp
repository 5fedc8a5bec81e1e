// Servers that drain, and services that go and come back.
#include "tests/conformance/fleet/servers.hpp"

namespace verbline::test {
namespace {

struct OneServer : Servers {
  OneServer()
      : Servers(1), endpoint(client.connect(server.address)), who(endpoint.caller<Number, Number>("who")) {
    REQUIRE(who.call(0, patience()) == 0);
  }

  // It has then heard of the drain.
  void await_refusal() {
    REQUIRE(eventually([&] { return thrown([&] { who.call(0, patience()); }).error.has_value(); }));
  }

  Member& server = at(0);
  Endpoint endpoint;
  Asker who;
};

TEST_CASE_FIXTURE(OneServer,
                  "a drain finishes the calls in flight, turns later ones away, and frees the address") {
  Answers answers;
  answers.start(who, kKeep);
  REQUIRE(eventually([&] { return kept() == 1; }));
  CHECK(!server.runtime.drain(moment()));
  await_refusal();
  const Number runs = server.runs;
  const Failure later = thrown([&] { endpoint.caller<Number, Number>("who").call(0, patience()); });
  CHECK(later == Errc::peer_closed);
  CHECK(!later.may_have_run());
  SUBCASE("on a sound link") {}
  SUBCASE("when the link breaks meanwhile") { endpoint.replace_link(); }

  server.answer_kept();
  CHECK(server.runtime.drain(patience()));
  CHECK(reaches(endpoint, State::closed));
  CHECK(eventually([&] { return answers.replies().size() == 1; }));
  CHECK(server.runs == runs);
  const Member successor(*this, 1, server.address);
  CHECK(client.connect(server.address).caller<Number, Number>("who").call(0, patience()) == 1);
}

TEST_CASE_FIXTURE(OneServer, "a drain waits for the streams that are open, and takes no new one") {
  Collected<Stream<Number, Number>> accepted;
  const auto acceptor =
      server.runtime.accept<Number, Number>("talk", [&](auto stream) { accepted.add(std::move(stream)); });
  auto ours = endpoint.stream<Number, Number>("talk");
  REQUIRE(eventually([&] { return accepted.size() == 1; }));
  auto theirs = std::move(accepted.take().front());
  CHECK(!server.runtime.drain(moment()));
  await_refusal();
  CHECK(Failure(endpoint.stream<Number, Number>("talk").receive(patience())) == Errc::peer_closed);
  for (const auto& [from, to] : {std::pair(&ours, &theirs), std::pair(&theirs, &ours)}) {
    from->send(7);
    from->finish();
    CHECK(*to->receive(patience()) == 7);
    CHECK(Failure(to->receive(patience())) == Errc::closed);
  }
  CHECK(server.runtime.drain(patience()));
}

TEST_CASE_FIXTURE(OneServer,
                  "a drain delivers the messages that were sent, and does not wait for subscribers") {
  auto mailbox = server.runtime.mailbox<Number>("numbers");
  auto topic = server.runtime.topic<Number>("news");
  auto subscription = endpoint.subscribe<Number>("news");
  subscription.wait_subscribed(patience());
  auto outbox = endpoint.outbox<Number>("numbers");
  for (Number number = 0; number < 1000; ++number) outbox.send(number);
  topic.publish(7);
  CHECK(server.runtime.drain(patience()));
  CHECK(mailbox.drain([](auto& /*message*/) {}) == 1000);
  CHECK(*subscription.receive(patience()) == 7);
  CHECK(Failure(subscription.receive(patience())) == Errc::peer_closed);
}

TEST_CASE_FIXTURE(OneServer, "a drain leaves dialled endpoints alone, and the runtime may listen again") {
  const Member other(*this, 1, fresh_address());
  const Asker onward = server.runtime.connect(other.address).caller<Number, Number>("who");
  CHECK(server.runtime.drain(patience()));
  CHECK(onward.call(0, patience()) == 1);
  CHECK(server.runtime.drain(0s));
  server.listener = server.runtime.listen(server.address);
  CHECK(client.connect(server.address).caller<Number, Number>("who").call(0, patience()) == 0);
}

TEST_CASE_FIXTURE(OneServer, "a callback cannot wait for a drain") {
  Collected<Failure> seen;
  server.runtime.post(0, [&] { seen.add(thrown([&] { server.runtime.drain(patience()); })); });
  REQUIRE(eventually([&] { return seen.size() == 1; }));
  CHECK(seen.items().front() == Errc::would_deadlock);
  CHECK(who.call(0, patience()) == 0);
}

TEST_CASE_FIXTURE(Servers, "through a rolling restart no call of a group fails, and none runs twice") {
  const Group all = group();
  const Asker who = all.caller<Number, Number>("who");
  Answers answers;
  Number started = 0;
  Number runs = 0;
  {
    const Registration load = client.every(200us, [&] {
      for (int call = 0; call < 8 && started - answers.ended() < 64; ++call)
        started += answers.try_start(who, 0) == SendResult::sent ? 1 : 0;
    });
    for (std::size_t restart = 0; restart < 2 * members.size(); ++restart) {
      Member& member = at(restart % members.size());
      REQUIRE(eventually([&] { return member.runs != 0; }));
      REQUIRE(member.runtime.drain(patience()));
      runs += member.runs;
      start_successor(restart % members.size());
    }
  }
  REQUIRE(eventually([&] { return answers.ended() == started; }));
  CHECK(answers.failures().empty());
  CHECK(runs + at(0).runs + at(1).runs + at(2).runs == started);
}

TEST_CASE_FIXTURE(OneServer, "keep_connected goes to the successor of a server that has drained") {
  Collected<Endpoint> endpoints;
  const std::string address = server.address;
  const Registration kept =
      client.keep_connected(address, [&](const Endpoint& each) { endpoints.add(each); });
  REQUIRE(eventually([&] { return endpoints.size() == 1; }));
  REQUIRE(server.runtime.drain(patience()));
  const Member successor(*this, 1, address);
  REQUIRE(eventually([&] { return endpoints.size() == 2; }));
  CHECK(endpoints.items().back().peer_name() == "server1");
}

TEST_CASE_FIXTURE(OneServer,
                  "a Caller and its copies work again each time that their service is registered again") {
  const Asker copy = who;
  for (int round = 0; round < 3; ++round) {
    server.service = {};
    for (int call = 0; call < 2; ++call) {
      const Failure failure = thrown([&] { who.call(0, patience()); });
      CHECK((failure == Errc::mailbox_closed || failure == Errc::no_such_mailbox));
      CHECK(!failure.may_have_run());
    }
    server.service = server.serve();
    CHECK(copy.call(0, patience()) == 0);
    CHECK(!who.error());
  }
  CHECK(server.runs == 4);

  std::stop_source stop;
  Answers answers;
  answers.start(who, kKeep, {.stop = stop.get_token()});
  REQUIRE(eventually([&] { return kept() == 1; }));
  stop.request_stop();
  REQUIRE(eventually([&] { return answers.ended() == 1; }));
  CHECK(Failure(answers.failures().at(0)) == Errc::cancelled);
}

TEST_CASE_FIXTURE(OneServer, "a Caller whose service is gone ends for good with its endpoint") {
  server.service = {};
  await_refusal();
  endpoint.close();
  REQUIRE(reaches(endpoint, State::closed));
  server.service = server.serve();
  CHECK(who.error().has_value());
  CHECK(Answers().try_start(who, 0) == SendResult::closed);
}

}  // namespace
}  // namespace verbline::test
