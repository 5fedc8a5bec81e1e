// Choosing among paths to a peer, and fitting what is sent to the one in use.
#include "runtime/link/dialling/dial_plan.hpp"
#include "runtime/link/dialling/path_table.hpp"
#include "runtime/protocol/backoff.hpp"
#include "runtime/protocol/flow/path_meter.hpp"
#include "runtime/protocol/frame_pieces.hpp"
#include "tests/unit/helpers.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

using Texts = std::vector<std::string>;

SocketAddress ip(const std::string& text) { return SocketAddress::numeric(text, 0).value(); }

Texts paths_of(const DialPlan& plan) {
  Texts paths;
  for (const Path& path : plan.paths()) paths.push_back(path.describe());
  return paths;
}

TEST_CASE("a backoff grows to its limit and stays there, and jitter takes at most half of it") {
  constexpr Backoff kBackoff{2ms, 100ms, 4};
  CHECK(kBackoff.pause(0) == 2ms);
  CHECK(kBackoff.pause(2) == 32ms);
  CHECK(kBackoff.pause(3) == 100ms);
  CHECK(kBackoff.pause(UINT32_MAX) == 100ms);
  CHECK(jittered(100ms, std::byte{0}) == 100ms);
  CHECK(jittered(100ms, std::byte{255}) > 50ms);
  CHECK(jittered(100ms, std::byte{255}) < 51ms);
}

TEST_CASE("an address that is given twice is one path") {
  CHECK(paths_of(DialPlan(parse_addresses("tcp://10.0.0.9:7,shm://a,tcp://10.0.0.9:7,shm://a"))) ==
        Texts{"tcp://10.0.0.9:7", "shm://a"});
}

TEST_CASE("a path that leaves by a bond carries a rail for each port, and no more") {
  const Config config;
  const auto platform = make_system_platform();
  PathTable paths(config, *platform, DialPlan(parse_addresses("rdma://10.0.0.9:7")));
  const auto link_up = [&] {
    paths.begin_round();
    paths.next(false);
    paths.handle_link_up(0, 0);
  };
  link_up();
  CHECK_FALSE(paths.next_rail({}));
  paths.handle_bond(0, 3);
  const RailId second = paths.next_rail({}).value().first;
  paths.handle_bond(second, 3);
  paths.set_other_sources({});
  CHECK(paths.next_rail({}));
  CHECK_FALSE(paths.next_rail({}));
  paths.handle_rail_gone(second, ExtraRail::Fate::broke, {});
  CHECK(paths.next_rail({}));
  link_up();
  CHECK_FALSE(paths.next_rail({}));
}

TEST_CASE("other sources are one address of each other NIC on the peer's subnet, or else on the route's") {
  const auto on = [](const char* interface, const std::string& address, bool up = true) {
    return InterfaceAddress{interface, ip(address), up, Cidr::parse(address + "/24").value()};
  };
  const std::vector own{on("a", "10.0.0.1"), on("a", "10.0.0.2"),        on("b", "10.0.0.3"),
                        on("b", "10.0.0.4"), on("c", "10.0.0.5", false), on("d", "10.0.1.1")};
  CHECK(other_sources(own, ip("10.0.0.9"), ip("10.0.0.1")) == std::vector{ip("10.0.0.3")});
  CHECK(other_sources(own, ip("10.9.9.9"), ip("10.0.0.3")) == std::vector{ip("10.0.0.1")});
  CHECK(other_sources(own, ip("10.0.1.9"), ip("10.0.1.1")).empty());
  CHECK(other_sources(own, ip("10.0.0.3"), ip("10.0.0.3")).empty());
}

TEST_CASE("chosen sources replace the route's, match the peer's IP version and rule out shared memory") {
  DialPlan plan(parse_addresses("10.0.0.9:7"));
  plan.dial_from({"10.0.0.3", "2001:db8::1", "10.0.0.1", "10.0.0.3"}, "peer");
  CHECK(paths_of(plan) == Texts{"rdma://10.0.0.9:7 from 10.0.0.3", "rdma://10.0.0.9:7 from 10.0.0.1",
                                "tcp://10.0.0.9:7 from 10.0.0.3", "tcp://10.0.0.9:7 from 10.0.0.1"});
  for (const Texts& bad : {Texts{""}, Texts{"eth0"}, Texts{"10.0.0.1:7"}, Texts(kMaxSources + 1, "10.0.0.1")})
    CHECK(errc_thrown_by([&] { plan.dial_from(bad, "peer"); }) == Errc::bad_address);
}

TEST_CASE("a frame with a tail is cut into pieces that join up to its records") {
  ByteVector head = from_hex("000000000000000000000000 0102030405");
  const ByteVector tail = from_hex("060708090a0b");
  Frame whole;
  whole.data = head.data();
  whole.size = static_cast<std::uint32_t>(head.size());
  whole.tail = tail;
  FrameCutter cutter;
  FrameJoiner joiner;
  for (std::uint32_t room = 1; room <= 12; ++room) {
    ByteVector bytes(sizeof(FrameHeader) + room);
    Frame piece;
    piece.data = bytes.data();
    Bytes joined;
    for (bool last = false; !last;) {
      last = cutter.cut(whole, piece, static_cast<std::uint32_t>(bytes.size()));
      joined = joiner.add(Bytes(bytes).first(piece.size).subspan(sizeof(FrameHeader)), last, 23);
    }
    CHECK(ByteVector(joined.begin(), joined.end()) == from_hex("0102030405060708090a0b"));
  }
  CHECK(errc_thrown_by([&] { joiner.add({}, true, 23); }) == Errc::malformed);
  CHECK(joiner.add(tail, false, 23).empty());
  CHECK(errc_thrown_by([&] { joiner.add(tail, false, 23); }) == Errc::malformed);
}

TEST_CASE("a queue does not pass for a long path, nor one burst for a shallow link") {
  PathMeter meter;
  TimePoint now{1s};
  std::uint64_t frames = 0;
  const auto carry = [&](std::uint64_t count, Duration round_trip) {
    meter.note_received(count << 13);
    meter.sample(now += 1ms, round_trip, frames += count, 0);
  };
  for (int sample = 0; sample < 9; ++sample) carry(1000, 10us);
  CHECK(meter.inbound_bytes() == 4 * (1000 << 13) / 100);
  CHECK_FALSE(meter.link_is_too_shallow());
  carry(128, 1ms);
  CHECK_FALSE(meter.link_is_too_shallow());
  carry(128, 1ms);
  carry(128, 1ms);
  CHECK(meter.link_is_too_shallow());
  CHECK(meter.choose_depth() == 1024);
  CHECK_FALSE(meter.link_is_too_shallow());
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
