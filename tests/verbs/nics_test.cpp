// The verbs transport against the checker's models of NICs, in one guest. Each test also shows that the quirk
// was played.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <verbline/verbline.hpp>

#include "tests/verbs/checker.hpp"
#include "tests/verbs/mentions.hpp"
#include "tests/verbs/steps.hpp"

namespace verbline::test {
namespace {

using checker::Rise;

// A transport learns its device's vendor with its first link, so a test begins with play().
struct Stage : Immovable {
  ~Stage() { checker::play(""); }
};
struct NicRig : Stage, LinkRig {};

// Holds this thread, and those that it starts, to a limit on pinned memory.
class PinLimit : Immovable {
 public:
  static constexpr std::size_t kBytes = 16 << 20;

  PinLimit() { set(kBytes, false); }
  ~PinLimit() { set(RLIM_INFINITY, true); }

 private:
  static void set(rlim_t bytes, bool privileged) {
    const rlimit limit{bytes, RLIM_INFINITY};
    CHECK(setrlimit(RLIMIT_MEMLOCK, &limit) == 0);
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    CHECK(syscall(SYS_capget, &header, sets.data()) == 0);
    sets[0].effective = sets[0].permitted & ~(privileged ? 0 : 1U << CAP_IPC_LOCK);
    CHECK(syscall(SYS_capset, &header, sets.data()) == 0);
  }
};
struct LimitedRig : PinLimit, NicRig {};

std::size_t pinned_by_the_kernels_count() {
  const std::string status = read_kernel_file("/proc/self/status");
  return std::stoul(status.substr(status.find("VmPin:") + 6)) << 10;
}

void check_reads_both_ways(LinkRig& rig, Pair pair) {
  for (const Pair& way : {pair, Pair{pair.acceptor, pair.dialler}}) {
    End& reader = way.dialler;
    REQUIRE(reader.link->can_read());
    MemoryRange& source =
        way.acceptor.regions.emplace_back(*way.acceptor.link->domain(), kFrame, Access::read_source);
    MemoryRange& target = reader.regions.emplace_back(*reader.link->domain(), kFrame, Access::read_target);
    rig.platform->fill_random(source.bytes);
    const Read read{target.slice(0, kFrame), reinterpret_cast<std::uintptr_t>(source.bytes.data()),
                    source.pin->remote_key};
    reader.link->read({&read, 1});
    rig.until([&] { return reader.reads == 1 || reader.fault; });
    CHECK((target.bytes == source.bytes));
  }
}

// Polls without a pause, as a spinning progress thread does.
void retire_while_polling(LinkRig& rig, End& end) {
  end.link->retire();
  while (end.link) rig.client.port->poll();
}

void check_failed_poll_ends_its_links(const char* personality) {
  NicRig rig;
  checker::play(personality);
  const Rise failed("failed_polls");
  const SocketAddress address = rig.listen(at(kRail0));
  const Pair pair = rig.connect(address, 4);
  const Pair bystander = rig.connect(address);
  // Inline frames ask for no completion, so the poll that fails is the acceptor's.
  checker::fail_a_poll();
  pair.dialler.send({"lost"});
  rig.until([&] { return failed() == 1; });
  pair.dialler.send({"next"});
  rig.until([&] { return pair.acceptor.fault || !pair.acceptor.frames.empty(); });
  REQUIRE(pair.acceptor.frames.empty());  // or it has read the buffer of the lost one
  check_mentions(pair.acceptor.fault->text, {"completion queue"});
  check_mentions(rig.fault_of(bystander.acceptor).text, {"completion queue"});
  rig.retire(pair.acceptor);
  rig.retire(bystander.acceptor);
  rig.exchange(rig.connect(address));
}

}  // namespace

TEST_SUITE_BEGIN("roce-nics");

TEST_CASE_FIXTURE(NicRig, "mana: a small frame is not released before the device has read it") {
  checker::play("mana");
  const Rise ignored("ignored_inline");
  const Pair pair = connect(listen(at(kRail0)));
  until([&] { return pair.dialler.link->completed() == 1; });
  pair.dialler.send({"small"});
  CHECK(pair.dialler.link->completed() == 1);
  until([&] { return pair.dialler.link->completed() == 2 && !pair.acceptor.frames.empty(); });
  CHECK(pair.acceptor.frames.front() == "small");
  CHECK(ignored() == 0);
}

TEST_CASE_FIXTURE(NicRig, "mana: the model catches a transport that takes it for another NIC") {
  const Pair pair = connect(listen(at(kRail0)));
  checker::play("mana");
  const Rise ignored("ignored_inline");
  exchange(pair);
  CHECK(ignored() == 2);
}

TEST_CASE_FIXTURE(NicRig, "memory has relaxed ordering, unless the driver refuses that") {
  const Rise relaxed("relaxed_regions");
  const Rise refused("refused_regions");
  bool refuses = false;
  SUBCASE("mlx5") { checker::play("mlx5"); }
  SUBCASE("mana") {
    checker::play("mana");
    refuses = true;
  }
  const Pair pair = connect(listen(at(kRail0)));
  check_reads_both_ways(*this, pair);
  CHECK((refuses ? refused : relaxed)() == pair.dialler.regions.size() + pair.acceptor.regions.size());
}

TEST_CASE_FIXTURE(NicRig, "mlx5: memory that is pinned briefly has no relaxed ordering") {
  checker::play("mlx5");
  const Pair pair = connect(listen(at(kRail0)));
  const Rise relaxed("relaxed_regions");
  ByteVector memory(kFrame);
  CHECK(pair.dialler.link->domain()->pin_briefly(memory, Access::read_source));
  CHECK(relaxed() == 0);
}

TEST_CASE_FIXTURE(NicRig, "mlx5: completion queues grow beyond Soft-RoCE's, so that a thread polls few") {
  checker::play("mlx5");
  const SocketAddress address = listen(at(kRail0));
  connect(address);
  const long before = event_descriptors();
  // A queue of Soft-RoCE's size holds one such link. The third holds two.
  for (int link = 0; link < 4; ++link)
    REQUIRE(connect_at_depth(*this, address, kMaxDepth).dialler.link->depth() == kMaxDepth);
  CHECK(event_descriptors() == before + 2 * 3);
}

TEST_CASE_FIXTURE(NicRig,
                  "bnxt_re: links get their depth, though the inline limit is refused without errno") {
  checker::play("bnxt_re");
  const Rise refusals("silent_refusals");
  const SocketAddress address = listen(at(kRail0));
  for (int link = 0; link < 2; ++link) {
    const Pair pair = connect_at_depth(*this, address, 1024);
    CHECK(pair.dialler.link->depth() == 1024);
    CHECK(pair.acceptor.link->depth() == 1024);
    exchange(pair);
  }
  CHECK(refusals() == 2);  // each side learns it once
}

TEST_CASE("mlx5: a failed poll ends the links on its queue, and new ones work") {
  check_failed_poll_ends_its_links("mlx5");
}

TEST_CASE_FIXTURE(Stage, "mlx5: messages arrive once and in order across failed polls") {
  checker::play("mlx5");
  const Rise failed("failed_polls");
  const Config config{.spin = 0s, .connect_timeout = 60s, .link_timeout = 10s};
  Runtime server(config);
  Runtime client(config);
  auto numbers = server.mailbox<int>("numbers");
  const Listener listener = server.listen("rdma://" + kRail0 + ":0");
  auto outbox = client.connect(listener.address()).outbox<int>("numbers");
  for (int number = 0; number < 40; ++number) {
    if (number % 10 == 5) checker::fail_a_poll();
    outbox.send(number);
    const auto received = numbers.receive(60s);
    REQUIRE(received);
    CHECK(*received == number);
  }
  CHECK(failed() == 4);
}

TEST_CASE_FIXTURE(LimitedRig, "mlx5: its queues count against what may be pinned, and bound the depth") {
  checker::play("mlx5");
  const Rise rings("pinned_queues");
  const SocketAddress address = listen(at(kRail0));
  const auto check_budget = [&](const Pair& pair) {
    std::size_t queues = pinned_by_the_kernels_count();
    for (End* end : {&pair.dialler, &pair.acceptor})
      queues -= PinLimit::kBytes - end->link->domain()->pin_limit();
    CHECK(queues == 0);
  };
  // With its regions gone, only queues are pinned.
  const auto bare_link = [&](unsigned depth) {
    const Pair pair = connect_at_depth(*this, address, depth, 0);
    pair.dialler.regions.clear();
    pair.acceptor.regions.clear();
    check_budget(pair);
    return pair;
  };
  const Pair shallow = bare_link(kFirstDepth);
  CHECK(rings() == 4);
  CHECK(bare_link(1024).dialler.link->depth() == 1024);
  std::vector<unsigned> depths;
  for (int link = 0; link < 4; ++link) depths.push_back(bare_link(kMaxDepth).dialler.link->depth());
  CHECK(depths.front() > kFirstDepth);
  CHECK(depths.front() < kMaxDepth);
  CHECK(depths.back() < depths.front());
  CHECK(shallow.dialler.link->domain()->pin_limit() >= PinLimit::kBytes / 4 * 3);
}

TEST_CASE_FIXTURE(Stage, "mlx5: destroys that fail leave no descriptor behind") {
  checker::play("mlx5");
  const Rise failed("failed_destroys");
  const auto descriptors_after = [](bool unplugging) {
    {
      LinkRig rig;
      rig.exchange(rig.connect(rig.listen(at(kRail0))));
      if (unplugging) checker::unplug();
    }
    return event_descriptors();
  };
  const long usual = descriptors_after(false);
  CHECK(descriptors_after(true) == usual);
  CHECK(failed() == 4);  // each side's QP and CQ
}

TEST_SUITE_END();

TEST_SUITE_BEGIN("iwarp-nics");

TEST_CASE("a rejection keeps its reason, and an absent listener is dialled again, whatever the status") {
  for (const std::string personality : {"irdma", "cxgb4", "erdma"}) {
    CAPTURE(personality);
    NicRig rig;
    checker::play(personality.c_str());
    const Rise refusals("refusals");
    const Rise resets("resets");
    const Rise echoes("echoes");
    const Rise padded("padded_events");
    const SocketAddress address = rig.listen(at(kRail0));
    End& rejected = rig.dial(address);
    rig.request_of(rejected)->reject(bytes_of("because"));
    rig.until([&] { return rejected.rejection || rejected.fault; });
    CHECK(rejected.rejection.value_or("").starts_with("because"));
    CHECK(refusals() == (personality == "erdma" ? 0 : 1));

    rig.listener.reset();
    End& unheard = rig.dial(address);
    rig.until([&] { return unheard.rejection || unheard.fault; });
    REQUIRE(unheard.fault);
    CHECK(unheard.fault->cause == Cause::nobody_listening);
    CHECK(resets() == 1);
    CHECK(echoes() == (personality == "irdma" ? 1 : 0));
    CHECK(padded() == (personality == "irdma" ? 2 : 0));
  }
}

TEST_CASE_FIXTURE(NicRig, "READ stays on where connection events leave its depth out") {
  SUBCASE("irdma") { checker::play("irdma"); }
  SUBCASE("erdma") { checker::play("erdma"); }
  const Rise hidden("hidden_depths");
  check_reads_both_ways(*this, connect(listen(at(kRail0))));
  CHECK(hidden() > 0);
}

TEST_CASE_FIXTURE(NicRig, "irdma: READ stays off for a dialler that will not read") {
  checker::play("irdma");
  client.config.remote_read = false;
  CHECK_FALSE(connect(listen(at(kRail0))).acceptor.link->can_read());
}

TEST_CASE_FIXTURE(NicRig, "no queue pair is destroyed while its CQ is polled, where that is unsafe") {
  SUBCASE("erdma") { checker::play("erdma"); }
  SUBCASE("cxgb4") { checker::play("cxgb4"); }
  const Rise raced("raced_polls");
  const SocketAddress address = listen(at(kRail0));
  const Pair lasting = connect(address);
  for (int link = 0; link < 8; ++link) retire_while_polling(*this, connect(address).dialler);
  exchange(lasting);
  CHECK(raced() == 0);
}

TEST_CASE_FIXTURE(NicRig, "erdma: the model catches a transport that takes it for another NIC") {
  const SocketAddress address = listen(at(kRail0));
  exchange(connect(address));
  checker::play("erdma");
  const Rise raced("raced_polls");
  for (int link = 0; link < 100 && raced() == 0; ++link)
    retire_while_polling(*this, connect(address).dialler);
  CHECK(raced() > 0);
}

TEST_CASE_FIXTURE(NicRig, "Soft-iWARP: a dialler that hears nothing prods its peer, which sees no frame") {
  const Pair pair = connect(listen(at(kRail0)), 4);
  const Rise requests("requests");
  eventually([&] { return requests() > 0; });
  exchange(pair);
  const auto frames = numbered_frames(3, {8, kFrame});
  pair.dialler.send(frames);
  until([&] { return pair.acceptor.frames.size() == 3 && pair.dialler.link->completed() == 5; });
  CHECK((pair.acceptor.frames == frames));
}

TEST_CASE("cxgb4: a failed poll ends the links on its queue, and new ones work") {
  check_failed_poll_ends_its_links("cxgb4");
}

TEST_CASE_FIXTURE(NicRig, "erdma: [::] keeps IPv4, and IPv6 on the other devices") {
  checker::play("erdma");
  const Rise refused("refused_ipv6");
  const std::uint16_t port = listen(at("::")).port();
  CHECK(refused() > 0);
  const std::vector wanted{at(kRail0, port), at(kRail1, port), at("2001:db8:1::" + kGuest, port)};
  CHECK(listener->addresses() == wanted);
  for (const SocketAddress& address : wanted) exchange(connect(address));
  check_mentions(fault_of(dial(at("2001:db8::" + kGuest, port))).text, {"no IPv6", "IPv4"});
}

TEST_CASE_FIXTURE(NicRig, "erdma: a link is no deeper than the device allows") {
  checker::play("erdma");
  const Pair pair = connect_at_depth(*this, listen(at(kRail0)), kMaxDepth);
  CHECK(pair.dialler.link->depth() == 8192);
  CHECK(pair.acceptor.link->depth() == 8192);
  exchange(pair);
}

TEST_SUITE_END();

}  // namespace verbline::test
