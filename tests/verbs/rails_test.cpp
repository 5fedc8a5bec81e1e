// Which devices and rails carry a transfer, between two runtimes in one guest.
#include <sys/mman.h>

#include <verbline/verbline.hpp>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "tests/verbs/checker.hpp"
#include "tests/verbs/guest.hpp"

namespace verbline::test {
namespace {

// A memfd that stands for a GPU's memory.
class DeviceMemory : detail::Immovable {
 public:
  static constexpr std::size_t kBytes = 512 << 10;

  explicit DeviceMemory(char filling) {
    REQUIRE(write(file_.get(), std::string(kBytes, filling).data(), kBytes) == kBytes);
  }
  ~DeviceMemory() { munmap(nowhere_, kBytes); }

  Buffer lend_to(Runtime& runtime, std::vector<std::string> devices = {}) const {
    return runtime.register_memory(
        {static_cast<std::byte*>(nowhere_), kBytes}, {},
        {.cpu_access = false, .dmabuf_fd = file_.get(), .devices = std::move(devices)});
  }
  bool is_full_of(char filling) const {
    std::string bytes(kBytes, '?');
    return pread(file_.get(), bytes.data(), kBytes, 0) == kBytes && bytes == std::string(kBytes, filling);
  }

 private:
  detail::Descriptor file_ = detail::Descriptor::open([] { return memfd_create("device", MFD_CLOEXEC); });
  void* nowhere_ = mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

struct TwoRuntimes : detail::Immovable {
  static constexpr std::array kWhole{Extent{0, 0, DeviceMemory::kBytes}};

  ~TwoRuntimes() { checker::play(""); }

  // The first address gets the link that carries the frames.
  Endpoint connect(const std::vector<std::string>& hosts) {
    listener = owner.listen(
        detail::joined(hosts, ",", [](const std::string& host) { return "rdma://" + host + ":0"; }));
    Endpoint endpoint = mover.connect(listener.address());
    endpoint.wait_connected();
    return endpoint;
  }

  double rail_metric(std::string_view name, int rail) {
    const std::string metrics = mover.metrics();
    const std::size_t at = metrics.find(fmt::format("\nverbline_rail_{}{{device=\"{}\"", name, device(rail)));
    return at == std::string::npos ? 0 : std::stod(metrics.substr(metrics.find("} ", at) + 2));
  }

  const Config config{
      .spin = {}, .connect_timeout = std::chrono::seconds(60), .link_timeout = std::chrono::seconds(10)};
  const DeviceMemory theirs{'t'};
  const DeviceMemory ours{'o'};
  Runtime owner{config};
  Runtime mover{config};
  Listener listener;
};

}  // namespace

TEST_SUITE_BEGIN("roce-nics");

TEST_CASE_FIXTURE(TwoRuntimes, "memory that the first link's device does not take moves over another rail") {
  std::vector<std::string> their_devices;
  std::vector<std::string> our_devices;
  SUBCASE("that device has no dma-buf") { checker::play("bnxt_re"); }
  SUBCASE("the owner names the other") { their_devices = {device(1)}; }
  SUBCASE("the mover names the other") { our_devices = {device(1), "absent0"}; }
  const Share share = owner.share(theirs.lend_to(owner, their_devices), Permit::read_write);
  const Endpoint endpoint = connect({kRail0, kRail1});
  const DeviceMemory fresh('f');
  // The acceptor reads for a write, and has to ask for the rail.
  endpoint.write(fresh.lend_to(mover, our_devices), share.remote(), kWhole).wait();
  CHECK(theirs.is_full_of('f'));
  endpoint.replace_link();
  endpoint.read(ours.lend_to(mover, our_devices), share.remote(), kWhole).wait();
  CHECK(ours.is_full_of('f'));
  CHECK(rail_metric("read_bytes_total", 0) == 0);
  CHECK(rail_metric("read_bytes_total", 1) == DeviceMemory::kBytes);
}

TEST_CASE_FIXTURE(TwoRuntimes,
                  "a transfer fails with the reason if no rail has a device that takes its memory") {
  checker::play("bnxt_re");
  const Share share = owner.share(owner.allocate(DeviceMemory::kBytes), Permit::read);
  const Transfer read = connect({kRail0}).read(ours.lend_to(mover), share.remote(), kWhole);
  CHECK_THROWS_WITH_AS(read.wait(), doctest::Contains("rxe0 cannot register a dma-buf"), Error);
  CHECK_THROWS_WITH_AS(ours.lend_to(mover, {device(0)}), doctest::Contains("cannot register a dma-buf"),
                       Error);
  CHECK_THROWS_WITH_AS(ours.lend_to(mover, {"absent0"}), doctest::Contains("rxe0, rxe1"), Error);
}

// Only sysfs is made to say so, since Soft-RoCE does nothing special on a bond.
TEST_CASE_FIXTURE(TwoRuntimes, "a bond gets a rail for each port") {
  const Change bond(
      "cd /sys/class/net && mount -t tmpfs bond rail0 && mkdir rail0/bonding && echo 802.3ad 4 "
      ">rail0/bonding/mode && echo eth0 eth1 >rail0/bonding/slaves",
      "umount /sys/class/net/rail0");
  constexpr std::array kLarge{Extent{0, 0, 4 << 20}};  // a small read keeps to the first rail
  const Share share = owner.share(owner.allocate(kLarge[0].size), Permit::read);
  const Endpoint endpoint = connect({kRail0});
  const Buffer target = mover.allocate(kLarge[0].size);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (rail_metric("links", 0) < 2 && std::chrono::steady_clock::now() < deadline)
    endpoint.read(target, share.remote(), kLarge).wait();
  CHECK(rail_metric("links", 0) == 2);
}

TEST_SUITE_END();

}  // namespace verbline::test
