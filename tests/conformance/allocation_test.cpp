// Fails the allocations of an exchange in turn. A call may throw or an endpoint fail, but nothing may crash,
// hang, leak or arrive wrong.
#include <filesystem>

#include "tests/conformance/world.hpp"
#include "tests/unit/failing_allocations.hpp"

namespace verbline::test {
namespace {

using Sizes = std::array<std::size_t, 4>;
constexpr Sizes kSizes{20, 20 * KiB, 100 * KiB, 30};

// Nothing here allocates, so it can be kept while allocations fail.
struct Seen {
  std::atomic<Number> texts{0};
  std::atomic<Number> wrong{0};
  std::atomic<Number> calls_made{0};
  std::atomic<Number> calls_ended{0};
  std::atomic<Number> runs{0};
  Number confirmed = 0;
  bool finished = false;

  void note(Message<std::string>& text) {
    const Number number = texts++;
    const bool right = text ? has_pattern(*text, kSizes.at(number % kSizes.size()))
                            : text.error().errc() == Errc::out_of_memory;
    if (!right) ++wrong;
  }
};

// No wait has a timeout: each must end by itself.
void exchange(Fixture& fixture, const std::string& address, unsigned slowness, Seen& seen) {
  Config config{
      .connect_timeout = 300ms, .link_timeout = 100ms, .heartbeat = 50ms, .recovery_timeout = 100ms};
  for (Duration* limit : {&config.connect_timeout, &config.link_timeout, &config.recovery_timeout})
    *limit *= slowness;
  config.log = [](LogLevel /*level*/, std::string_view /*line*/) {};
  const auto plain = [](std::unique_ptr<detail::Transport> transport) { return transport; };
  Runtime server = fixture.make_runtime(config, plain);
  Runtime client = fixture.make_runtime(config, plain);
  const auto watcher = server.on_state_change([](const Endpoint& /*endpoint*/, State /*state*/) {});
  const auto handler = server.on<std::string>("texts", [&](Message<std::string>& text) { seen.note(text); });
  const auto service = server.serve<std::string, std::string>("echo", [&](auto& request) {
    ++seen.runs;
    request->empty() ? request.fail("that is a reason too long for a short string") : request.reply(*request);
  });
  const Listener listener = server.listen(address);
  const Endpoint peer = client.connect(address);
  auto texts = peer.outbox<std::string>("texts");
  auto buffers = peer.outbox<Buffer>("buffers");
  buffers.send(patterned_buffer(client, 64 * KiB).slice(0, 40 * KiB, [] {}));
  auto mailbox = server.mailbox<Buffer>("buffers");
  (void)peer.outbox<Number>("texts").try_send(0);  // the wrong type, which may be known by now
  for (int round = 0; round < 2; ++round) {
    for (const std::size_t size : kSizes) texts.send(pattern(size));
    if (round == 0) peer.replace_link();
    texts.flush();
    seen.confirmed = texts.confirmed();
    peer.replace_link();
  }
  const auto caller = peer.caller<std::string, std::string>("echo");
  for (const std::size_t size : {0 * KiB, 50 * KiB}) {
    const auto done = [&](Message<std::string>& /*reply*/) { ++seen.calls_ended; };
    if (caller.try_call(pattern(size), forever, done) == SendResult::sent) ++seen.calls_made;
  }
  if (!has_pattern(caller.call(pattern(100), forever), 100)) ++seen.wrong;
  const auto acceptor = server.accept<Number, Number>("talk", [](Stream<Number, Number> talk) {
    talk.send(talk.metadata().size());
    talk.finish();
  });
  const Metadata metadata{{"trace", pattern(40)}};
  if (const auto said = peer.stream<Number, Number>("talk", metadata).receive(); said && *said != 1)
    ++seen.wrong;
  std::stop_source stop;
  const auto ended = [&](Message<std::string>& /*reply*/) { ++seen.calls_ended; };
  if (caller.try_call("x", {forever, metadata, stop.get_token()}, ended) == SendResult::sent)
    ++seen.calls_made;
  stop.request_stop();
  buffers.flush();
  if (const auto buffer = mailbox.receive(); buffer && !has_pattern(chars(*buffer), 40 * KiB)) ++seen.wrong;
  (void)client.metrics();
  peer.close();
  seen.finished = true;
}

std::ptrdiff_t entries_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

enum class Run : std::uint8_t { spoilt, survived, untouched };

Run try_failing(Fixture& fixture, long first, Failing how) {
  CAPTURE(first);
  const std::string address = fixture.fresh_address();
  const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
  const long blocks = live_allocations();
  const unsigned slowness = fixture.properties().slowness;
  Seen seen;
  try {
    const FailingAllocations failing(first, how);
    exchange(fixture, address, slowness, seen);
  } catch (const Error&) {
  } catch (const std::bad_alloc&) {
  }
  const bool reached = FailingAllocations::struck();
  const long leaked = live_allocations() - blocks;
  REQUIRE(seen.wrong == 0);
  REQUIRE(seen.texts >= seen.confirmed);
  REQUIRE(seen.texts <= 2 * kSizes.size());
  REQUIRE(seen.runs <= seen.calls_made + 1);
  REQUIRE(seen.calls_ended == seen.calls_made);
  REQUIRE(leaked == 0);
  REQUIRE(entries_in("/proc/self/fd") == descriptors);
  if (!seen.finished) return Run::spoilt;
  return reached ? Run::survived : Run::untouched;
}

TEST_CASE("whichever allocation fails, every call ends and nothing is damaged or leaked") {
  const auto fixture = make_fixture();
  Failing how = Failing::once;
  long stride = fixture->properties().thinning;
  SUBCASE("one alone") {}
  SUBCASE("every one from there on") {
    how = Failing::from_then_on;
    stride *= 5;
  }
  Seen unhindered;
  exchange(*fixture, fixture->fresh_address(), 100, unhindered);  // which also makes the statics
  REQUIRE(unhindered.texts == 2 * kSizes.size());
  long first = 1;
  Number spoilt = 0;
  for (Run run{}; (run = try_failing(*fixture, first, how)) != Run::untouched; first += stride)
    spoilt += run == Run::spoilt ? 1 : 0;
  MESSAGE((first / stride), " runs, of which ", spoilt, " ended early");
  CHECK(spoilt > 10);
}

}  // namespace
}  // namespace verbline::test
