// Peers that are not verbline, or that pretend to be.
#include <fcntl.h>
#include <sys/mman.h>

#include <random>

#include "tests/conformance/ordeals.hpp"
#include "tests/conformance/tampering.hpp"
#include "tests/sockets/hosts.hpp"
#include "transport/shm/segment.hpp"
#include "transport/socket/preamble.hpp"

namespace verbline::test {
namespace {

constexpr std::string_view kHttpRequest = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";

// A hello that a listener would accept.
detail::ByteVector genuine_hello(World& world) {
  const auto recorder = std::make_shared<Tampering>();
  Runtime runtime = world.runtime("recorder", {.tampering = recorder});
  runtime.connect(world.fresh_address());
  REQUIRE(world.eventually([&] { return recorder->hellos.size() > 0; }));
  runtime.shutdown(0s);
  return recorder->hellos.items().front();
}

// Gets as far as the answer, and returns what was attached to it.
detail::Descriptor pass_handshake(World& world, const RawSocket& socket) {
  REQUIRE(detail::send_preamble(socket.fd(), detail::PreambleKind::hello, genuine_hello(world)) == 0);
  detail::PreambleReader reader(detail::PreambleReader::Side::dialler);
  REQUIRE(
      world.eventually([&] { return reader.read(socket.fd()) == detail::PreambleReader::Status::complete; }));
  REQUIRE(reader.kind() == detail::PreambleKind::answer);
  return reader.take_attached();
}

// Copies bytes both ways until either end closes, and returns those from the dialler.
std::string relay(const RawSocket& dialler, const RawSocket& listener) {
  std::string recorded;
  while (true) {
    for (const RawSocket* from : {&dialler, &listener}) {
      if (!becomes_readable(from->fd(), 1ms)) continue;
      const std::string bytes = from->receive();
      if (bytes.empty()) return recorded;
      (from == &dialler ? listener : dialler).send(bytes);
      if (from == &dialler) recorded += bytes;
    }
  }
}

TEST_CASE("HTTP and random bytes are dropped with one log line, and cost a real peer nothing") {
  Pair pair({}, {}, each_transport());
  Feed stream(pair.endpoint, pair.server, "stream");
  for (Number round = 0; round < 200; ++round) {
    const RawSocket stranger = RawSocket::dial(pair.address);
    stranger.send(round % 2 == 0 ? std::string(kHttpRequest) : pattern(round * 20, round));
    stream.send(50);
    CHECK(stranger.receive().empty());
  }
  stream.check_all_arrive(pair);
  CHECK(pair.endpoint.stats().recoveries == 0);
  CHECK(pair.logged("GET /metrics") >= 1);
  CHECK(pair.logged("dropped a connection") <= 5);
}

TEST_CASE("a connection that stays silent, or stops halfway through its hello, is dropped in time") {
  Pair pair({[](Config& config) { config.link_timeout = 1s; }}, {}, each_transport());
  const RawSocket silent = RawSocket::dial(pair.address);
  const RawSocket hesitant = RawSocket::dial(pair.address);
  hesitant.send(detail::kPreambleMagic);
  pair.check_alive();
  CHECK(silent.receive().empty());
  CHECK(hesitant.receive().empty());
  CHECK(pair.logged("no hello within 1 s") == 1);
}

TEST_CASE("a crowd of silent connections holds few descriptors, and keeps nobody out") {
  Pair pair({}, {}, each_transport());
  pair.accepted();
  const std::size_t before = open_descriptors().size();
  std::vector<RawSocket> crowd;
  while (crowd.size() < 600) crowd.push_back(RawSocket::dial(pair.address));
  pair.check_alive(pair.client.connect(pair.address));
  CHECK(open_descriptors().size() - before - crowd.size() <= 256 + 2);
  CHECK(crowd.front().receive().empty());
}

TEST_CASE("dialling something that is not verbline says so") {
  World world(each_transport());
  const std::string address = world.fresh_address();
  const RawSocket listening = RawSocket::listen(address);
  Runtime client = world.runtime("client");
  for (const bool echoes : {false, true}) {
    const Endpoint endpoint = client.connect(address);
    const RawSocket server = listening.accept();
    server.send(echoes ? server.receive() : "HTTP/1.1 400 Bad Request\r\n\r\n");
    const Failure failure = world.failure_of(endpoint);
    CHECK(failure == Errc::version_mismatch);
    CHECK(failure.mentions(echoes ? "not verbline" : "HTTP/1.1 400"));
  }
}

TEST_CASE("a TCP peer that sends rubbish after its hello is cut off") {
  Pair pair({}, {}, make_host_fixture("tcp"));
  for (const std::string& rubbish :
       {std::string(4, '\0'), std::string(kHttpRequest), std::string("\1\0\0\0?", 5)}) {
    const RawSocket impostor = RawSocket::dial(pair.address);
    pass_handshake(pair, impostor);
    impostor.send(rubbish);
    impostor.await_close();
  }
  pair.check_alive();
  CHECK(pair.server_states.endpoints().size() == 1);
}

TEST_CASE("a whole recorded conversation, played again to a listener with a secret, delivers nothing") {
  const Setup secret{[](Config& config) { config.secret = "sesame"; }};
  Pair pair(secret, secret, make_host_fixture("tcp"));
  auto mailbox = pair.server.mailbox<Number>("orders");
  const std::string tap_address = pair.fresh_address();
  const RawSocket tap = RawSocket::listen(tap_address);
  const Endpoint tapped = pair.client.connect(tap_address);
  tapped.outbox<Number>("orders").send(1);
  tapped.close();
  const std::string recorded = relay(tap.accept(), RawSocket::dial(pair.address));
  CHECK(*mailbox.receive(pair.patience()) == 1);

  const RawSocket replayer = RawSocket::dial(pair.address);
  const std::size_t hello_bytes = detail::PreambleReader::kHeaderBytes +
                                  static_cast<std::uint8_t>(recorded[detail::PreambleReader::kSizeAt]);
  replayer.send(recorded.substr(0, hello_bytes));
  CHECK(replayer.receive().starts_with(detail::kPreambleMagic));
  replayer.send(recorded.substr(hello_bytes));
  replayer.await_close();
  pair.check_alive();
  CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
  CHECK(pair.server_states.endpoints().size() == 2);
}

TEST_CASE("shared memory that its owner could pull away is refused") {
  World world(make_host_fixture("shm"));
  const std::string address = world.fresh_address();
  const RawSocket listening = RawSocket::listen(address);
  Runtime client = world.runtime("client");
  constexpr int kSealed = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
  constexpr off_t kWhole = sizeof(detail::ShmSegment);
  struct Offer {
    std::string complaint;
    off_t size;
    int seals;
  };
  for (const Offer& offer :
       {Offer{"is missing", 0, 0}, Offer{"not sealed", kWhole, F_SEAL_GROW | F_SEAL_SEAL},
        Offer{"has 4096 bytes", 4096, kSealed}, Offer{"read-only", kWhole, kSealed | F_SEAL_WRITE},
        Offer{"layout 0", kWhole, kSealed}}) {
    const detail::Descriptor file(memfd_create("offer", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    REQUIRE(ftruncate(file.get(), offer.size) == 0);
    REQUIRE(fcntl(file.get(), F_ADD_SEALS, offer.seals) == 0);
    const Endpoint endpoint = client.connect(address);
    const RawSocket server = listening.accept();
    server.receive();
    detail::send_preamble(server.fd(), detail::PreambleKind::answer, {}, offer.size == 0 ? -1 : file.get());
    const Failure failure = world.failure_of(endpoint);
    CHECK(failure == Errc::version_mismatch);
    CHECK_MESSAGE(failure.mentions(offer.complaint), failure);
  }
}

TEST_CASE("a peer that scribbles over shared memory harms nobody else") {
  Pair pair({}, {}, make_host_fixture("shm"));
  Feed stream(pair.endpoint, pair.server, "stream");
  std::mt19937 random(1);
  for (Number round = 0; round < 30; ++round) {
    const RawSocket impostor = RawSocket::dial(pair.address);
    const detail::Descriptor file = pass_handshake(pair, impostor);
    CHECK(ftruncate(file.get(), 0) != 0);
    const auto segment = std::get<detail::MappedSegment>(detail::adopt_segment(file.get()));
    segment->to_dialler.read_position = Number{random()} << round;
    detail::Ring& ring = segment->to_acceptor;
    std::memcpy(ring.frame_at(0), pattern(64 * KiB, round).data(), 64 * KiB);
    const auto size = static_cast<std::uint32_t>(random() >> round | 1);
    ring.header_at(0) = std::bit_cast<Number>(detail::SlotHeader{detail::SlotHeader::tag_for(0), size});
    impostor.send(pattern(1000));
    stream.send(50);
    impostor.await_close();
  }
  stream.check_all_arrive(pair);
  CHECK(pair.endpoint.stats().recoveries == 0);
}

}  // namespace
}  // namespace verbline::test
