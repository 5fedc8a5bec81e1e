#include "tests/conformance/host_fixture.hpp"

#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "runtime/assembly.hpp"
#include "transport/transport.hpp"

namespace verbline::test {
namespace {

using namespace detail;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::runtime_error(fmt::format("set {}, or run this through ctest", name));
  return value;
}

// Below the ephemeral range, so that no dialler takes it before the test does.
std::string fresh_port_on(const std::string& host) {
  static std::uint16_t next_port = 21'000;
  while (next_port < 32'000) {
    const SocketAddress address = SocketAddress::numeric(host, next_port++).value();
    const auto probe =
        Descriptor::open([&] { return socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0); });
    if (bind(probe.get(), address.get(), address.size()) == 0) return address.to_string();
  }
  throw std::runtime_error(fmt::format("no port is free on {}", host));
}

class HostFixture final : public Fixture {
 public:
  explicit HostFixture(std::string scheme) : scheme_(std::move(scheme)) {}

  Properties properties() const override {
    if (scheme_ == "rdma") return {.scheme = scheme_, .reads = true, .slowness = 2, .thinning = 5};
    return {.scheme = scheme_, .reads = scheme_ == "shm"};
  }

  Runtime make_runtime(Config config, const WrapTransport& wrap) override {
    if (scheme_ == "rdma") {
      config.spin = Duration::zero();  // a software device needs the processor
      // Soft-iWARP sometimes leaves a new link silent, and only this limit ends that.
      config.link_timeout = std::min<Duration>(config.link_timeout, 10s);
    }
    return assemble_runtime(std::move(config), make_system_platform(), [&](const TransportContext& context) {
      const auto make = scheme_ == "shm"   ? make_shm_transport
                        : scheme_ == "tcp" ? make_tcp_transport
                                           : make_verbs_transport;
      std::vector<std::unique_ptr<Transport>> transports;
      transports.push_back(wrap(make(context)));
      return transports;
    });
  }

  std::string fresh_address() override {
    static unsigned names = 0;
    if (scheme_ == "shm") return fmt::format("shm://test-{}-{}", getpid(), ++names);
    if (scheme_ == "tcp") return fmt::format("tcp://{}", fresh_loopback_address());
    return fmt::format("{}://{}", scheme_, fresh_port_on(setting("VERBLINE_TEST_HOST")));
  }

  Duration now() override { return std::chrono::steady_clock::now().time_since_epoch(); }
  void sleep(Duration duration) override { std::this_thread::sleep_for(duration); }

 private:
  std::string scheme_;
};

}  // namespace

std::unique_ptr<Fixture> make_host_fixture(const std::string& scheme) {
  return std::make_unique<HostFixture>(scheme);
}

std::unique_ptr<Fixture> make_fixture() { return make_host_fixture(setting("VERBLINE_TEST_SCHEME")); }

std::string fresh_loopback_address() {
  const pid_t process = getpid();
  return fresh_port_on(
      fmt::format("127.{}.{}.{}", 64 + (process >> 16), (process >> 8) & 255, process & 255));
}

}  // namespace verbline::test
