// What blocks in the kernel, or finds no memory, holds up nothing else. In one guest.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <sys/wait.h>

#include <verbline/verbline.hpp>

#include "tests/unit/starved_transport.hpp"
#include "tests/unit/turnstile.hpp"
#include "tests/verbs/guest.hpp"
#include "tests/verbs/link_rig.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t kHeldBytes = (1 << 20) + 123;  // only regions of this size are held
Turnstile registering;
Turnstile deregistering;
constexpr std::uint16_t kHeldPort = 7177;  // only paths to this port are held
Turnstile resolving;

template <class Call>
Call* real(const char* name) {
  return reinterpret_cast<Call*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// These stand in front of libibverbs.
extern "C" [[gnu::visibility("default")]] ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length,
                                                                   uint64_t iova, unsigned access) {
  if (length == kHeldBytes) registering.pass();
  return real<decltype(::ibv_reg_mr_iova2)>("ibv_reg_mr_iova2")(pd, address, length, iova, access);
}

extern "C" [[gnu::visibility("default")]] int ibv_dereg_mr(ibv_mr* region) {
  if (region->length == kHeldBytes) deregistering.pass();
  return real<decltype(::ibv_dereg_mr)>("ibv_dereg_mr")(region);
}

// As librdmacm does while ibacm finds no answer.
extern "C" [[gnu::visibility("default")]] int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  if (ntohs(rdma_get_dst_port(id)) == kHeldPort) resolving.pass();
  return real<decltype(::rdma_resolve_route)>("rdma_resolve_route")(id, timeout_ms);
}

TEST_SUITE_BEGIN("transport");

TEST_CASE("messages flow and endpoints connect while a large region is pinned and unpinned") {
  ByteVector memory(kHeldBytes);
  std::atomic<int> released = 0;
  const Config config{.spin = 0s, .connect_timeout = 60s, .link_timeout = 10s};
  Runtime server(config);
  Runtime client(config);
  auto numbers = server.mailbox<int>("numbers");
  auto buffers = server.mailbox<Buffer>("buffers");
  const Listener listener = server.listen("rdma://" + kRail0 + ":0");
  std::vector<Endpoint> peers{client.connect(listener.address())};
  const auto use_new_endpoints = [&] {
    for (int count = 0; count < 3; ++count) {  // enough for the loop to pin more frames
      peers.emplace_back(client.connect(listener.address())).outbox<int>("numbers").send(count);
      CHECK(numbers.receive(60s));
    }
  };

  auto outbox = peers.front().outbox<Buffer>("buffers");
  outbox.send(client.register_memory(memory, [&] { ++released; }));
  REQUIRE(registering.await_arrivals(1));
  use_new_endpoints();
  CHECK(registering.open());

  CHECK(buffers.receive(60s));
  REQUIRE(deregistering.await_arrivals(1));
  use_new_endpoints();
  CHECK(released == 0);
  CHECK(deregistering.open());
  client.shutdown();
  CHECK(released == 1);
}

TEST_CASE_FIXTURE(LinkRig, "dials to silent hosts delay no dial to a live one") {
  const SocketAddress address = listen(at(kRail0));
  exchange(connect(address));
  // What is sent to these neighbours reaches no interface.
  const Change neighbours(
      "seq -f 'neigh replace 192.0.2.%g lladdr 02:00:00:00:00:99 dev rail0' 128 227 | ip -batch -",
      "seq -f 'neigh delete 192.0.2.%g dev rail0' 128 227 | ip -force -batch - 2>/dev/null || true");
  std::vector<End*> silent;
  for (int host = 128; host < 228; ++host)
    silent.push_back(&dial(at("192.0.2." + std::to_string(host), 7000)));
  for (End* end : silent) comes_to_say(*end, "connection request");
  End& live = dial(address);
  CHECK_NOTHROW(exchange(accept(live, request_of(live))));
  if (!on_iwarp()) return;
  // They can be ended only by an answer, so the guest takes their addresses and refuses them.
  CHECK(std::none_of(silent.begin(), silent.end(), [](End* end) { return end->fault.has_value(); }));
  const Change answering("ip route add local 192.0.2.128/25 dev lo",
                         "ip route delete local 192.0.2.128/25 dev lo");
  for (End* end : silent) fault_of(*end);
}

TEST_CASE_FIXTURE(LinkRig, "a dial that waits for ibacm holds up neither another link nor a fork" *
                               doctest::test_suite("roce-nics")) {
  const Change daemon(": >/run/ibacm.pid", "rm /run/ibacm.pid");
  const SocketAddress address = listen(at(kRail0));
  End& abandoned = dial(address.with_port(kHeldPort));
  End& patient = dial(address.with_port(kHeldPort));
  REQUIRE(resolving.await_arrivals(2));
  exchange(connect(address));
  retire(abandoned);
  const pid_t child = fork();
  if (child == 0) {
    LinkRig own;
    _exit(own.fault_of(own.dial(address)).text.find("forked while") == std::string::npos ? 1 : 0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(resolving.open());
  CHECK(fault_of(patient).cause == Cause::nobody_listening);
}

// A change of route stands in for the ARP reply that the kernel now and then overlooks.
TEST_CASE_FIXTURE(LinkRig, "a dial goes on when its address resolves and the kernel does not say so") {
  client.config.link_timeout = 60s;
  const Change neighbour("ip neigh replace 192.0.2.99 lladdr 02:00:00:00:00:99 dev rail0",
                         "ip neigh delete 192.0.2.99 dev rail0");
  std::optional<Change> dead_end(std::in_place, "ip route add 192.0.2.99 via 192.0.2.77",
                                 "ip route delete 192.0.2.99");
  End& end = dial(at("192.0.2.99", 7000));
  REQUIRE(comes_to_say(end, "is silent"));
  dead_end.reset();
  CHECK(comes_to_say(end, "connection request"));
  if (!on_iwarp()) return;
  const Change refusing("ip route add local 192.0.2.99 dev lo", "ip route delete local 192.0.2.99 dev lo");
  fault_of(end);
}

TEST_SUITE_END();

// It runs without strict_verbs, whose own allocations would fail too.
TEST_CASE("a failed allocation ends at most one RDMA link" * doctest::test_suite("allocation")) {
  StarvedTransport::check(make_verbs_transport, {at(kRail0)});
}

}  // namespace verbline::test
