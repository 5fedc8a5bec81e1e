// A plug-in that uses RDMA from its constructor, and so inside dlopen. It listens at $PLUG_IN_ADDRESS.
#include <cstdlib>
#include <verbline/verbline.hpp>

namespace {

[[gnu::constructor]] void start_service() {
  using namespace std::chrono_literals;
  const verbline::Config config{.spin = 0s, .connect_timeout = 60s, .link_timeout = 15s};
  verbline::Runtime server(config);
  verbline::Runtime client(config);
  const verbline::Listener listener = server.listen(std::getenv("PLUG_IN_ADDRESS"));
  client.connect(listener.address()).wait_connected();
}

}  // namespace
