// The verbs transport in one guest whose devices and addresses change, and beside other users of verbs.
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include "tests/verbs/mentions.hpp"
#include "tests/verbs/steps.hpp"

namespace verbline::test {
namespace {

using Addresses = std::vector<SocketAddress>;

void await_addresses(LinkRig& rig, const Addresses& wanted) {
  rig.eventually([&] { return rig.listener->addresses() == wanted; });
}

void end_with_device(LinkRig& rig, int rail, Pair pair) {
  remove_device(rig, rail, [&] {
    rig.fault_of(pair.dialler);
    rig.fault_of(pair.acceptor);
    rig.retire(pair.dialler);
    rig.retire(pair.acceptor);
  });
}

// librdmacm has them open since earlier tests, and only a transport that uses them has it let go.
void remove_all_devices() {
  LinkRig rig;
  const std::uint16_t port = rig.listen(at("0.0.0.0")).port();
  end_with_device(rig, 0, rig.connect(at(kRail0, port)));
  end_with_device(rig, 1, rig.connect(at(kRail1, port)));
}

bool take_async_event(ibv_context* context) {
  pollfd waiting{context->async_fd, POLLIN, 0};
  ibv_async_event event{};
  if (poll(&waiting, 1, 0) != 1 || ibv_get_async_event(context, &event) != 0) return false;
  ibv_ack_async_event(&event);
  return true;
}

}  // namespace

TEST_SUITE_BEGIN("hosts");

TEST_CASE_FIXTURE(LinkRig, "another user of verbs keeps its events and its blocking descriptor") {
  const SocketAddress address = listen(at(kRail1));
  const Pair pair = connect(address);
  retire(pair.dialler);
  retire(pair.acceptor);
  rdma_cm_id* other = nullptr;
  REQUIRE(rdma_create_id(nullptr, &other, nullptr, RDMA_PS_TCP) == 0);
  const std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)> owner(other, rdma_destroy_id);
  REQUIRE(rdma_bind_addr(other, const_cast<sockaddr*>(at(kRail1).get())) == 0);
  CHECK((fcntl(other->verbs->async_fd, F_GETFL) & O_NONBLOCK) == 0);

  while (take_async_event(other->verbs)) {
  }
  // Each context gets a copy of these events: a port that goes down and up, and a GID that comes and goes.
  shell(on_iwarp() ? "ip link set rail1 down && ip link set rail1 up"
                   : "ip address add 203.0.113.7/32 dev rail1 && ip address delete 203.0.113.7/32 dev rail1");
  exchange(connect_once_listening(*this, address));  // so both transports have read all that they will
  CHECK(take_async_event(other->verbs));
}

TEST_CASE_FIXTURE(LinkRig, "a dial leaves from the source that it is given") {
  const std::string second = "192.0.2.10" + kGuest;
  const Change added("ip address add " + second + "/24 dev rail0",
                     "ip address delete " + second + "/24 dev rail0");
  const SocketAddress address = listen(at(kRail0));
  for (const std::string& source : {second, kRail0}) {
    End& dialler = dial(Target{.socket = address, .from = at(source)});
    auto request = request_of(dialler);
    REQUIRE_MESSAGE(request, dialler.fault->text);
    CHECK(request->peer.host() == source);
    exchange(accept(dialler, std::move(request)));
  }
  for (const std::string& source :
       std::vector<std::string>{"192.0.2.99", "127.0.0.1", "2001:db8::" + kGuest}) {
    const Fault fault = fault_of(dial(Target{.socket = address, .from = at(source)}));
    CHECK(fault.cause == Cause::unusable);
    check_mentions(fault.text, {"cannot dial from " + source, kRail0});
  }
}

TEST_CASE_FIXTURE(LinkRig, "a silent link names the settings that two NICs on one subnet need") {
  const std::string second = "192.0.2.10" + kGuest;
  const Change added("ip address add " + second + "/24 dev rail1",
                     "ip address delete " + second + "/24 dev rail1");
  const Pair pair = connect(listen(at(second)));
  check_mentions(pair.acceptor.link->explain_silence(),
                 {"rail1 (" + second + ") shares its subnet with rail0", "arp_ignore is 0",
                  "arp_announce is 0", "leave by rail0"});
  retire(pair.dialler);
  retire(pair.acceptor);
}

TEST_CASE_FIXTURE(LinkRig, "a listener follows its address to another NIC") {
  const std::string host = "203.0.113.2" + kGuest;
  const auto placed_on = [&](const std::string& rail) {
    return Change("ip address add " + host + "/24 dev " + rail,
                  "ip address delete " + host + "/24 dev " + rail);
  };
  SocketAddress address;
  std::shared_ptr<ProtectionDomain> first;
  {
    const Change before = placed_on("rail0");
    address = listen(at(host));
    const Pair pair = connect(address);
    first = pair.acceptor.link->domain();
    retire(pair.dialler);
    retire(pair.acceptor);
  }
  await_addresses(*this, {});
  const Change after = placed_on("rail1");
  await_addresses(*this, {address});
  const Pair pair = connect_once_listening(*this, address);
  CHECK(pair.acceptor.link->domain() != first);
  exchange(pair);
  retire(pair.dialler);
  retire(pair.acceptor);
}

TEST_CASE_FIXTURE(LinkRig, "links end with their device, and the listener returns with it") {
  SocketAddress address;
  SUBCASE("on its address") { address = listen(at(kRail0)); }
  SUBCASE("on the wildcard") { address = at(kRail0, listen(at("0.0.0.0")).port()); }
  const Pair pair = connect(address);
  const std::shared_ptr<ProtectionDomain> domain = pair.dialler.link->domain();
  remove_device(*this, 0, [&] {
    CHECK(fault_of(pair.dialler).cause != Cause::transfer_error);
    fault_of(pair.acceptor);
    retire(pair.dialler);
    retire(pair.acceptor);
  });
  CHECK_FALSE(domain->alive());
  CHECK_THROWS_AS(domain->pin(pair.dialler.regions.front().bytes, Access::frames), Error);
  check_mentions(fault_of(dial(address)).text, {"rail0, which has no RDMA device", kRail1});

  shell(add_device_command(0));
  const Pair again = connect_once_listening(*this, address);
  CHECK(again.dialler.link->domain() != domain);
  exchange(again);
}

TEST_CASE_FIXTURE(LinkRig, "a device without links can be removed") {
  const Pair pair = connect(listen(at(kRail1)));
  listener.reset();
  retire(pair.dialler);
  retire(pair.acceptor);
  remove_device(*this, 1, [] {});
  shell(add_device_command(1));
  exchange(connect(listen(at(kRail1))));
}

TEST_CASE_FIXTURE(LinkRig,
                  "a listener stands by without a device, and follows the only one again and again") {
  remove_all_devices();
  const SocketAddress address = at(kRail0, 7100);
  bool wildcard = false;
  SUBCASE("on its address") { listen(address, true); }
  SUBCASE("on the wildcard") {
    wildcard = true;
    listen(at("0.0.0.0", address.port()), true);
  }
  CHECK(listener->addresses().empty());
  std::vector<long> descriptors;
  for (int round = 0; round < 3; ++round) {
    shell(add_device_command(0));
    await_addresses(*this, {address});
    const Pair pair = connect(address);
    exchange(pair);
    descriptors.push_back(event_descriptors());
    end_with_device(*this, 0, pair);
    await_addresses(*this, {});
  }
  CHECK(descriptors.back() == descriptors.front());

  shell(add_device_command(0) + " && " + add_device_command(1));
  const Addresses all = wildcard ? Addresses{address, at(kRail1, address.port())} : Addresses{address};
  await_addresses(*this, all);
  for (const SocketAddress& each : all) exchange(connect(each));
}

TEST_SUITE_END();

}  // namespace verbline::test
