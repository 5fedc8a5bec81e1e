// An application on a Node: it follows its endpoints' states and accounts for its Buffers.
#pragma once
#include <deque>
#include <functional>
#include <map>

#include "tests/sim/machine/node.hpp"
#include "tests/sim/workload/payload.hpp"

namespace verbline::sim {

constexpr bool is_final(State state) { return state == State::closed || state == State::failed; }

// What the application was told about one endpoint.
struct Peer {
  Endpoint endpoint;
  State state = State::connecting;
  bool was_connected = false;
  TimePoint ended = kNever;
};

class Process : public Node {
 public:
  Process(Network&, Host&, Config, std::size_t pin_limit = SIZE_MAX);

  Peer& connect(std::string_view address, const ConnectOptions& options = {}) {
    return peer(runtime().connect(address, options));
  }
  Peer& peer(const Endpoint&);
  std::map<std::uint64_t, Peer>& peers() { return peers_; }
  std::function<void(Peer&, bool first_connection)> on_change;

  // From the pool or from the application's own memory, whole or as a slice. It is wiped on release.
  Buffer make_buffer(Label, std::size_t size);
  std::size_t unreleased_buffers() const { return *unreleased_; }
  // A few payloads are kept for a while, checked again when they go, and enclosed in other messages.
  void keep(const Buffer&);
  std::vector<Buffer> some_kept();
  void drop_kept();

 private:
  void observe(const Endpoint&, State);
  std::function<void()> wipe_on_release(std::span<std::byte>);
  void drop_oldest_kept();

  std::map<std::uint64_t, Peer> peers_;
  std::shared_ptr<std::size_t> unreleased_ = std::make_shared<std::size_t>();
  std::deque<Buffer> kept_;
  Registration watching_;
};

bool is_some_payload(const Buffer&);

}  // namespace verbline::sim
