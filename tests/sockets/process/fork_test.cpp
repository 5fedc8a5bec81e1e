// A child of fork() that does not exec.
#include <fcntl.h>

#include <csignal>
#include <future>
#include <thread>

#include "base/bytes.hpp"
#include "tests/sockets/process/child.hpp"
#include "tests/support/process.hpp"

namespace verbline::test {

// Decoding one that begins with 'a' forks a child, which stops and then checks the bytes that it was lent.
struct Forking {
  std::string text;
  std::shared_ptr<Child> child{};
};

}  // namespace verbline::test

template <>
struct verbline::Codec<verbline::test::Forking> {
  static std::string_view name() { return "test.Forking"; }
  static std::size_t size(const test::Forking& value) { return value.text.size(); }
  static void encode(const test::Forking& value, std::span<std::byte> room) {
    std::ranges::copy(detail::bytes_of(value.text), room.begin());
  }
  static std::optional<test::Forking> decode(std::span<const std::byte> bytes) {
    const std::string_view text = detail::chars_of(bytes);
    if (!text.starts_with('a')) return test::Forking{};
    return test::Forking{{}, std::make_shared<test::Child>([text] {
                           (void)raise(SIGSTOP);
                           CHECK(text.find_first_not_of('a') == std::string_view::npos);
                         })};
  }
};

namespace verbline::test {
namespace {

// One of each kind of handle, all in use.
struct Handles : Pair {
  explicit Handles(std::unique_ptr<Fixture> fixture) : Pair({}, {}, std::move(fixture)) {
    outbox.send(1);
    outbox.flush(patience());
    group.wait_ready(1, patience());
    subscription.wait_subscribed(patience());
    const auto done = [this](Message<Number>& reply) { answer = reply ? *reply : 1; };
    REQUIRE(caller.try_call(1, patience(), done) == SendResult::sent);
    REQUIRE(eventually([&] { return asked.load(); }));
  }
  ~Handles() { client.shutdown(0s); }

  std::atomic<Number> answer{0};
  std::atomic<bool> asked{false};
  Request<Number, Number> request;
  Mailbox<Number> mailbox = server.mailbox<Number>("numbers");
  Registration service = server.serve<Number, Number>("later", [this](auto& call) {
    request = std::move(call);
    asked = true;
  });
  Outbox<Number> outbox = endpoint.outbox<Number>("numbers");
  Caller<Number, Number> caller = endpoint.caller<Number, Number>("later");
  Stream<Number, Number> stream = endpoint.stream<Number, Number>("talk");
  Registration dialling = client.keep_connected(address, [](const Endpoint& /*peer*/) {});
  Registration worker =
      server.serve<Number, Number>("echo", [](auto& call) { return *call; }, {.workers = 1});
  Group group = client.group({address});
  Registration changes = group.on_change([] {});
  Caller<Number, Number> balanced = group.caller<Number, Number>("echo");
  Topic<Number> topic = server.topic<Number>("news");
  Subscription<Number> subscription = endpoint.subscribe<Number>("news");
  Registration once = server.after(1h, [] {});
  Registration repeated = server.every(1ms, [] {});
  Registration status = server.serve_status();
};

bool names_fork(const Failure& failure) { return failure == Errc::unsupported && failure.mentions("fork"); }

Registration serve_echo(Runtime& runtime) {
  return runtime.serve<Number, Number>("echo", [](auto& call) { return *call; });
}

TEST_SUITE("process") {
  TEST_CASE("a child that is forked in a handler reads its message as it was at the fork") {
    Pair pair({}, {}, each_transport());
    Collected<std::shared_ptr<Child>> children;
    const auto handler = pair.server.on<std::string_view>("texts", [&](Message<std::string_view>& text) {
      if (text->front() != 'a') return;
      children.add(std::make_shared<Child>([&] {
        (void)raise(SIGSTOP);
        CHECK(text->find_first_not_of('a') == std::string_view::npos);
      }));
    });
    auto outbox = pair.endpoint.outbox<std::string_view>("texts");
    for (const std::size_t size : {200, 2'000, 20'000}) {
      outbox.send(std::string(size, 'a'));
      for (int later = 0; later < 2'000; ++later) outbox.send(std::string(size, 'b'));
      outbox.flush(pair.patience());
      const auto forked = children.take();
      REQUIRE(forked.size() == 1);
      forked.front()->wait();
      forked.front()->resume();
      CHECK(forked.front()->wait() == 0);
    }
  }

  TEST_CASE("a child that a Codec forks reads the reply as it was at the fork") {
    Pair pair({}, {}, each_transport());
    const auto service = pair.server.serve<Number, Forking>(
        "letters", [](auto& letter) { return Forking{std::string(200, static_cast<char>(*letter))}; });
    const auto caller = pair.endpoint.caller<Number, Forking>("letters");
    const std::shared_ptr<Child> child = caller.call('a', pair.patience()).child;
    for (int later = 0; later < 100; ++later) caller.call('b', pair.patience());
    child->wait();
    child->resume();
    CHECK(child->wait() == 0);
  }

  TEST_CASE(
      "a child sees its Buffers as they were at the fork, whatever the parent receives or allocates next") {
    constexpr std::size_t kSize = 64 * KiB;
    Pair pair({}, {}, each_transport());
    auto jobs = pair.server.mailbox<Buffer>("jobs");
    auto outbox = pair.endpoint.outbox<Buffer>("jobs");
    const auto receive_job = [&](Number seed) {
      outbox.send(patterned_buffer(pair.client, kSize, seed));
      return *jobs.receive(pair.patience());
    };
    Buffer received = receive_job(1);
    Buffer allocated = patterned_buffer(pair.server, kSize, 2);
    Child child([&] {
      (void)raise(SIGSTOP);
      CHECK(has_pattern(chars(received), kSize, 1));
      CHECK(has_pattern(chars(allocated), kSize, 2));
    });
    child.wait();
    received.data()[0] = ~received.data()[0];
    received = allocated = {};
    received = receive_job(3);
    allocated = patterned_buffer(pair.server, kSize, 4);
    child.resume();
    CHECK(child.wait() == 0);
  }

  TEST_CASE("a runtime with a secret, and the C API, work in the application's exit code") {
    const Setup secret{[](Config& config) { config.secret = "sesame"; }};
    Pair pair(secret, secret, each_transport());
    auto words = pair.server.mailbox<std::string>("words");
    Process program({VERBLINE_TEST_EXITER, pair.address, "sesame"});
    for (const char* expected : {"from main", "from a new link", "from a new runtime"})
      CHECK(*words.receive(pair.patience()) == expected);
    CHECK(program.wait() == 0);
  }

  TEST_CASE("every inherited handle names fork, and the parent's go on working") {
    Handles own(each_transport());
    in_child([&] {
      const std::vector<std::function<void()>> calls{
          [&] { (void)own.server.listen(own.fresh_address()); },
          [&] { own.client.connect(own.address); },
          [&] { own.server.mailbox<Number>("another"); },
          [&] { (void)serve_echo(own.server); },
          [&] { (void)own.server.on_state_change({}); },
          [&] { own.server.allocate(1); },
          [&] { own.server.register_memory({}, {}); },
          [&] { own.server.poll(); },
          [&] { own.server.fd(); },
          [&] { own.server.metrics(); },
          [&] { own.endpoint.wait_connected(); },
          [&] { own.endpoint.outbox<Number>("numbers"); },
          [&] { own.endpoint.caller<Number, Number>("later"); },
          [&] { own.outbox.send(2); },
          [&] { own.outbox.flush(); },
          [&] { own.outbox.on_writable({}); },
          [&] { own.outbox.on_confirmed({}); },
          [&] { own.caller.call(2, forever); },
          [&] { own.caller.on_writable({}); },
          [&] { own.mailbox.drain([](auto&) {}); },
          [&] { own.mailbox.on_readable({}); },
          [&] { own.server.set_keys({}); },
          [&] { own.server.post(0, [] {}); },
          [&] { (void)own.client.keep_connected(own.address, [](const Endpoint&) {}); },
          [&] { own.endpoint.stream<Number, Number>("talk"); },
          [&] { own.stream.send(2); },
          [&] { own.stream.finish(); },
          [&] { own.stream.fail("no"); },
          [&] { own.client.group({own.address}); },
          [&] { own.group.set({}); },
          [&] { own.group.wait_ready(); },
          [&] { (void)own.group.on_change([] {}); },
          [&] { own.group.caller<Number, Number>("echo"); },
          [&] { own.group.stream<Number, Number>("talk"); },
          [&] { own.balanced.call(2, forever); },
          [&] { own.balanced.on_writable({}); },
          [&] { own.server.topic<Number>("another"); },
          [&] { own.topic.publish(2); },
          [&] { own.topic.on_writable({}); },
          [&] { own.endpoint.subscribe<Number>("news"); },
          [&] { own.subscription.wait_subscribed(); },
          [&] { own.subscription.on_readable({}); },
          [&] { (void)own.server.after(1s, [] {}); },
          [&] { (void)own.server.every(1s, [] {}); },
          [&] { own.server.endpoints(); },
          [&] { own.server.status(); },
          [&] { (void)own.client.serve_status(); },
          [&] { own.server.drain(forever); },
          [&] { own.request.stop_token(); },
          [&] { own.request.reply(2); },
          [&] { own.request.fail("no"); }};
      for (std::size_t at = 0; at < calls.size(); ++at) CHECK_MESSAGE(names_fork(thrown(calls[at])), at);
      for (const auto& error : {own.endpoint.error(), own.outbox.error(), own.outbox.why_closed(),
                                own.caller.error(), own.balanced.error()})
        CHECK(names_fork(error));
      CHECK(names_fork(own.mailbox.receive()));
      CHECK(names_fork(own.stream.receive()));
      CHECK(names_fork(own.subscription.receive()));
      CHECK(own.group.members().empty());
      CHECK(own.topic.try_publish(2) == SendResult::closed);
      CHECK(own.balanced.try_call(2, forever, [](auto&) {}) == SendResult::closed);
      CHECK(own.endpoint.state() == State::failed);
      CHECK(own.outbox.try_send(2) == SendResult::closed);
      CHECK(own.caller.try_call(2, forever, [](auto&) {}) == SendResult::closed);

      own.endpoint.replace_link();
      own.endpoint.close();
      own.mailbox.close();
      own.service.pause();
      own.server.shutdown();
      std::destroy_at(&own);
    });
    CHECK(*own.mailbox.receive(own.patience()) == 1);
    own.request.reply(7);
    CHECK(own.eventually([&] { return own.answer == 7; }));
    CHECK(own.balanced.call(3, own.patience()) == 3);
    own.topic.publish(4);
    CHECK(*own.subscription.receive(own.patience()) == 4);
    own.check_alive();
    CHECK(own.endpoint.stats().recoveries == 0);
  }

  TEST_CASE("a child's exit() ends a Runtime that is a static") {
    static std::optional<Runtime> runtime;
    runtime.emplace();
    const auto listener = runtime->listen(fresh_loopback_address());
    in_child([] { std::exit(0); });
    runtime.reset();
  }

  TEST_CASE("a child has none of our descriptors, and leaves alone the files that take their numbers") {
    auto fixture = each_transport();
    const std::vector<int> before = open_descriptors();
    Handles own(std::move(fixture));
    const int highest = std::ranges::max(open_descriptors());
    in_child([&] {
      CHECK((open_descriptors() == before));
      while (open("/dev/null", O_RDONLY | O_CLOEXEC) < highest) {
      }
      const std::vector<int> files = open_descriptors();
      std::destroy_at(&own);
      CHECK((open_descriptors() == files));
    });
  }

  TEST_CASE("a child does not keep its parent's address") {
    World world(each_transport());
    const std::string address = world.fresh_address();
    Runtime first = world.runtime("first");
    const auto listener = first.listen(address);
    Child child([] { raise(SIGSTOP); });
    REQUIRE(child.wait() == 0);
    first.shutdown();
    CHECK_NOTHROW((void)world.runtime("second").listen(address));
  }

  TEST_CASE("a child can send an inherited Buffer through a new Runtime, and cannot change the parent's") {
    Pair pair({}, {}, each_transport());
    pair.accepted();
    auto mailbox = pair.server.mailbox<Buffer>("buffers");
    bool released = false;
    Buffer buffer = patterned_buffer(pair.client, MiB).slice(0, MiB, [&] { released = true; });
    in_child([&] {
      FullRuntime runtime;
      auto outbox = runtime->connect(pair.listener.address()).outbox<Buffer>("buffers");
      outbox.send(buffer);
      outbox.flush(pair.patience());
      runtime->shutdown();
      std::fill_n(buffer.data(), MiB, std::byte{0});
      buffer = {};
      CHECK(!released);
    });
    CHECK(has_pattern(chars(*mailbox.receive(pair.patience())), MiB));
    CHECK(has_pattern(chars(buffer), MiB));
  }

  TEST_CASE("a child that was forked in a handler can wait for a Runtime of its own") {
    Pair pair({}, {}, each_transport());
    const auto service = serve_echo(pair.client);
    const auto listener = pair.client.listen(pair.fresh_address());
    const auto spawner = pair.server.serve<Number, Number>("spawn", [&](auto& /*call*/) -> Number {
      const auto ask = [&] { CHECK(echo(pair, FullRuntime()->connect(listener.address()), 3) == 3); };
      return Child(ask).wait();
    });
    CHECK(pair.endpoint.caller<Number, Number>("spawn").call(0, forever) == 0);
  }

  TEST_CASE("children that are forked while links come and go hold nothing, and start afresh") {
    auto fixture = each_transport();
    const std::vector<int> before = open_descriptors();
    Pair pair({}, {}, std::move(fixture));
    const auto service = serve_echo(pair.server);
    const std::jthread churn([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        FullRuntime runtime;
        const Buffer buffer = runtime->allocate(MiB);
        echo(pair, runtime->connect(pair.address), 1);
      }
    });
    for (Number round = 0; round < 100; ++round) {
      in_child([&] {
        CHECK((open_descriptors() == before));
        FullRuntime runtime;
        CHECK(echo(pair, runtime->connect(pair.address), round) == round);
      });
    }
  }
}

}  // namespace
}  // namespace verbline::test
