// One server of the replicated key-value service. It has no retry or duplicate check, and needs none: a call
// runs exactly once however often links break. Puts wait while the next server restarts. SIGUSR1 breaks all
// its links, as a drill.
#include <atomic>
#include <csignal>
#include <deque>
#include <iomanip>
#include <iostream>
#include <map>

#include "protocol.hpp"

namespace kv {
namespace {

using PutRequest = verbline::Request<Put, Version>;
using GetRequest = verbline::Request<std::string, Entry>;

// Runs inside Runtime::poll(), so it needs no lock.
class Server {
 public:
  // The last server of a chain has no `next_address`.
  Server(verbline::Runtime& runtime, const char* next_address)
      : states_(runtime.on_state_change([this](const auto& peer, auto state) { track(peer, state); })),
        puts_(runtime.serve<Put, Version>("put", [this](PutRequest& request) { put(request); })),
        gets_(runtime.serve<std::string, Entry>("get", [this](GetRequest& request) { get(request); })) {
    if (next_address == nullptr) return;
    next_.emplace();
    dialling_ = runtime.keep_connected(next_address, [this](const verbline::Endpoint& next) {
      next_ = next.caller<Put, Version>("put");
      next_->on_writable([this] { pass_on(); });
      pass_on();
    });
  }

  void break_links() const {
    for (const auto& [id, peer] : peers_) peer.replace_link();
  }
  std::uint64_t recoveries() const { return recoveries_; }

 private:
  void get(GetRequest& request) const {
    const auto found = entries_.find(*request);
    request.reply(found == entries_.end() ? Entry{} : found->second);
  }

  void put(PutRequest& request) {
    for (const auto& [name, value] : request.metadata())
      if (name == "traceparent") std::cout << "put in trace " << std::quoted(value) << std::endl;
    if (!next_) return commit(request, entries_[request->key].version + 1);
    waiting_.push_back(std::make_shared<PutRequest>(std::move(request)));
    pass_on();
  }

  // The queue is bounded: an unanswered request holds its sender's credit, and goes when its sender does.
  void pass_on() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const auto request = waiting_.front();
      if (request->stop_token().stop_requested()) continue;
      const verbline::CallOptions options{request->remaining(), request->metadata()};
      const auto result = next_->try_call(**request, options, [this, request](auto& version) {
        version ? commit(*request, *version) : request->fail(version.error().what());
      });
      if (result != verbline::SendResult::sent) return;
    }
  }

  void commit(PutRequest& request, Version version) {
    Entry& entry = entries_[request->key];
    if (version > entry.version) entry = {version, request->value};  // shares the Buffer: no copy
    request.reply(version);
  }

  void track(const verbline::Endpoint& peer, verbline::State state) {
    if (state == verbline::State::connected) peers_[peer.id()] = peer;
    if (state == verbline::State::recovering) ++recoveries_;
    if (state == verbline::State::closed || state == verbline::State::failed) peers_.erase(peer.id());
  }

  std::map<std::string, Entry> entries_;
  std::map<std::uint64_t, verbline::Endpoint> peers_;
  std::uint64_t recoveries_ = 0;
  std::deque<std::shared_ptr<PutRequest>> waiting_;
  std::optional<verbline::Caller<Put, Version>> next_;
  verbline::Registration states_;  // last, so that the callbacks end before what they use
  verbline::Registration puts_;
  verbline::Registration gets_;
  verbline::Registration dialling_;
};

std::atomic<bool> stop_wanted;
std::atomic<bool> drill_wanted;

}  // namespace
}  // namespace kv

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3 || argv[1][0] == '-') {
    std::cerr << "usage: verbline-kv-server ADDRESS [ADDRESS_OF_NEXT_REPLICA]\n";
    return 2;
  }
  std::signal(SIGINT, [](int) { kv::stop_wanted = true; });
  std::signal(SIGTERM, [](int) { kv::stop_wanted = true; });
  std::signal(SIGUSR1, [](int) { kv::drill_wanted = true; });

  verbline::Runtime runtime({.threads = 0, .keys = kv::keys()});
  kv::Server server(runtime, argc == 3 ? argv[2] : nullptr);
  const auto listener = runtime.listen(argv[1]);
  std::cout << "listening on " << listener.address() << std::endl;
  while (!kv::stop_wanted) {
    runtime.poll(std::chrono::milliseconds(100));
    if (kv::drill_wanted.exchange(false)) server.break_links();
  }
  runtime.shutdown();  // while the server, which the calls in flight refer to, still exists
  std::cout << "rode out " << server.recoveries() << " broken links\n";
} catch (const std::exception& error) {
  std::cerr << "verbline-kv-server: " << error.what() << '\n';
  return 1;
}
