// Hosts, their devices, the paths between them, and what may go wrong there.
#pragma once
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/address.hpp"
#include "base/bytes.hpp"
#include "tests/sim/machine/world.hpp"
#include "transport/transport.hpp"

namespace verbline::sim {

class SimLink;
class SimTransport;
struct Wire;

// Device `rail` of every host is on one subnet, and reaches only that subnet.
struct Device {
  SocketAddress address;
  bool present = true;
  bool has_rdma = true;  // else only TCP passes
  double speed = 1;      // of what it sends, in parts of the fabric's bandwidth
};

struct Host {
  std::string name;  // resolves to the address of each device
  std::vector<Device> devices;
  bool powered = true;
  std::vector<SimTransport*> transports{};
  std::size_t mtu = SIZE_MAX;  // a longer frame or READ, in or out, silences its link
  std::size_t rdma_mtu = SIZE_MAX;
  bool long_frames_fail = false;  // or ends it with an error
  // Changes each frame that leaves the host.
  std::function<void(ByteVector&)> tamper{};

  std::uint64_t boot_id = 0;
  bool knows_itself = true;         // else its processes get neither a mark nor a host id, as in a sandbox
  std::set<std::uint64_t> marks{};  // of the runtimes that live here

  // A proxy has one of these and a balancer several. It hands each dial to the same port of the next in turn.
  std::vector<Host*> backends{};
  std::size_t dials_forwarded = 0;
  bool refuses = false;  // every dial, as a proxy does while it restarts
};

// Each is "one in so many", or 0 for never.
struct Odds {
  std::size_t break_link = 0;  // for each frame, READ and handshake step
  std::size_t break_first_send = 0;
  std::size_t lose_handshake = 0;
  std::size_t delay_handshake = 0;
  std::size_t repeat_hello = 0;
  std::size_t delay = 0;  // of a transfer, a completion, a retirement or a thread
  std::size_t fail_pin = 0;
  std::size_t fail_queue_pair = 0;
  std::size_t fail_lookup = 0;
};

// What the network is made of.
struct Fabric {
  bool pins_memory = true;  // like verbs, with READ; otherwise like TCP, with tails
  std::uint32_t frame_bytes = 8 << 10;
  std::uint32_t wire_frame_bytes = 8 << 10;
  std::size_t inline_bytes = 64;  // frames up to this size may be released inside post()
  std::uint32_t push_rather_than_read = 0;
  bool posts_by_copy = false;
  Duration latency = 20us;
  Duration long_delay = 20ms;     // the most that Odds::delay adds
  Duration retry_budget = 500ms;  // how long a transfer is retried on a blocked path
  bool prompt_ends = false;       // the peer always learns at once that a link was retired
  // With pins_memory: if not 0, hosts have TCP as well, with frames of this size and tails up to four times
  // that.
  std::uint32_t tcp_frame_bytes = 0;
  unsigned max_depth = kMaxDepth;
  std::size_t largest_window = std::size_t{1} << 31;
  // With a bandwidth, each way of a link carries one thing at a time, which arrives `one_way` later.
  // `latency` is then only that of the hosts.
  double gigabits_per_second = 0;
  Duration one_way{};

  std::vector<Traits> transports() const;
  std::size_t path_bytes() const {  // that fill a round trip
    return static_cast<std::size_t>(gigabits_per_second / 8 *
                                    static_cast<double>((2 * one_way + 4 * latency).count()));
  }

  static Fabric rdma() { return {}; }
  static Fabric rdma_and_tcp() { return {.tcp_frame_bytes = 16 << 10}; }
  static Fabric stream() {
    return {.pins_memory = false, .frame_bytes = 16 << 10, .wire_frame_bytes = 64 << 10};
  }
};

struct Outage {
  static constexpr std::size_t kEveryRail = std::numeric_limits<std::size_t>::max();

  const Host* host = nullptr;
  const Host* other = nullptr;  // null: every other host
  std::size_t rail = kEveryRail;
  TimePoint until = kNever;
  bool only_rdma = false;
};

struct Traffic {
  std::uint64_t dials = 0;
  std::uint64_t frames = 0;
  std::uint64_t reads = 0;
  std::uint64_t breaks = 0;
};

class Network : Immovable {
 public:
  Network(World& world, const Fabric& fabric) : world_(world), fabric_(fabric) {}
  ~Network();

  World& world() { return world_; }
  const Fabric& fabric() const { return fabric_; }
  const Scope& scope() const { return scope_; }

  Host& add_host(std::size_t devices = 1);
  Host& add_proxy(std::vector<Host*> backends);
  Host* find_host(std::string_view name);
  struct Place {
    Host* host;
    std::size_t rail;
  };
  std::optional<Place> locate(const SocketAddress&);

  void block(const Outage& outage) { outages_.push_back(outage); }
  void unblock_all() { outages_.clear(); }
  bool blocked(const Wire&) const;
  void hang_up(const Host& proxy);  // both ends of each of its links see the link ended
  // Each name follows its host, and the links of both break.
  void swap_addresses(Host&, Host&);
  static void remove_rdma(Host&, std::size_t rail);
  static void restore_rdma(Host& host, std::size_t rail) { host.devices[rail].has_rdma = true; }
  static void remove_device(Host&, std::size_t rail);
  static void restore_device(Host& host, std::size_t rail) { host.devices[rail].present = true; }

  bool strikes(std::size_t Odds::*fault) { return world_.random().one_in(odds.*fault); }
  Duration transit_time();

  // Links are numbered from 1 in the order of their making, and listed until they are destroyed.
  std::uint64_t enrol(SimLink&);
  void strike_off(std::uint64_t link) { links_.erase(link); }
  const std::map<std::uint64_t, SimLink*>& links() const { return links_; }
  void break_any_link();
  std::uint32_t new_key() { return ++keys_; }

  Odds odds;
  Traffic traffic;

 private:
  bool blocked_between(const Host&, const Host&, const Wire&) const;

  World& world_;
  Fabric fabric_;
  std::deque<Host> hosts_;
  std::vector<Outage> outages_;
  std::map<std::uint64_t, SimLink*> links_;
  std::uint64_t links_made_ = 0;
  std::uint32_t keys_ = 0;
  Scope scope_;
};

}  // namespace verbline::sim
