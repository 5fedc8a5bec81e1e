#include "runtime/assembly.hpp"
#include "tests/conformance/fixture.hpp"
#include "tests/sim/machine/sim_transport.hpp"

namespace verbline::sim {
namespace {

class SimFixture final : public test::Fixture {
 public:
  SimFixture() : network_(world_, Fabric{.prompt_ends = true}), host_(network_.add_host()) {}

  Properties properties() const override { return {.scheme = "rdma", .reads = true}; }

  Runtime make_runtime(Config config, const test::WrapTransport& wrap) override {
    const auto platform = std::make_shared<SimPlatform>(network_, host_);
    return assemble_runtime(std::move(config), platform, [&](const TransportContext& /*context*/) {
      std::vector<std::unique_ptr<Transport>> transports;
      transports.push_back(
          wrap(std::make_unique<SimTransport>(network_, host_, *platform, std::make_shared<PinAccount>(),
                                              network_.fabric().transports().front())));
      return transports;
    });
  }

  std::string fresh_address() override {
    return fmt::format("rdma://{}", host_.devices[0].address.with_port(++port_).to_string());
  }
  Duration now() override { return world_.now().time_since_epoch(); }
  void sleep(Duration time) override { world_.run_for(time); }

 private:
  World world_{1};
  Network network_;
  Host& host_;
  std::uint16_t port_ = 7000;
};

}  // namespace
}  // namespace verbline::sim

std::unique_ptr<verbline::test::Fixture> verbline::test::make_fixture() {
  return std::make_unique<sim::SimFixture>();
}
