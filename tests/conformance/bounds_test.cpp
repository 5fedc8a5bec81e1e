// Memory and channels that an application could hold on to by answering late or at awkward moments.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

TEST_CASE("replies that their caller does not read hold back its requests, whichever thread wrote them") {
  constexpr std::size_t kHeld = 20;
  Pair pair({}, {[](Config& config) { config.threads = 0; }});
  Collected<Request<Number, std::string>> requests;
  const auto service = pair.server.serve<Number, std::string>(
      "pages", [&](auto& request) { requests.add(std::move(request)); });
  const auto caller = pair.endpoint.caller<Number, std::string>("pages");
  std::size_t replies = 0;
  const auto call = [&] {
    REQUIRE(caller.try_call(0, forever, [&](Message<std::string>& reply) { replies += reply ? 1U : 0U; }) ==
            SendResult::sent);
  };
  for (std::size_t count = 0; count < kHeld; ++count) call();
  REQUIRE(pair.eventually([&] { return requests.size() == kHeld; }, &pair.client));
  // A round trip brings the link credit back, which the last call needs to leave without another poll.
  auto probe = pair.endpoint.outbox<std::string>("verbline.probe");
  probe.send("");
  probe.flush();

  for (auto& request : requests.take()) request.reply(std::string(32 * KiB, 'p'));
  call();  // the first after a poll, so it leaves at once
  REQUIRE(pair.eventually([&] { return metric(pair.server, "verbline_mailbox_messages") == 1; }));
  CHECK(requests.size() == 0);
  CHECK(pair.eventually([&] { return replies == kHeld && requests.size() == 1; }, &pair.client));
  requests.take().at(0).reply("");
  CHECK(pair.eventually([&] { return replies == kHeld + 1; }, &pair.client));
}

TEST_CASE("large requests count against their service's max_bytes until they are answered") {
  Pair pair;
  Collected<Request<std::string, Number>> requests;
  const auto service = pair.server.serve<std::string, Number>(
      "store", [&](auto& request) { requests.add(std::move(request)); }, {.max_bytes = 64 * KiB});
  const auto caller = pair.endpoint.caller<std::string, Number>("store");
  for (int count = 0; count < 3; ++count) {
    REQUIRE(caller.try_call(pattern(64 * KiB), forever, [](Message<Number>&) {}) == SendResult::sent);
  }
  for (int count = 0; count < 3; ++count) {
    REQUIRE(pair.eventually([&] { return requests.size() != 0; }));
    pair.sleep(pair.moment());
    auto held = requests.take();
    REQUIRE(held.size() == 1);
    held[0].reply(0);
  }
}

TEST_CASE("a send through an outbox that is opened as the peer closes is delivered or refused, never lost") {
  Pair pair;
  std::atomic<Number> sent = 0;
  std::atomic<Number> received = 0;
  const auto answers = pair.client.on<Number>("answers", [&](Message<Number>&) { ++received; });
  const auto questions = pair.server.on<Number>("questions", [&](Message<Number>& question) {
    if (question.sender().outbox<Number>("answers").try_send(*question) == SendResult::sent) ++sent;
  });
  for (Number round = 0; round < pair.thinned(40); ++round) {
    const Endpoint endpoint = pair.client.connect(pair.address);
    auto outbox = endpoint.outbox<Number>("questions");
    outbox.send(round);
    if (round % 2 == 0) endpoint.wait_connected(pair.patience());
    endpoint.close(pair.patience());
    REQUIRE(pair.reaches(endpoint, State::closed));
  }
  CHECK(sent > 0);
  CHECK(received == sent);
}

TEST_CASE("a dropped caller frees its channel once its requests are answered, from whichever threads") {
  Pair pair({}, {[](Config& config) { config.max_channels = 2; }});
  Collected<Request<Number, Number>> requests;
  const auto service =
      pair.server.serve<Number, Number>("slow", [&](auto& request) { requests.add(std::move(request)); });
  Collected<Request<Number, Number>> for_the_loop;
  const auto trigger =
      pair.server.on<Number>("answer", [&](Message<Number>&) { for_the_loop.take().at(0).reply(0); });
  auto answer = pair.endpoint.outbox<Number>("answer");
  {
    const auto caller = pair.endpoint.caller<Number, Number>("slow");
    pair.endpoint.wait_connected(pair.patience());
    std::atomic<Number> ended = 0;
    for (int count = 0; count < 2; ++count) {
      REQUIRE(caller.try_call(0, pair.a_while(), [&](Message<Number>&) { ++ended; }) == SendResult::sent);
    }
    REQUIRE(pair.eventually([&] { return ended == 2; }));
  }
  auto held = requests.take();
  pair.sleep(pair.moment());  // for the channel's end to arrive
  if (!held.empty()) {        // on a stalled machine the calls may have expired unsent
    for_the_loop.add(std::move(held.front()));
    answer.send(0);
    answer.flush(pair.patience());
    held.back().reply(0);
  }
  CHECK(pair.eventually([&] { return !thrown([&] { pair.endpoint.outbox<Number>("answer"); }).error; }));
}

TEST_CASE("a callback that holds its own handle is destroyed when the endpoint ends") {
  Pair pair;
  const auto token = std::make_shared<int>();
  {
    const auto caller = pair.endpoint.caller<Number, Number>("absent");
    caller.on_writable([caller, token] {});
  }
  pair.endpoint.close(pair.patience());
  CHECK(pair.eventually([&] { return token.use_count() == 1; }));
}

}  // namespace
}  // namespace verbline::test
