// Ends that come early: each reaches both sides, also when the peer has stopped reading.
#include "tests/conformance/talks.hpp"

namespace verbline::test {
namespace {

// Sends one large Buffer again and again, and counts the copies that are not yet given back.
struct Lender {
  template <class Sender>
  void fill(World& world, Sender& sender) {
    REQUIRE(world.eventually([&] {
      const Number before = sent;
      while (++lent, sender.try_send(memory.slice(0, memory.size(), [this] { --lent; })) == SendResult::sent)
        ++sent;
      world.sleep(world.moment());
      return sent == before && lent > 0;  // what was sent may have been confirmed meanwhile
    }));
  }

  Buffer memory;
  Number sent = 0;
  std::atomic<int> lent{0};
};

TEST_CASE("a stream that is dropped gives back its Buffers and its place, although the peer reads nothing") {
  const Setup one{[](Config& config) { config.max_streams = 1; }};
  Pair pair(one, one);
  Collected<Stream<Number, Buffer>> unread;
  auto acceptor =
      pair.server.accept<Number, Buffer>("frames", [&](auto stream) { unread.add(std::move(stream)); });
  SUBCASE("its handler has it") {}
  SUBCASE("its handler is paused") { acceptor.pause(); }
  SUBCASE("it has no handler") { acceptor = {}; }
  Lender lender{patterned_buffer(pair.client, 256 * KiB)};
  auto stream = pair.endpoint.stream<Buffer, Number>("frames");
  lender.fill(pair, stream);
  stream = {};
  CHECK(pair.eventually([&] { return lender.lent == 0; }));
  CHECK(pair.eventually(
      [&] { return !thrown([&] { stream = pair.endpoint.stream<Buffer, Number>("frames"); }).error; }));
  stream = {};
  pair.check_alive();
  CHECK(pair.logged("no mailbox") == 0);
}

TEST_CASE_FIXTURE(Talks, "a cancel ends both directions of a full stream, and is no finish") {
  Talk near = open();
  Talk far = take();
  const std::stop_token stop = far.stop_token();
  const std::size_t sent = saturate(near);
  saturate(far);
  CHECK_FALSE(stop.stop_requested());
  SUBCASE("unfinished") {}
  SUBCASE("after its finish") { near.finish(); }
  near.cancel();
  CHECK(Failure(near.try_receive()) == Errc::cancelled);
  CHECK(eventually([&] { return stop.stop_requested(); }));
  CHECK(refusal_of(far) == Errc::cancelled);
  CHECK_FAILS(Errc::cancelled, near.flush(patience()));
  std::size_t read = 0;
  Message<std::string> message;
  for (; (message = far.receive(patience())); ++read) REQUIRE(has_pattern(*message, 1000, read));
  CHECK(read < sent);
  CHECK(Failure(message) == Errc::cancelled);
}

TEST_CASE_FIXTURE(Talks, "a stream's token stops for every end of the peer but a finish") {
  Talk near = open();
  Talk far = take();
  const std::stop_token stop = far.stop_token();
  near.finish();
  CHECK(end_of(far) == Errc::closed);
  sleep(moment());
  CHECK_FALSE(stop.stop_requested());
  SUBCASE("it fails") { near.fail("enough"); }
  SUBCASE("it is destroyed") { near = {}; }
  SUBCASE("its endpoint closes") { endpoint.close(); }
  CHECK(eventually([&] { return stop.stop_requested(); }));
  CHECK(far.stop_token().stop_requested());
}

TEST_CASE("a message over the peer's limit ends a stream at both sides, whatever follows it") {
  Talks talks({[](Config& config) { config.max_message_bytes = 1000; }});
  Talk near = talks.open();
  Talk far = talks.take();
  const std::size_t sent = talks.saturate(near);
  for (std::size_t number = 0; number < sent / 2; ++number)
    REQUIRE(has_pattern(talks.next(far), 1000, number));
  near.send(pattern(2000));
  SUBCASE("a finish") { near.finish(); }
  SUBCASE("a failure") { near.fail("enough"); }
  for (std::size_t number = sent / 2; number < sent; ++number)
    REQUIRE(has_pattern(talks.next(far), 1000, number));
  CHECK(talks.end_of(far).mentions("max_message_bytes"));
  CHECK(thrown([&] { near.flush(talks.patience()); }).error.value().errc() != Errc::timed_out);
}

TEST_CASE_FIXTURE(Pair, "a cancelled outbox gives its Buffers back, and says how many messages arrived") {
  Mailbox<Buffer> mailbox;
  SUBCASE("to a mailbox that is not read") { mailbox = server.mailbox<Buffer>("frames", {.max_bytes = MiB}); }
  SUBCASE("to no mailbox") {}
  Lender lender{patterned_buffer(client, 256 * KiB)};
  auto outbox = endpoint.outbox<Buffer>("frames", {.max_bytes = 4 * MiB});
  lender.fill(*this, outbox);
  outbox.cancel();
  CHECK(outbox.try_send({}) == SendResult::closed);
  CHECK(failure_of(outbox) == Errc::cancelled);
  CHECK(eventually([&] { return lender.lent == 0; }));
  CHECK(outbox.confirmed() < lender.sent);
  check_alive();
  CHECK(mailbox.drain([](Message<Buffer>& frame) { CHECK(has_pattern(chars(*frame), 256 * KiB)); }) ==
        outbox.confirmed());
  CHECK_FALSE(client.shutdown().has_value());
}

TEST_CASE_FIXTURE(World, "an outbox and a stream can be cancelled before there is a link") {
  Runtime client = runtime("client");
  const Endpoint nobody = client.connect(fresh_address());
  auto outbox = nobody.outbox<Number>("numbers");
  auto stream = nobody.stream<Number, Number>("numbers");
  outbox.send(1);
  stream.send(1);
  outbox.cancel();
  stream.cancel();
  CHECK(failure_of(outbox) == Errc::cancelled);
  CHECK_FAILS(Errc::cancelled, stream.flush(patience()));
  CHECK_FALSE(client.shutdown().has_value());
}

TEST_CASE_FIXTURE(World, "a task that posts itself for ever does not hold a shutdown up") {
  Runtime host = runtime("host");
  std::atomic<Number> taken{1};
  std::atomic<Number> ran{0};
  Failure refusal{std::nullopt};
  const std::function<void()> task = [&] {
    if (++ran > 1) refusal = thrown([&] { host.post(0, task), ++taken; });
  };
  host.post(0, task);
  REQUIRE(eventually([&] { return ran == 1; }));
  host.post(0, task);
  ++taken;
  host.shutdown(patience());
  CHECK(refusal == Errc::closed);
  CHECK(ran == taken);
}

}  // namespace
}  // namespace verbline::test
