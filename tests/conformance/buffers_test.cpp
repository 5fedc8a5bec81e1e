// Buffers, and the large messages that they make.
#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t kLarge = 200 * KiB;

struct Put {
  std::string key;
  Buffer value;
  std::vector<Buffer> extras;
  static constexpr auto message_fields = std::tuple{&Put::key, &Put::value, &Put::extras};
};

double transfers(const Runtime& receiver, const std::string& via) {
  return metric(receiver, "verbline_large_transfers_total{via=\"" + via + "\"}");
}

Setup small_pool() {
  return {[](Config& config) { config.max_pool_bytes = 4 * MiB; }};
}

std::vector<Buffer> hold_every_buffer(Runtime& runtime) {
  std::vector<Buffer> held;
  const Failure failure = thrown([&] {
    while (held.size() < 1000) held.push_back(runtime.allocate(64 * KiB));
  });
  CHECK(failure == Errc::out_of_memory);
  CHECK(failure.mentions("max_pool_bytes"));
  CHECK(!held.empty());
  return held;
}

TEST_CASE("Buffers of every size arrive intact, and stay valid after their runtimes") {
  const std::array sizes{std::size_t{0}, std::size_t{1}, 32 * KiB, 32 * KiB + 1, 1 * MiB + 3, std::size_t{5}};
  std::vector<Buffer> kept;
  {
    Pair pair;
    auto mailbox = pair.server.mailbox<Buffer>("buffers");
    auto outbox = pair.endpoint.outbox<Buffer>("buffers");
    for (const std::size_t size : sizes) {
      outbox.send(patterned_buffer(pair.client, size, size));
      kept.push_back(*mailbox.receive(pair.patience()));
    }
    // The smaller of the two may have been pushed.
    CHECK(transfers(pair.server, "read") + transfers(pair.server, "chunks") == 2);
    CHECK((transfers(pair.server, "read") != 0) == pair.properties().reads);
  }
  for (std::size_t at = 0; at < sizes.size(); ++at) CHECK(has_pattern(chars(kept[at]), sizes[at], sizes[at]));
}

TEST_CASE("large messages keep coming when their small fields add up to more than may be in transit") {
  constexpr Number kMessages = 600;
  Pair pair;
  Collected<std::size_t> sizes;
  const auto handler = pair.server.on<Put>("puts", [&](Message<Put>& put) { sizes.add(put->key.size()); });
  auto outbox = pair.endpoint.outbox<Put>("puts");
  const Put put{pattern(4000), patterned_buffer(pair.client, 33 * KiB), {}};
  while (outbox.sent() < kMessages) outbox.send(put);
  outbox.flush(pair.patience());
  CHECK((sizes.items() == std::vector<std::size_t>(kMessages, put.key.size())));
}

TEST_CASE("a struct may hold small and large Buffers") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Put>("puts");
  const Buffer large = patterned_buffer(pair.client, kLarge, 1);
  pair.endpoint.outbox<Put>("puts").send(
      {pattern(40 * KiB), large, {patterned_buffer(pair.client, 10, 2), {}, large.slice(7, 50 * KiB)}});
  const Put put = *mailbox.receive(pair.patience());
  CHECK(has_pattern(put.key, 40 * KiB));
  CHECK(has_pattern(chars(put.value), kLarge, 1));
  REQUIRE(put.extras.size() == 3);
  CHECK(has_pattern(chars(put.extras[0]), 10, 2));
  CHECK(put.extras[1].size() == 0);
  CHECK((chars(put.extras[2]) == chars(large).substr(7, 50 * KiB)));
}

TEST_CASE("a slice shares its bytes, keeps within them, and is released once") {
  World world;
  Runtime runtime = world.runtime("alone");
  const Buffer whole = runtime.allocate(100);
  CHECK(reinterpret_cast<std::uintptr_t>(whole.data()) % 64 == 0);
  CHECK(whole.slice(100, 0).size() == 0);
  CHECK_FAILS(Errc::bad_config, whole.slice(90, 11));
  CHECK_FAILS(Errc::bad_config, whole.slice(2, SIZE_MAX));
  std::atomic<int> releases = 0;
  Buffer part = whole.slice(10, 20, [&] { ++releases; });
  Buffer inner = part.slice(5, 5);
  CHECK(inner.data() == whole.data() + 15);
  part = {};
  CHECK(releases == 0);
  inner = {};
  CHECK(world.eventually([&] { return releases == 1; }));
}

TEST_CASE("registered memory is released once, and not while a send may still read it") {
  std::atomic<int> releases = 0;
  std::string memory = pattern(kLarge);
  Pair pair;
  auto outbox = pair.endpoint.outbox<Buffer>("later");
  outbox.send(pair.client.register_memory(std::as_writable_bytes(std::span(memory)), [&] {
    memory.assign(kLarge, 'x');
    ++releases;
  }));
  pair.accepted();
  pair.sleep(pair.moment());
  CHECK(releases == 0);

  SUBCASE("after it is delivered") {
    auto mailbox = pair.server.mailbox<Buffer>("later");
    CHECK(has_pattern(chars(*mailbox.receive(pair.patience())), kLarge));
  }
  SUBCASE("after the outbox fails") {
    const auto mailbox = pair.server.mailbox<Number>("later");
    CHECK(pair.failure_of(outbox) == Errc::type_mismatch);
  }
  SUBCASE("after the runtime stops") { pair.client.shutdown(0s); }
  CHECK(pair.eventually([&] { return releases == 1; }));
}

TEST_CASE("a Buffer may be rewritten as soon as its send is confirmed") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Buffer>("buffers");
  auto outbox = pair.endpoint.outbox<Buffer>("buffers");
  const Buffer buffer = pair.client.allocate(kLarge);
  for (Number round = 0; round < 4; ++round) {
    std::memcpy(buffer.data(), pattern(kLarge, round).data(), kLarge);
    outbox.send(buffer);
    outbox.flush(pair.patience());
    pair.endpoint.replace_link();  // a replay must not read it again
  }
  for (Number round = 0; round < 4; ++round) {
    CHECK(has_pattern(chars(*mailbox.receive(pair.patience())), kLarge, round));
  }
}

TEST_CASE("one Buffer goes to several peers, and a received one can be sent on") {
  Pair pair;
  Runtime third = pair.runtime("third");
  const auto listener = third.listen(pair.fresh_address());
  auto at_third = third.mailbox<Buffer>("buffers");
  auto at_server = pair.server.mailbox<Buffer>("buffers");
  const Buffer buffer = patterned_buffer(pair.client, kLarge);
  pair.endpoint.outbox<Buffer>("buffers").send(buffer);
  pair.client.connect(listener.address()).outbox<Buffer>("buffers").send(buffer);
  pair.server.connect(listener.address()).outbox<Buffer>("buffers").send(*at_server.receive(pair.patience()));
  for (int copy = 0; copy < 2; ++copy) CHECK(has_pattern(chars(*at_third.receive(pair.patience())), kLarge));
}

TEST_CASE("a mailbox's allocate says where large Buffers land, and an empty answer means the pool") {
  std::vector<std::byte> memory(2 * kLarge);
  Collected<std::size_t> asked;
  Pair pair;
  const auto allocate = [&](std::size_t bytes) {
    asked.add(bytes);
    return asked.size() == 1 ? pair.server.register_memory(memory, [] {}) : Buffer();
  };
  auto mailbox = pair.server.mailbox<Buffer>("buffers", {.allocate = allocate});
  auto outbox = pair.endpoint.outbox<Buffer>("buffers");
  for (Number round = 0; round < 2; ++round) {
    outbox.send(patterned_buffer(pair.client, kLarge, round));
    const Buffer landed = *mailbox.receive(pair.patience());
    CHECK(has_pattern(chars(landed), kLarge, round));
    CHECK((landed.data() == memory.data()) == (round == 0));
  }
  CHECK((asked.items() == std::vector{kLarge, kLarge}));
}

TEST_CASE("with remote_read off on either side, large messages travel in frames") {
  const Setup no_reads{[](Config& config) { config.remote_read = false; }};
  for (const bool on_server : {true, false}) {
    Pair pair(on_server ? no_reads : Setup{}, on_server ? Setup{} : no_reads);
    auto mailbox = pair.server.mailbox<Buffer>("buffers");
    pair.endpoint.outbox<Buffer>("buffers").send(patterned_buffer(pair.client, kLarge));
    CHECK(has_pattern(chars(*mailbox.receive(pair.patience())), kLarge));
    CHECK(transfers(pair.server, "chunks") == 1);
    CHECK(transfers(pair.server, "read") == 0);
  }
}

TEST_CASE("while the application holds every Buffer, messages of any size and recovery go on") {
  Pair pair(small_pool(), small_pool());
  auto at_client = hold_every_buffer(pair.client);
  const auto at_server = hold_every_buffer(pair.server);
  pair.check_alive();
  pair.endpoint.replace_link();

  auto mailbox = pair.server.mailbox<Buffer>("buffers");
  pair.endpoint.outbox<Buffer>("buffers").send(at_client.front());
  const Buffer landed = *mailbox.receive(pair.patience());
  CHECK((chars(landed) == chars(at_client.front())));
  CHECK(metric(pair.server, "verbline_heap_buffer_bytes") >= 64 * KiB);

  at_client.clear();
  CHECK(pair.eventually([&] { return !thrown([&] { pair.client.allocate(64 * KiB); }).error; }));
}

TEST_CASE("a message may be larger than both pools") {
  Pair pair(small_pool(), small_pool());
  auto mailbox = pair.server.mailbox<std::string>("texts", {.max_bytes = 1 * MiB});
  pair.endpoint.outbox<std::string>("texts").send(pattern(5 * MiB));
  CHECK(has_pattern(*mailbox.receive(pair.patience()), 5 * MiB));
}

TEST_CASE("a large message that waits for room holds up its own channel only") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Buffer>("buffers", {.max_bytes = kLarge});
  auto outbox = pair.endpoint.outbox<Buffer>("buffers");
  const std::array sizes{kLarge, kLarge, kLarge, std::size_t{3}};
  for (const std::size_t size : sizes) outbox.send(patterned_buffer(pair.client, size, outbox.sent()));
  REQUIRE(pair.eventually([&] { return outbox.confirmed() >= 1; }));
  pair.check_alive();
  CHECK(outbox.confirmed() < 3);
  for (Number at = 0; at < sizes.size(); ++at) {
    CHECK(has_pattern(chars(*mailbox.receive(pair.patience())), sizes[at], at));
  }
}

TEST_CASE("a large transfer advances however often its link breaks") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Buffer>("buffers");
  auto outbox = pair.endpoint.outbox<Buffer>("buffers");
  const std::size_t size = pair.thinned(16 * MiB);
  const std::array ends{pair.endpoint, pair.accepted()};
  outbox.send(patterned_buffer(pair.client, size));
  for (Number breaks = 0; outbox.confirmed() == 0; ++breaks) {
    REQUIRE(breaks < 10'000);
    const Number before = pair.endpoint.stats().recoveries;
    ends[breaks % 2].replace_link();
    REQUIRE(pair.eventually([&] { return pair.endpoint.stats().recoveries > before; }));
  }
  CHECK(has_pattern(chars(*mailbox.receive(pair.patience())), size));
  CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
}

}  // namespace
}  // namespace verbline::test
