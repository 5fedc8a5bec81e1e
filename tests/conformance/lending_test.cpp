// Memory that changes hands: the Buffers of a call that has ended, and room that is handed out to be filled.
#include <cstring>

#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

// The server polls only when the test says so, as one that has stalled.
struct Store : Pair {
  explicit Store(const Setup& for_client = {}, MailboxOptions options = {})
      : Pair({[](Config& config) { config.threads = 0; }}, for_client),
        service(server.serve<Buffer, Number>(
            "put",
            [this](auto& request) {
              seen.add(std::string(chars(*request)));
              return Number{request->size()};
            },
            std::move(options))) {}

  void put_and_wait(const Buffer& value) {
    std::atomic<int> done = 0;
    REQUIRE(eventually(
        [&] {
          return caller.try_call(value, patience(), [&](auto& reply) { done = reply ? 1 : 2; }) ==
                 SendResult::sent;
        },
        &server));
    REQUIRE(eventually([&] { return done != 0; }, &server));
    CHECK(done == 1);
  }

  Collected<std::string> seen;
  Registration service;
  Caller<Buffer, Number> caller = endpoint.caller<Buffer, Number>("put");
};

TEST_CASE("a handler never sees what the caller wrote into its Buffer after the call had ended") {
  for (const bool remote_read : {true, false}) {
    for (const std::size_t size : {40 * KiB, 2 * MiB}) {
      for (const bool by_cancel : {false, true}) {
        CAPTURE(remote_read);
        CAPTURE(size);
        CAPTURE(by_cancel);
        Store pair({[&](Config& config) { config.remote_read = remote_read; }});
        const Buffer page = patterned_buffer(pair.client, size, 1);
        pair.put_and_wait(page);

        std::stop_source stop;
        std::atomic<bool> ended = false;
        const CallOptions options{by_cancel ? forever : pair.moment(), {}, stop.get_token()};
        REQUIRE(pair.caller.try_call(page, options, [&](auto& reply) {
          std::memset(page.data(), '!', page.size());
          ended = !reply;
        }) == SendResult::sent);
        pair.sleep(pair.moment() / 2);
        if (by_cancel) stop.request_stop();
        REQUIRE(pair.eventually([&] { return ended.load(); }));

        pair.put_and_wait(patterned_buffer(pair.client, size, 1));
        CHECK(pair.seen.size() >= 2);
        for (const std::string& value : pair.seen.items()) CHECK(has_pattern(value, size, 1));
      }
    }
  }
}

TEST_CASE("a call has let go of its Buffers by the time that its reply comes") {
  Store pair;
  std::atomic<bool> released = false;
  std::atomic<int> released_at_reply = -1;
  const auto done = [&](auto& /*reply*/) { released_at_reply = released ? 1 : 0; };
  std::atomic<bool> started = false;
  pair.client.post(0, [&] {
    started = pair.caller.try_call(pair.client.allocate(MiB).slice(0, MiB, [&] { released = true; }), forever,
                                   done) == SendResult::sent;
  });
  REQUIRE(pair.eventually([&] { return started && released_at_reply != -1; }, &pair.server));
  CHECK(released_at_reply == 1);
}

TEST_CASE("calls that never left give their Buffers back as they end, and leave the caller as good as new") {
  Store pair;
  std::atomic<int> held = 0;
  for (int call = 0; call < 3; ++call) {
    ++held;
    const Failure failure = thrown(
        [&] { pair.caller.call(pair.client.allocate(MiB).slice(0, MiB, [&] { --held; }), pair.moment()); });
    CHECK(failure == Errc::timed_out);
    CHECK(held == 0);
  }
  pair.put_and_wait(patterned_buffer(pair.client, MiB, 1));
  CHECK(pair.seen.size() == 1);
}

TEST_CASE("a call that waits for room in a paused service gives its Buffers back when it times out") {
  Store pair({}, {.max_bytes = MiB});
  pair.put_and_wait(pair.client.allocate(MiB));
  pair.service.pause();
  std::atomic<int> held = 0;
  for (int call = 0; call < 3; ++call) {
    ++held;
    REQUIRE(pair.caller.try_call(pair.client.allocate(MiB).slice(0, MiB, [&] { --held; }), pair.moment(),
                                 [](auto&) {}) == SendResult::sent);
  }
  CHECK(pair.eventually([&] { return held == 0; }, &pair.server));
  pair.service.resume();
  pair.put_and_wait(pair.client.allocate(MiB));
}

bool is_all_zeros(std::string_view bytes) { return bytes.find_first_not_of('\0') == std::string_view::npos; }

TEST_CASE("allocate gives zeros, also where allocate_uninitialised would give an earlier message") {
  Pair pair;
  for (const std::size_t size : {std::size_t{100}, 64 * KiB, 3 * MiB}) {
    CAPTURE(size);
    (void)patterned_buffer(pair.client, size, 1);
    CHECK(has_pattern(chars(pair.client.allocate_uninitialised(size)), size, 1));
    CHECK(is_all_zeros(chars(pair.client.allocate(size))));
  }
}

TEST_CASE("send_in_place hands out nothing that was meant for another peer, or for nobody") {
  Pair pair;
  auto lines = pair.server.mailbox<std::string>("lines");
  for (const std::size_t size : {std::size_t{100}, 20 * KiB, 64 * KiB}) {
    CAPTURE(size);
    (void)patterned_buffer(pair.client, size, 1);
    auto outbox = pair.endpoint.outbox<std::string>("lines");
    CHECK_THROWS(outbox.send_in_place(size, [](std::span<std::byte> room) {
      std::memset(room.data(), 'x', room.size());
      throw std::runtime_error("it changed its mind");
    }));
    outbox.send_in_place(size, [](std::span<std::byte> /*room*/) {});
    CHECK(is_all_zeros(*lines.receive(pair.patience())));
  }
}

}  // namespace
}  // namespace verbline::test
