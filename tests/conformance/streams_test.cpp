// Streams, which carry messages both ways.
#include "tests/conformance/ordeals.hpp"
#include "tests/conformance/talks.hpp"

namespace verbline::test {
namespace {

TEST_CASE_FIXTURE(Talks, "a stream carries messages of any size both ways, and each direction ends alone") {
  const Metadata metadata{{"trace", pattern(5000)}, {"", ""}, {"trace", "again"}};
  Talk near = open(metadata);
  constexpr std::array kSizes{0 * KiB, 1 * KiB, 20 * KiB, 300 * KiB, 2 * KiB};
  for (const std::size_t size : kSizes) near.send(pattern(size));
  near.finish();
  Talk far = take();
  CHECK((far.metadata() == metadata));
  CHECK(far.peer() == accepted());
  for (const std::size_t size : kSizes) CHECK(has_pattern(next(far), size));
  CHECK(end_of(far) == Errc::closed);
  CHECK_FAILS(Errc::closed, near.send("late"));

  CHECK(Failure(near.try_receive()) == Errc::timed_out);
  for (const std::size_t size : kSizes) far.send(pattern(size, 1));
  far.finish();
  far = {};
  for (const std::size_t size : kSizes) CHECK(has_pattern(next(near), size, 1));
  CHECK(end_of(near) == Errc::closed);
  check_alive();  // by which time the channel has ended
  CHECK(Failure(near.why_closed()).mentions("it was finished"));
}

TEST_CASE_FIXTURE(Talks, "a stream's failure comes after what was sent, and ends both directions") {
  Talk near = open();
  Talk far = take();
  far.send("last words");
  const std::string reason = "out of tokens";
  far.fail(reason);
  SUBCASE("while it is kept") {}
  SUBCASE("when it is destroyed at once") { far = {}; }
  CHECK(next(near) == "last words");
  CHECK(end_of(near) == Errc::remote_error);
  CHECK(end_of(near).mentions(reason));
  CHECK(refusal_of(near).mentions(reason));
  CHECK(near.try_send("anyone?") == SendResult::closed);
}

TEST_CASE_FIXTURE(Talks, "an unread stream stops its own sender and no other") {
  Talk stuck = open();
  Talk unread = take();
  const std::size_t sent = saturate(stuck);
  CHECK(sent * 1000 > 64 * KiB);
  CHECK(sent * 1000 < 2 * 68 * KiB);
  Talk other = open();
  other.send("past");
  Talk read = take();
  CHECK(next(read) == "past");

  std::atomic<bool> writable{false};
  stuck.on_writable([&] { writable = true; });
  CHECK(stuck.try_send({}) == SendResult::full);
  for (std::size_t number = 0; number < sent; ++number) REQUIRE(has_pattern(next(unread), 1000, number));
  CHECK(eventually([&] { return writable.load(); }));
}

TEST_CASE_FIXTURE(Talks, "on_readable runs once for a burst, again after it was emptied, and for the end") {
  Talk near = open();
  Talk far = take();
  std::atomic<int> calls{0};
  far.on_readable([&] { ++calls; });
  near.send("one");
  REQUIRE(eventually([&] { return calls == 1; }));
  near.send("two");
  near.flush(patience());
  CHECK(next(far) == "one");
  sleep(moment());
  CHECK(calls == 1);
  CHECK(next(far) == "two");
  near.finish();
  CHECK(eventually([&] { return calls == 2; }));
  CHECK(Failure(far.try_receive()) == Errc::closed);
}

TEST_CASE_FIXTURE(Talks, "on_readable tells of the end to a reader that takes one message at a time") {
  Talk near = open();
  Talk far = take();
  near.send("only");
  near.finish();
  check_alive();
  std::atomic<bool> ended{false};
  far.on_readable([&] { ended = Failure(far.try_receive()) == Errc::closed; });
  CHECK(eventually([&] { return ended.load(); }));
  far = {};
}

TEST_CASE("a stream that our max_streams allows is not refused by the same limit at the peer") {
  const Setup two{[](Config& config) { config.max_streams = 2; }};
  Pair pair(two, two);
  const auto acceptor = pair.server.accept<Number, Number>("talk", [](auto talk) { talk.finish(); });
  for (Number round = pair.thinned(300); round != 0; --round) {
    Stream<Number, Number> talk;
    REQUIRE(pair.eventually(
        [&] { return !thrown([&] { talk = pair.endpoint.stream<Number, Number>("talk"); }).error; }));
    REQUIRE(Failure(talk.receive(pair.patience())) == Errc::closed);
  }
}

TEST_CASE_FIXTURE(Talks, "a stream waits for a handler that is late or paused") {
  bool late = false;
  SUBCASE("late") { late = true; }
  SUBCASE("paused") {}
  late ? void(acceptor = {}) : acceptor.pause();
  Talk near = open();
  near.send("early");
  near.finish();
  check_alive();
  sleep(moment());
  CHECK(arrived.size() == 0);
  late ? void(acceptor = listen_for_talks()) : acceptor.resume();
  Talk far = take();
  CHECK(next(far) == "early");
  CHECK(end_of(far) == Errc::closed);
}

TEST_CASE_FIXTURE(Talks, "a stream to the wrong type or the wrong kind of name says so") {
  const auto service = server.serve<std::string, std::string>("service", [](auto& /*request*/) {});
  auto mistyped = endpoint.stream<std::string, Number>("talk");
  CHECK(Failure(mistyped.receive(patience())) == Errc::type_mismatch);
  Talk astray = endpoint.stream<std::string, std::string>("service");
  (void)astray.try_send("lost");
  CHECK(end_of(astray).mentions("accept()"));
  CHECK(refusal_of(astray) == Errc::type_mismatch);
  CHECK_FAILS(Errc::type_mismatch, endpoint.caller<std::string, std::string>("talk").call("", patience()));
  CHECK_FAILS(Errc::too_large, open({{"big", pattern(8 * KiB)}}));
  CHECK(arrived.size() == 0);
  check_alive();
}

TEST_CASE("max_streams holds on each side, and a stream that is over frees its place") {
  const Setup two{[](Config& config) { config.max_streams = 2; }};
  bool ours = false;
  SUBCASE("ours") { ours = true; }
  SUBCASE("the peer's") {}
  Talks talks(ours ? Setup{} : two, ours ? two : Setup{});
  const auto try_another = [&] {
    return thrown([&] {
      Talk near = talks.open();
      near.send("x");
      near.flush(talks.patience());
    });
  };
  const Talk first = talks.open();
  Talk second = talks.open();
  CHECK(try_another() == Errc::out_of_memory);
  CHECK(try_another().mentions("max_streams"));
  second.fail("making room");
  CHECK(talks.eventually([&] { return !try_another().error; }));
}

TEST_CASE_FIXTURE(Talks, "an endpoint's close delivers what its streams had sent, and is no finish") {
  Talk near = open();
  Talk far = take();
  near.send("before");
  endpoint.close();
  CHECK(next(far) == "before");
  CHECK(end_of(far) == Errc::peer_closed);
  CHECK(end_of(near) == Errc::cancelled);
  CHECK(reaches(endpoint, State::closed));
  Talk after = open();
  CHECK(after.try_send("late") == SendResult::closed);
  CHECK(end_of(after).mentions("closed"));
}

TEST_CASE_FIXTURE(Talks, "an opener chooses its own window") {
  auto near = endpoint.stream<std::string, std::string>("talk", {.window_bytes = 2 * MiB});
  Talk far = take();
  CHECK(saturate(far) * 1000 > 2 * MiB - 64 * KiB);
  CHECK_FAILS(Errc::bad_config, endpoint.stream<Number, Number>("talk", {.window_bytes = 0}));
  CHECK(endpoint.stream<Number, Number>("other", {{"a", "b"}, {"c", "d"}}).metadata().size() == 2);
  CHECK(endpoint.stream<Number, Number>("other", {.metadata = {{"a", "b"}}}).metadata().size() == 1);
  CHECK(endpoint.stream<Number, Number>("other", {{"a", "b"}}).metadata().size() == 1);
  CHECK(endpoint.stream<Number, Number>("other", {}).metadata().empty());
}

TEST_CASE_FIXTURE(Talks, "a stream may be flushed after every message while its handler is late") {
  acceptor = {};
  auto near = endpoint.stream<bool, bool>("flags");
  Number sent = 0;
  for (; sent < thinned(5000) && near.try_send(true) == SendResult::sent; ++sent)
    REQUIRE(thrown([&] { near.flush(20us); }) == Errc::timed_out);
  Stream<bool, bool> far;
  const auto late =
      server.accept<bool, bool>("flags", [&](auto flags) { far = std::move(flags); }, {.window_bytes = MiB});
  near.flush(patience());
  check_alive();
}

TEST_CASE("many streams, a tenth of them unread, run through broken links") {
  Pair pair;
  converse_through_breaks(pair, 40, 4);
}

}  // namespace
}  // namespace verbline::test
