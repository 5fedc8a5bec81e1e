// What containers do to a process: user namespaces and system-call filters.
#include <sched.h>

#include "tests/sockets/process/filter.hpp"

namespace verbline::test {
namespace {

void block_memfd_create(unsigned error) { filter_call(SYS_memfd_create, SECCOMP_RET_ERRNO | error); }

Failure failure_to_reach(const std::string& address, bool any_user) {
  FullRuntime client([&](Config& config) { config.shm_any_user = any_user; });
  return thrown([&] { client->connect(address).wait_connected(30s); });
}

TEST_SUITE("container") {
  // No uid is mapped in a new user namespace, so each side sees the other as it would see any stranger.
  TEST_CASE("an unmapped uid is never the same user") {
    const std::string address = make_host_fixture("shm")->fresh_address();
    for (const bool listener_allows : {false, true}) {
      Child server([&] {
        REQUIRE(unshare(CLONE_NEWUSER) == 0);
        FullRuntime runtime([&](Config& config) { config.shm_any_user = listener_allows; });
        const auto listener = runtime->listen(address);
        in_child([&] {
          const Failure wary = failure_to_reach(address, false);
          CHECK(wary == Errc::refused);
          CHECK(wary.mentions("unmapped"));
          CHECK(wary.mentions("shm_any_user"));
          CHECK((failure_to_reach(address, true) == Errc::refused) != listener_allows);
        });
        CHECK(runtime.lines_with("unmapped").empty() == listener_allows);
      });
      CHECK(server.wait() == 0);
    }
  }

  TEST_CASE("a blocked memfd_create is named with its fix, and a plain address does without") {
    for (const unsigned error : {EPERM, ENOSYS}) {
      in_child([&] {
        block_memfd_create(error);
        FullRuntime server;
        const Failure failure =
            thrown([&] { (void)server->listen(make_host_fixture("shm")->fresh_address()); });
        CHECK(failure.mentions("memfd_create"));
        CHECK(failure.mentions("seccomp"));

        const auto listener = server->listen(fresh_loopback_address());
        auto mailbox = server->mailbox<Buffer>("buffers");
        FullRuntime client;
        client->connect(listener.address()).outbox<Buffer>("buffers").send(patterned_buffer(*client, MiB));
        const Message<Buffer> message = mailbox.receive(30s);
        CHECK(has_pattern(chars(*message), MiB));
        CHECK(message.sender().peer_address().starts_with("tcp://"));
      });
    }
  }

  TEST_CASE("a listener whose memfd_create is blocked later says so in its log") {
    in_child([] {
      World world(make_host_fixture("shm"));
      Runtime server = world.runtime("server");
      const auto listener = server.listen(world.fresh_address());
      block_memfd_create(EPERM);
      Runtime client = world.runtime("client");
      client.connect(listener.address());
      CHECK(world.eventually([&] { return world.logged("memfd_create is blocked") != 0; }));
      client.shutdown(0s);
    });
  }
}

}  // namespace
}  // namespace verbline::test
