// The two transports against the contract of transport.hpp, without a runtime.
#include <deque>

#include "base/process/memory_file.hpp"
#include "tests/sockets/hosts.hpp"
#include "transport/transport.hpp"

namespace verbline::test {
namespace {

// One end of a link, and what has happened to it.
struct LinkEnd final : detail::LinkEvents {
  ~LinkEnd() override { link->retire(); }
  void on_connected(detail::Bytes /*answer*/) override { connected = true; }
  void on_rejected(detail::Bytes /*rejection*/) override {}
  void on_frame(detail::Bytes frame) override {
    frames.note(frames.count(), has_pattern(detail::chars_of(frame), frame.size()));
    if (frames.count() == retire_at) link->retire();
  }
  void on_completed() override { last_released = link->completed(); }
  void on_read(unsigned count) override { reads += count; }
  void on_broken(detail::Fault cause) override { fault = std::move(cause); }
  void on_retired() override { retired = true; }

  void post(std::size_t count, std::size_t size) {
    static std::string bytes = pattern(64 * KiB);
    const auto all = std::as_writable_bytes(std::span(bytes)).first(size);
    link->post(std::vector(count, detail::OutFrame{{all.data(), 1}, all.subspan(1)}));
  }

  std::unique_ptr<detail::Link> link;
  Sequence frames;
  Number reads = 0;
  Number retire_at = 0;
  Number last_released = 0;
  std::optional<detail::Fault> fault;
  bool connected = false;
  bool retired = false;
};

// A TransportWorker, run by the test as a progress thread would run it.
struct WorkerDriver {
  WorkerDriver(detail::Platform& platform, detail::Transport& transport)
      : poller(platform.make_poller()), port(transport.make_worker(*poller)) {}

  void sleep() {
    do port->poll();
    while (!port->arm());
  }
  // Does nothing unless the Poller would have woken it.
  void run_if_woken() {
    if (!becomes_readable(poller->descriptor(), 0ms)) return;
    poller->wait(detail::kAtOnce);
    sleep();
  }

  std::unique_ptr<detail::Poller> poller;
  std::unique_ptr<detail::TransportWorker> port;
  std::deque<LinkEnd> ends;
};

class LinkBench : public World {
 public:
  explicit LinkBench(std::size_t links, std::unique_ptr<Fixture> fixture = each_transport())
      : World(std::move(fixture)) {
    const detail::Address address = detail::parse_addresses(fresh_address()).front();
    detail::Target target{{}, address.host};
    if (address.port != 0) target = {detail::SocketAddress::numeric(address.host, address.port).value()};
    Collected<std::unique_ptr<detail::ConnectRequest>> requests;
    const auto acceptor = transport_->listen(target, [&](auto request) { requests.add(std::move(request)); });
    while (near.ends.size() < links) {
      LinkEnd& dialled = near.ends.emplace_back();
      dialled.link = near.port->dial(target, detail::bytes_of("hello"), dialled);
      REQUIRE(sleepers_reach([&] { return requests.size() == 1; }));
      LinkEnd& accepted = far.ends.emplace_back();
      accepted.link = far.port->accept(std::move(requests.take().front()), {}, {}, accepted);
      REQUIRE(sleepers_reach([&] { return dialled.connected; }));
    }
    near.sleep();
    far.sleep();
  }

  bool sleepers_reach(const std::function<bool()>& goal) {
    return eventually([&] {
      near.run_if_woken();
      far.run_if_woken();
      return goal();
    });
  }

 private:
  std::shared_ptr<detail::Platform> platform_ = detail::make_system_platform();
  Config config_;
  detail::Log log_{*platform_, {}};
  std::unique_ptr<detail::Transport> transport_ =
      (properties().scheme == "shm" ? detail::make_shm_transport
                                    : detail::make_tcp_transport)({config_, *platform_, log_});

 public:
  WorkerDriver near{*platform_, *transport_};
  WorkerDriver far{*platform_, *transport_};
};

TEST_CASE("frames that do not fit are queued, and sleeping ends wake each other until all are released") {
  LinkBench bench(12);
  LinkEnd& sender = bench.near.ends[3];
  sender.post(detail::kFirstDepth, 64 * KiB);
  CHECK(sender.link->completed() < detail::kFirstDepth);
  CHECK(bench.sleepers_reach([&] { return bench.far.ends[3].frames.count() == detail::kFirstDepth; }));
  CHECK(bench.far.ends[3].frames.faults() == 0);
  CHECK(sender.last_released == detail::kFirstDepth);
  CHECK(bench.sleepers_reach([&] {
    return !becomes_readable(bench.near.poller->descriptor(), 0ms) &&
           !becomes_readable(bench.far.poller->descriptor(), 0ms);
  }));
}

TEST_CASE("a Port that only spins still hears an idle link beside a busy one") {
  LinkBench bench(12);
  for (Number round = 1; round <= 2; ++round) {
    for (int pass = 0; pass < 20'000; ++pass) {  // long enough for the others to count as idle
      if (pass % 100 == 0) bench.near.ends[0].post(1, 56);
      bench.far.port->poll();
    }
    bench.near.ends[7].post(1, 56);
    CHECK(bench.eventually([&] {
      bench.near.ends[0].post(1, 56);
      for (int pass = 0; pass < 100; ++pass) bench.far.port->poll();
      return bench.far.ends[7].frames.count() == round;
    }));
  }
}

TEST_CASE("a reader that only spins leaves its writer room, whatever sizes follow one another") {
  LinkBench bench(1, make_host_fixture("shm"));
  Number posted = 0;
  for (std::size_t tiny_frames = 0; tiny_frames < 10; ++tiny_frames) {
    for (std::size_t frame = 0; frame <= tiny_frames; ++frame) {
      bench.near.ends[0].post(1, frame == 0 ? 32 * KiB : 20);
      for (int pass = 0; pass < 4; ++pass) {
        bench.far.port->poll();
        bench.near.port->poll();
      }
      REQUIRE(bench.far.ends[0].frames.count() == ++posted);
    }
  }
}

TEST_CASE("frames posted before a link is retired arrive before its end does") {
  LinkBench bench(1);
  LinkEnd& leaver = bench.near.ends[0];
  LinkEnd& stayer = bench.far.ends[0];
  stayer.post(1, 100);  // never read
  leaver.post(100, 100);
  leaver.link->retire();
  for (int attempt = 0; attempt < 3; ++attempt) stayer.post(1, 100);  // into a closed socket
  REQUIRE(bench.sleepers_reach([&] { return leaver.retired && stayer.fault; }));
  CHECK(stayer.frames.count() == 100);
  CHECK(stayer.fault->cause == detail::Cause::disconnected);
  CHECK(leaver.frames.count() == 0);
}

TEST_CASE("a lent slab is read only within its bounds, and only while its owner has the link") {
  LinkBench bench(1, make_host_fixture("shm"));
  LinkEnd& owner = bench.near.ends[0];
  LinkEnd& reader = bench.far.ends[0];
  const auto slab = std::make_shared<detail::Descriptor>(detail::make_memory_file(4 * KiB));
  REQUIRE(pwrite(slab->get(), "bytes", 5, 100) == 5);
  const auto unsealed = std::make_shared<detail::Descriptor>(detail::make_memory_file(4 * KiB));
  REQUIRE(detail::finish_sealing(slab->get(), true));
  const std::uint32_t key = owner.link->lend(slab);
  CHECK_FALSE(reader.link->reaches(owner.link->lend(unsealed), 0, 1));
  CHECK(reader.link->reaches(key, 0, 4 * KiB));
  CHECK_FALSE(reader.link->reaches(key, 1, 4 * KiB));
  CHECK_FALSE(reader.link->reaches(key, UINT64_MAX, 2));
  for (const std::uint32_t forged : {0U, key + 2, key + 256}) CHECK_FALSE(reader.link->reaches(forged, 0, 1));

  std::array<std::byte, 5> landed{};
  const std::array read{detail::Read{{landed.data(), landed.size()}, 100, key}};
  reader.link->read(read);
  bench.far.sleep();
  CHECK(reader.reads == 1);
  CHECK(detail::chars_of(landed) == "bytes");

  reader.link->read(read);
  owner.link->retire();
  bench.far.sleep();
  REQUIRE(bench.sleepers_reach([&] { return reader.fault.has_value(); }));
  CHECK(reader.reads == 1);
}

TEST_CASE("a link that is retired inside on_frame delivers no further frame") {
  LinkBench bench(1);
  LinkEnd& receiver = bench.far.ends[0];
  receiver.retire_at = 3;
  bench.near.ends[0].post(10, 100);
  REQUIRE(bench.sleepers_reach([&] { return receiver.retired && bench.near.ends[0].fault; }));
  CHECK(receiver.frames.count() == 3);
  CHECK(!receiver.fault);
}

}  // namespace
}  // namespace verbline::test
