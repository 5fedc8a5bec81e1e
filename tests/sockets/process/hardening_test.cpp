// What a hardened service manager forbids.
#include <sched.h>
#include <sys/socket.h>

#include <set>

#include "base/platform.hpp"
#include "base/text.hpp"

#include "tests/sockets/process/filter.hpp"
#include "verbline/detail/waiting/operations.hpp"

namespace verbline::test {
namespace {

void forbid_family(unsigned family) { filter_call(SYS_socket, SECCOMP_RET_ERRNO | EAFNOSUPPORT, family); }

void check_delivery(const std::string& address) {
  FullRuntime server;
  FullRuntime client;
  auto mailbox = server->mailbox<Buffer>("buffers");
  const auto listener = server->listen(address);
  client->connect(listener.address()).outbox<Buffer>("buffers").send(patterned_buffer(*client, MiB));
  CHECK(has_pattern(chars(*mailbox.receive(30s)), MiB));
}

// In a network of its own, with two interfaces that are up and one that is down.
void make_network() {
  unshare_mounts();
  REQUIRE(unshare(CLONE_NEWNET) == 0);
  REQUIRE(std::system("ip link set lo up && ip link add up0 up type veth peer name down0 && ip address add "
                      "192.0.2.1/24 dev up0 && "
                      "ip address add 198.51.100.1/28 dev up0 label up0:1 && ip address add 2001:db8::1/64 "
                      "dev up0 nodad && "
                      "ip address add fe80::1/64 dev up0 nodad && ip address add 203.0.113.1/24 dev down0") ==
          0);
}

std::set<std::string> listed_addresses() {
  std::set<std::string> all;
  for (const detail::InterfaceAddress& each : detail::interface_addresses()) {
    std::string neighbours;
    for (const char* host : {"192.0.2.200", "198.51.100.9", "198.51.100.99", "2001:db8::9", "2001:db8:1::9"})
      neighbours += each.subnet.contains(detail::SocketAddress::numeric(host, 0).value()) ? 'y' : 'n';
    all.insert(fmt::format("{} {} {} {}", each.interface, each.address.host(), each.up, neighbours));
  }
  return all;
}

TEST_SUITE("container") {
  TEST_CASE("without cores, no call is made that places a thread or its memory") {
    in_child([] {
      for (const unsigned call : {SYS_sched_setaffinity, SYS_mbind, SYS_get_mempolicy})
        filter_call(call, SECCOMP_RET_KILL_PROCESS);
      check_delivery("tcp://127.0.0.1:0");
      check_delivery("localhost:0");
    });
  }

  TEST_CASE("a thread that a pinned one starts is not confined to that core") {
    in_child([] {
      const auto cores_of_this_thread = [] {
        cpu_set_t cores{};
        sched_getaffinity(0, sizeof cores, &cores);
        return CPU_COUNT(&cores);
      };
      const int all = cores_of_this_thread();
      const auto platform = detail::make_system_platform();
      cpu_set_t one{};
      CPU_SET(sched_getcpu(), &one);
      REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
      std::atomic<bool> started = false;
      int seen = 0;
      platform->offload(detail::Chore::memory, [&] { started.wait(false), seen = cores_of_this_thread(); });
      started = true;
      started.notify_all();
      platform->finish_offloaded();
      CHECK(seen == all);
    });
  }

  TEST_CASE("without netlink the same addresses are found, and a wildcard listener gives them") {
    in_child([] {
      make_network();
      const std::set<std::string> by_netlink = listed_addresses();
      REQUIRE(by_netlink.contains("up0:1 198.51.100.1 true nynnn"));
      forbid_family(AF_NETLINK);
      CHECK(detail::joined(listed_addresses(), ", ", std::identity()) ==
            detail::joined(by_netlink, ", ", std::identity()));
      check_delivery("0.0.0.0:0");
    });
  }

  TEST_CASE("a wildcard listener that can list no address says why") {
    in_child([] {
      make_network();
      forbid_family(AF_NETLINK);
      filter_call(SYS_ioctl, SECCOMP_RET_ERRNO | EPERM);
      FullRuntime server;
      CHECK(server->listen("tcp://0.0.0.0:0").address().empty());
      CHECK(server.lines_with("AF_NETLINK").size() == 1);
    });
  }

  TEST_CASE("TCP works without Unix sockets") {
    in_child([] {
      forbid_family(AF_UNIX);
      check_delivery("127.0.0.1:0");
    });
  }

  TEST_CASE("when membarrier begins to fail, an outbox that is open goes on to fence for itself") {
    in_child([] {
      FullRuntime server;
      FullRuntime client(
          [](Config& config) { config.cores = {sched_getcpu()}; });  // so no sender runs its loop
      auto mailbox = server->mailbox<int>("numbers");
      const auto listener = server->listen("tcp://127.0.0.1:0");
      auto outbox = client->connect(listener.address()).outbox<int>("numbers");
      const auto fences_itself = [&] {
        return (detail::Inner::outbox(outbox)->producer.attention & detail::ProducerCursor::kUnfenced) != 0;
      };
      REQUIRE_FALSE(fences_itself());
      filter_call(SYS_membarrier, SECCOMP_RET_ERRNO | EPERM);
      for (int number = 0; number < 100 || !fences_itself(); ++number) {
        outbox.send(number);
        CHECK(*mailbox.receive(30s) == number);
      }
    });
  }
}

}  // namespace
}  // namespace verbline::test
