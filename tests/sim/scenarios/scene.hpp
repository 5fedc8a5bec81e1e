// The stage for a scenario: a server and a client, connected, with Config's real timeouts.
#pragma once
#include <doctest/doctest.h>

#include "tests/sim/workload/cluster.hpp"

namespace verbline::sim {

inline constexpr std::size_t kKiB = 1 << 10;
inline constexpr std::size_t kMiB = 1 << 20;

// Recovery_timeout + 2 x (heartbeat + link_timeout), for the default Config.
inline constexpr Duration kLossBound = 44s;

struct Setting {
  std::uint64_t seed = 1;
  Fabric fabric{};
  std::size_t rails = 1;
  Config server{.spin = 0s};
  Config client{.spin = 0s};
  std::size_t server_pin_limit = SIZE_MAX;
  std::string_view scheme{};  // to dial with, as in "rdma://"
};

// Both kinds of fabric, each with and without progress threads.
std::vector<Setting> every_setting();

class Scene : public Cluster {
 public:
  explicit Scene(const Setting&);

  struct Connection {
    Process& client;
    Endpoint dialled;
    Endpoint accepted;
  };
  Connection connect(Process& from) { return connect(from, server.host()); }
  Connection connect(Process& from, const Host& dialled_host);  // which must lead to the server
  Process& start_client() { return start(network.add_host(setting.rails), setting.client); }

  // To a new, open sink.
  Stream& upstream(const Connection&, const SinkPlan& = {}, const StreamPlan& = {});
  Stream& downstream(const Connection&, const SinkPlan& = {}, const StreamPlan& = {});
  // Waits until all that was offered has arrived, and returns how long that took.
  Duration deliver_all(Duration limit = 1min);
  // Closes every endpoint and checks that all memory and credit came back.
  void close_all();
  Errc wait_for_failure(const Endpoint&, Duration limit);

  const Setting setting;
  Process& server;
  Process& client;
  Listener listener;
  Connection link;
};

}  // namespace verbline::sim
