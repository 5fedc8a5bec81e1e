// The verbs transport by itself, in one guest, under tools/lab/strict_verbs.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <thread>

#include "tests/verbs/checker.hpp"
#include "tests/verbs/mentions.hpp"
#include "tests/verbs/steps.hpp"

namespace verbline::test {
namespace {

std::atomic<unsigned> states_requested{0};         // one bit for each ibv_qp_state
std::atomic<std::uint32_t> timeouts_requested{0};  // one bit for each exponent

Error listen_error(LinkRig& rig, const SocketAddress& address) {
  try {
    rig.client.transport->listen({address}, [](std::unique_ptr<ConnectRequest>) {});
  } catch (const Error& error) {
    return error;
  }
  return {Errc::closed, "it listened"};
}

}  // namespace

// Stands in front of libibverbs, for librdmacm's calls too.
extern "C" [[gnu::visibility("default")]] int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  if ((mask & IBV_QP_STATE) != 0) states_requested |= 1U << attributes->qp_state;
  if ((mask & IBV_QP_TIMEOUT) != 0) timeouts_requested |= 1U << attributes->timeout;
  return reinterpret_cast<decltype(&::ibv_modify_qp)>(dlsym(RTLD_NEXT, "ibv_modify_qp"))(qp, attributes,
                                                                                         mask);
}

TEST_SUITE_BEGIN("transport");

TEST_CASE_FIXTURE(LinkRig, "the hello and the answer travel with the handshake") {
  End& dialler = dial(listen(at(kRail0)));
  auto request = request_of(dialler);
  REQUIRE(request);
  CHECK(chars_of(request->hello).starts_with("hello"));
  CHECK(request->peer.host() == kRail0);
  const Pair pair = accept(dialler, std::move(request));
  CHECK(dialler.answer->starts_with("answer"));
  exchange(pair);
  CHECK(server.transport->takes_tcp_port({at(kRail0)}) == on_iwarp());
}

TEST_CASE_FIXTURE(LinkRig, "a wildcard listener serves every device, over IPv4 and IPv6") {
  const std::uint16_t port = listen(at("::")).port();
  CHECK(listener->addresses().size() == 4);
  for (const SocketAddress& address : listener->addresses()) {
    CAPTURE(address.to_string());
    CHECK(address.port() == port);
    exchange(connect(address));
  }
  listen(at("0.0.0.0"));
  CHECK(listener->addresses() == std::vector{at(kRail0, listener->port()), at(kRail1, listener->port())});
}

TEST_CASE_FIXTURE(LinkRig, "more frames than the send queue holds arrive in order and are all released") {
  const SocketAddress address = listen(at(kRail0));
  for (const std::vector<std::size_t>& sizes :
       {std::vector<std::size_t>{8}, {kFrame}, {kFrame, 48, 49, 4, kFrame - 1, 4096, 8, 8}}) {
    const auto [dialler, acceptor] = connect(address, kFirstDepth);
    const auto frames = numbered_frames(kFirstDepth, sizes);
    End& from = dialler;
    End& to = acceptor;
    from.send(frames);
    until([&] { return to.frames.size() == frames.size() && from.link->completed() == 1 + frames.size(); });
    CHECK(to.frames == frames);
  }
}

TEST_CASE_FIXTURE(LinkRig, "an inline frame is released at once, but never ahead of an earlier frame") {
  End& end = connect(listen(at(kRail0)), 4).dialler;
  end.send({"small"});
  CHECK(end.link->completed() == 2);
  end.send({std::string(kFrame, 'x')});
  end.send({"small"});
  CHECK(end.link->completed() == 2);
  until([&] { return end.releases > 0; });
  CHECK(end.link->completed() == 4);
}

TEST_CASE_FIXTURE(LinkRig, "pipelined READs land in order, in both directions") {
  const Pair pair = connect(listen(at(kRail0)));
  for (const auto& ends : {std::pair{&pair.dialler, &pair.acceptor}, {&pair.acceptor, &pair.dialler}}) {
    End& reader = *ends.first;
    REQUIRE(reader.link->can_read());
    constexpr std::size_t kTotal = kMaxReads * kFirstReadBytes;
    MemoryRange& source =
        ends.second->regions.emplace_back(*ends.second->link->domain(), kTotal, Access::read_source);
    MemoryRange& target = reader.regions.emplace_back(*reader.link->domain(), kTotal, Access::read_target);
    platform->fill_random(source.bytes);
    std::vector<Read> reads;
    for (std::size_t offset = 0; offset < kTotal; offset += kFirstReadBytes) {
      reads.push_back({target.slice(offset, kFirstReadBytes),
                       reinterpret_cast<std::uintptr_t>(&source.bytes[offset]), source.pin->remote_key});
    }
    reader.link->read(reads);
    until([&] { return reader.reads == kMaxReads; });
    CHECK((target.bytes == source.bytes));
  }
  exchange(pair);
}

TEST_CASE_FIXTURE(LinkRig, "short READs that share completions are each counted") {
  const Pair pair = connect(listen(at(kRail0)));
  End& reader = pair.dialler;
  constexpr std::size_t kBytes = 40 << 10;
  constexpr std::size_t kTotal = kMaxReads * kBytes;
  MemoryRange& source =
      pair.acceptor.regions.emplace_back(*pair.acceptor.link->domain(), kTotal, Access::read_source);
  MemoryRange& target = reader.regions.emplace_back(*reader.link->domain(), kTotal, Access::read_target);
  // Uneven batches, until every slot of the send queue has been used.
  for (const unsigned count : {1U, kMaxReads, 2U, 7U, kMaxReads, 8U, kMaxReads, 13U}) {
    platform->fill_random(source.bytes);
    std::vector<Read> reads;
    for (std::size_t offset = 0; offset < count * kBytes; offset += kBytes) {
      reads.push_back({target.slice(offset, kBytes), reinterpret_cast<std::uintptr_t>(&source.bytes[offset]),
                       source.pin->remote_key});
    }
    reader.reads = 0;
    reader.link->read(reads);
    until([&] { return reader.reads >= count; });
    CHECK(reader.reads == count);
    CHECK(std::memcmp(target.bytes.data(), source.bytes.data(), count * kBytes) == 0);
  }
  exchange(pair);
}

TEST_CASE_FIXTURE(LinkRig, "frame memory cannot be read by the peer") {
  const Pair pair = connect(listen(at(kRail0)));
  MemoryRange& frames = pair.acceptor.regions.front();
  MemoryRange& target =
      pair.dialler.regions.emplace_back(*pair.dialler.link->domain(), kFrame, Access::read_target);
  const Read read{target.slice(0, 8), reinterpret_cast<std::uintptr_t>(frames.bytes.data()),
                  frames.pin->remote_key};
  pair.dialler.link->read({&read, 1});
  fault_of(pair.dialler);
  CHECK(pair.dialler.reads == 0);
}

TEST_CASE_FIXTURE(LinkRig, "neither end reads when either has remote_read off") {
  SUBCASE("the dialler") { client.config.remote_read = false; }
  SUBCASE("the acceptor") { server.config.remote_read = false; }
  const Pair pair = connect(listen(at(kRail0)));
  CHECK_FALSE(pair.dialler.link->can_read());
  CHECK_FALSE(pair.acceptor.link->can_read());
  exchange(pair);
}

TEST_CASE_FIXTURE(LinkRig, "a rejection, a dropped request, a foreign listener and no listener all differ") {
  const SocketAddress address = listen(at(kRail0));
  End& rejected = dial(address);
  request_of(rejected)->reject(bytes_of("because"));
  until([&] { return rejected.rejection.has_value(); });
  CHECK(rejected.rejection->starts_with("because"));

  End& dropped = dial(address);
  request_of(dropped).reset();
  CHECK(fault_of(dropped).cause == Cause::disconnected);

  End& puzzled = dial(address);
  request_of(puzzled)->reject({});
  // An iWARP NIC reports an absent listener by the same reset, so there the dial must go on.
  CHECK(fault_of(puzzled).cause == (on_iwarp() ? Cause::nobody_listening : Cause::foreign_peer));
  check_mentions(puzzled.fault->text, {"not verbline"});

  listener.reset();
  CHECK(fault_of(dial(address)).cause == Cause::nobody_listening);
}

TEST_CASE_FIXTURE(LinkRig, "frames that arrived before a disconnect are delivered before it is reported") {
  const Pair pair = connect(listen(at(kRail0)), 100);
  pair.dialler.send(numbered_frames(100, {100}));
  while (pair.dialler.link->completed() < 101) client.port->poll();
  pair.dialler.link->retire();
  while (pair.dialler.link) client.port->poll();
  CHECK(fault_of(pair.acceptor).cause == Cause::disconnected);
  CHECK(pair.acceptor.frames.size() == 100);
}

// Soft-iWARP gives the next queue pair the same number.
TEST_CASE_FIXTURE(LinkRig, "completions that outlive their queue pair do not reach the next one") {
  constexpr unsigned kFrames = 8;
  const SocketAddress address = listen(at(kRail0));
  const Pair old = connect(address, kFrames);
  End& dialler = dial(address);
  auto request = request_of(dialler);
  old.dialler.send(std::vector(kFrames, std::string(100, 'x')));
  client_alone_until([&] { return old.dialler.link->completed() == 1 + kFrames; });
  old.acceptor.link->retire();
  REQUIRE(request);
  End& acceptor = answer(std::move(request));
  client_alone_until([&] { return dialler.answer || dialler.fault; });
  exchange(greet({dialler, acceptor}));
  CHECK(old.acceptor.frames.empty());
}

TEST_CASE_FIXTURE(LinkRig, "a queue pair ends through the error state, never through SQD") {
  states_requested = 0;
  const Pair pair = connect(listen(at(kRail0)));
  retire(pair.dialler);
  fault_of(pair.acceptor);
  retire(pair.acceptor);
  CHECK((states_requested & (1U << IBV_QPS_ERR)) != 0);
  CHECK((states_requested & (1U << IBV_QPS_SQD)) == 0);
}

TEST_CASE_FIXTURE(LinkRig, "the first error is reported, not the flushes behind it") {
  End& end = connect(listen(at(kRail0)), 0).dialler;
  end.send(numbered_frames(10, {100}));
  const Fault fault = fault_of(end);
  CHECK(fault.text.find("lush") == std::string::npos);
  if (!on_iwarp()) check_mentions(fault.text, {"status 13", "stopped taking frames", "MTU"});
}

TEST_CASE_FIXTURE(LinkRig, "a link retires at every step of its handshake") {
  const SocketAddress address = listen(at(kRail0));
  for (int turn = 0; turn < 12; ++turn) {
    End& end = dial(address.with_port(1));
    std::this_thread::sleep_for(turn * 1ms);
    retire(end);
  }
  End& waiting = dial(address);
  auto late = request_of(waiting);
  retire(waiting);
  exchange(connect(address));  // the unanswered request holds nothing up
  late->reject(bytes_of("too late"));
}

TEST_CASE_FIXTURE(LinkRig, "more links than a completion queue holds get another, and none overruns") {
  const SocketAddress address = listen(at(kRail0));
  std::vector<Pair> pairs{connect(address)};
  const long before = event_descriptors();
  while (pairs.size() < 24) pairs.push_back(connect(address, kFirstDepth / 4));
  CHECK(event_descriptors() == before + 2);
  for (const Pair& pair : pairs) exchange(pair);

  // Room comes back, and what old links left in a queue reaches none of the new ones.
  for (const Pair& pair : pairs) pair.dialler.link->retire();
  for (const Pair& pair : pairs) fault_of(pair.acceptor);
  for (const Pair& pair : pairs) retire(pair.acceptor);
  for (int link = 0; link < 32; ++link) exchange(connect(address));
  CHECK(event_descriptors() == before + 2);
}

TEST_CASE_FIXTURE(LinkRig, "a port in use and an address that is not ours each have their own error") {
  const SocketAddress address = listen(at(kRail0));
  CHECK(listen_error(*this, address).errc() == Errc::address_in_use);
  CHECK(listen_error(*this, at("0.0.0.0", address.port())).errc() == Errc::address_in_use);
  CHECK(listen_error(*this, at("192.0.2.99")).errc() == Errc::bad_address);
  const Error loopback = listen_error(*this, at("127.0.0.1"));
  CHECK(loopback.errc() == Errc::no_device);
  check_mentions(loopback.what(), {kRail0, kRail1});
  const Fault fault = fault_of(dial(at("127.0.0.1", address.port())));
  CHECK(fault.cause == Cause::unusable);
  check_mentions(fault.text, {kRail0, kRail1});
}

// On iWARP, TCP times its own attempts.
TEST_CASE_FIXTURE(LinkRig, "ack_timeout overrides what link_timeout gives, at each end for itself" *
                               doctest::test_suite("roce-nics")) {
  const SocketAddress address = listen(at(kRail0));
  const auto timeouts_of_a_link = [&] {
    timeouts_requested = 0;
    exchange(connect(address));
    return timeouts_requested.load();
  };
  // An attempt lasts 4.096 us times two to the exponent, and there are seven.
  client.config.link_timeout = server.config.link_timeout = 4s;
  CHECK(timeouts_of_a_link() == 1U << 17);
  client.config.ack_timeout = 2s;
  CHECK(timeouts_of_a_link() == (1U << 19 | 1U << 17));
  server.config.ack_timeout = 200ms;
  CHECK(timeouts_of_a_link() == (1U << 19 | 1U << 16));
}

TEST_CASE_FIXTURE(LinkRig, "a deep link holds as many receives and frames as its depth") {
  constexpr unsigned kDepth = 1024;
  // These keep their slots: the first frame, and on Soft-iWARP as many prods as the handshake had time for.
  constexpr unsigned kMostUnsignalled = kFirstDepth / 4;
  const Pair pair = connect_at_depth(*this, listen(at(kRail0)), kDepth, kDepth);
  const auto frames = numbered_frames(kDepth, {100, 8, 2000});
  for (const Pair& way : {pair, Pair{pair.acceptor, pair.dialler}}) {
    REQUIRE(way.dialler.link->depth() == kDepth);
    const std::uint64_t before = way.dialler.link->completed();
    const unsigned long posted = checker::count("requests");
    way.dialler.send(frames);
    CHECK(checker::count("requests") - posted >= kDepth / 2 - kMostUnsignalled);
    until([&] {
      return way.acceptor.frames.size() == kDepth && way.dialler.link->completed() == before + kDepth;
    });
    CHECK((way.acceptor.frames == frames));
  }
}

TEST_CASE_FIXTURE(LinkRig, "the deepest link works beside a shallow one") {
  const SocketAddress address = listen(at(kRail0));
  const Pair shallow = connect(address);
  const Pair deep = connect_at_depth(*this, address, kMaxDepth);
  CHECK(deep.dialler.link->depth() == kMaxDepth);
  CHECK(deep.acceptor.link->depth() == kMaxDepth);
  CHECK(shallow.dialler.link->depth() == kFirstDepth);
  exchange(deep);
  exchange(shallow);
}

TEST_SUITE_END();

}  // namespace verbline::test
