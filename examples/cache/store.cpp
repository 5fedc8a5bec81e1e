// A small cache store: an index that knows where each value lies, nodes that hold the values, and clients.
// A get is one RDMA read. Any node may be killed, which costs only the values that it held.
#include <csignal>
#include <cstring>
#include <iostream>
#include <map>

#include "store.hpp"

namespace store {
namespace {

using namespace std::chrono_literals;
using verbline::Endpoint;

void serve_until_stopped(const verbline::Listener& listener) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::cout << "listening on " << listener.address() << std::endl;
  int signal = 0;
  sigwait(&signals, &signal);
}

// All callbacks run on the one progress thread, so its tables need no lock.
void run_index(const char* address) {
  std::map<std::uint64_t, std::string> nodes;  // by endpoint
  std::map<std::string, Place> places;
  verbline::Runtime runtime;
  auto evictions = runtime.topic<std::string>("evictions");
  const auto evict = [&](auto is_gone) {
    std::erase_if(places, [&](const auto& entry) {
      return is_gone(entry.second) && (evictions.publish(entry.first), true);
    });
  };
  const auto joining =
      runtime.serve<std::string, void>("join", [&](auto& node) { nodes[node.sender().id()] = *node; });
  const auto placing = runtime.on<Place>("placed", [&](verbline::Message<Place>& fresh) {
    evict([&](const Place& old) { return old.node == fresh->node && old.offset == fresh->offset; });
    places[fresh->key] = *fresh;
  });
  const auto finding = runtime.serve<std::string, std::optional<Place>>(
      "find", [&](auto& key) { return places.contains(*key) ? std::optional(places[*key]) : std::nullopt; });
  const auto listing = runtime.serve<bool, std::vector<std::string>>("nodes", [&](auto& /*request*/) {
    std::vector<std::string> addresses;
    addresses.reserve(nodes.size());
    for (const auto& [id, node] : nodes) addresses.push_back(node);
    return addresses;
  });
  const auto watching = runtime.on_state_change([&](const Endpoint& peer, verbline::State state) {
    if (state < verbline::State::closed) return;
    if (const auto gone = nodes.extract(peer.id()))
      evict([&](const Place& place) { return place.node == gone.mapped(); });
  });
  serve_until_stopped(runtime.listen(address));
}

void run_node(const char* address, const char* index_address) {
  verbline::Runtime runtime;
  const verbline::Buffer arena = runtime.allocate(kSlotsPerNode * kValueBytes);
  const verbline::Share share = runtime.share(arena, verbline::Permit::read);
  const verbline::Listener listener = runtime.listen(address);
  const Endpoint index = runtime.connect(index_address);
  auto placed = index.outbox<Place>("placed");
  std::uint64_t puts = 0;
  const auto putting =
      runtime.serve<Put, Place>("put", [&, node = listener.address()](verbline::Request<Put, Place>& put) {
        if (put->value.size() != kValueBytes) throw std::invalid_argument("a value has the wrong size");
        Place place{put->key, node, share.remote(), puts++ % kSlotsPerNode * kValueBytes,
                    checksum_of(put->value)};
        std::memcpy(arena.data() + place.offset, put->value.data(), kValueBytes);
        placed.send(place);
        return place;
      });
  index.caller<std::string, void>("join").call(listener.address(), {5s});
  serve_until_stopped(listener);
  runtime.drain(5s);
}

class Client {
 public:
  explicit Client(const char* index_address) : index_(runtime_.connect(index_address)) {
    evictions_.wait_subscribed(5s);
  }

  bool get(const std::string& key, const verbline::Buffer& value) try {
    while (const auto evicted = evictions_.try_receive()) evictions += known_.erase(*evicted);
    const std::optional<Place> place = known_.contains(key) ? known_[key] : find_.call(key, {5s});
    if (!place) return false;
    Endpoint& node = nodes_[place->node];
    if (node.state() >= verbline::State::closed) node = runtime_.connect(place->node);
    node.read(value, place->arena, std::array{verbline::Extent{0, place->offset, kValueBytes}},
              {.timeout = 5s})
        .wait();
    known_[key] = *place;
    return checksum_of(value) == place->checksum;
  } catch (const verbline::Error&) {
    return false;  // its node has died
  }

  void put(const std::string& key, const verbline::Buffer& value) {
    known_[key] = put_.call({key, value}, {.timeout = 20s, .affinity = key, .idempotent = true});
  }

  verbline::Buffer make_value() { return runtime_.allocate(kValueBytes); }

  std::size_t evictions = 0;

 private:
  verbline::Runtime runtime_;
  Endpoint index_;
  verbline::Subscription<std::string> evictions_ = index_.subscribe<std::string>("evictions");
  verbline::Caller<std::string, std::optional<Place>> find_ =
      index_.caller<std::string, std::optional<Place>>("find");
  verbline::Group group_ =
      runtime_.group(index_.caller<bool, std::vector<std::string>>("nodes").call(true, {5s}));
  verbline::Caller<Put, Place> put_ = group_.caller<Put, Place>("put");
  std::map<std::string, Endpoint> nodes_;
  std::map<std::string, Place> known_;
};

// For each line of its input it asks for the same keys, and computes and puts those that are missing.
void run_client(const char* index_address) {
  Client client(index_address);
  const verbline::Buffer value = client.make_value();
  for (std::string line; std::getline(std::cin, line);) {
    int hits = 0;
    for (int number = 0; number < 48; ++number) {
      const std::string key = "prefix " + std::to_string(number);
      const bool is_hit = client.get(key, value);
      if (is_hit && value.data()[kValueBytes - 1] != static_cast<std::byte>(number))
        throw std::logic_error("a wrong value");
      hits += is_hit ? 1 : 0;
      std::memset(value.data(), number, kValueBytes);
      if (!is_hit) client.put(key, value);
    }
    std::cout << hits << " of 48 hit, after " << client.evictions << " evictions" << std::endl;
  }
}

}  // namespace
}  // namespace store

int main(int argc, char** argv) try {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (role == "index" && argc == 3) return store::run_index(argv[2]), 0;
  if (role == "node" && argc == 4) return store::run_node(argv[2], argv[3]), 0;
  if (role == "client" && argc == 3) return store::run_client(argv[2]), 0;
  std::cerr << "usage: verbline-store index ADDRESS | node ADDRESS INDEX | client INDEX\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "verbline-store: " << error.what() << '\n';
  return 1;
}
