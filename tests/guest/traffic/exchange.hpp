// Traffic both ways with each peer. After the cue, both sides finish sending and the dialler closes.
#pragma once
#include <deque>
#include <memory>
#include <mutex>
#include <numeric>
#include <set>

#include "checker.hpp"
#include "sender.hpp"

namespace traffic {

class Exchange {
 public:
  Exchange(verbline::Runtime& runtime, Shared& shared) : runtime_(runtime), shared_(shared) {
    callbacks_.push_back(runtime.on<Small>(kLaneNames[kSmall], [this](auto& in) { check(in, kSmall); }));
    callbacks_.push_back(runtime.on<Bulk>(kLaneNames[kBulk], [this](auto& in) { check(in); }));
    callbacks_.push_back(runtime.on<Counts>("totals", [this](auto& in) { check(in); }));
    callbacks_.push_back(runtime.serve<Small, Small>(kLaneNames[kCalls], [this](auto& request) {
      check(request, kCalls);
      request.reply(small_message(~request->number));
    }));
    callbacks_.push_back(runtime.serve<Small, Small>(
        "unanswered", [this](auto& request) { unanswered_.push_back(std::move(request)); }));
    callbacks_.push_back(
        runtime.on_state_change([this](const verbline::Endpoint& endpoint, verbline::State state) {
          if (state >= verbline::State::closing)
            note(endpoint.peer_address() + " is " + std::string(to_string(state)));
          const std::lock_guard guard(mutex_);
          Peer& peer = find(endpoint);
          if (peer.connected_ms == 0 && state == verbline::State::connected) peer.connected_ms = now_ms();
          if (state == verbline::State::failed) peer.failed_ms = now_ms();
        }));
  }

  void listen(const std::string& address) { listener_ = runtime_.listen(address); }

  void dial(const std::string& address) {
    dialled_ms_ = now_ms();
    const verbline::Endpoint endpoint = runtime_.connect(address);
    const std::lock_guard guard(mutex_);
    find(endpoint);
  }

  void run(const Cue& cue, Status& status) {
    for (bool ended = false; !ended;) {
      if (cue.came()) shared_.stopping = true;
      {
        const std::lock_guard guard(mutex_);
        for (Peer& peer : peers_) advance(peer);
        ended = peers_.size() >= shared_.plan.peers &&
                std::ranges::all_of(peers_, [](const Peer& peer) { return peer.ended; });
        report_traffic(status);
        report_peers(status);
      }
      status.read_metrics(runtime_);
      status.write();
    }
  }

 private:
  struct Peer {
    Peer(verbline::Endpoint to, const Pattern& pattern) : endpoint(std::move(to)), checker(pattern) {}

    verbline::Endpoint endpoint;
    Checker checker;
    std::unique_ptr<Sender> sender;
    std::uint64_t connected_ms = 0;
    std::uint64_t failed_ms = 0;
    bool ended = false;
  };

  Peer& find(const verbline::Endpoint& endpoint) {
    const auto found = std::ranges::find(peers_, endpoint, &Peer::endpoint);
    return found != peers_.end() ? *found : peers_.emplace_back(endpoint, shared_.pattern);
  }

  template <class Incoming, class... Where>
  void check(Incoming& in, Where... lane) {
    if (!in) fail("a message did not decode");
    const std::lock_guard guard(mutex_);
    find(in.sender()).checker.take(lane..., *in);
  }

  void read_text(const std::stop_token& stop) {
    while (shared_.plan.hold_text && !shared_.stopping && !stop.stop_requested())
      std::this_thread::sleep_for(kTick);
    while (!stop.stop_requested()) text_.drain([this](auto& in) { check(in); }, kTick);
  }

  void advance(Peer& peer) {
    if (!peer.sender) peer.sender = std::make_unique<Sender>(runtime_, peer.endpoint, shared_);
    if (peer.ended || !peer.sender->done()) return;
    if (peer.failed_ms != 0) {
      peer.ended = true;
    } else if (peer.checker.has_everything()) {
      peer.ended = peer.endpoint.state() == verbline::State::closed;
      if (dialled_ms_ != 0) peer.endpoint.close(std::chrono::minutes(2));
    }
  }

  void report_traffic(Status& status) const {
    const auto sum = [this](auto of) {
      std::uint64_t total = 0;
      for (const Peer& peer : peers_) total += of(peer);
      return total;
    };
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const std::string name = kLaneNames[lane];
      status.set(name, sum([lane](const Peer& peer) { return peer.checker.tally().received[lane]; }));
      status.set(name + "_sent", sum([lane](const Peer& peer) { return peer.sender->sent(lane); }));
    }
    status.set("text_bytes_offered", sum([](const Peer& peer) { return peer.sender->text_bytes_offered(); }));
    status.set("bytes", sum([](const Peer& peer) { return peer.checker.tally().bytes; }));
    status.set("over_frame", sum([](const Peer& peer) { return peer.checker.tally().over_frame; }));
    status.set("over_push", sum([](const Peer& peer) { return peer.checker.tally().over_push; }));
    status.set("empty", sum([](const Peer& peer) { return peer.checker.tally().empty; }));
    status.set("recoveries", sum([](const Peer& peer) { return peer.endpoint.stats().recoveries; }));
    status.set("interrupted", sum([](const Peer& peer) { return peer.sender->interrupted(); }));
    status.set("flowing", sum([](const Peer& peer) {
                 return !peer.ended && peer.checker.tally().received[kBulk] > 2 ? 1U : 0U;
               }));
  }

  // Lists cover every peer; single values are those of the newest.
  void report_peers(Status& status) const {
    std::multiset<std::string> outcomes;
    std::multiset<std::string> schemes;
    for (const Peer& peer : peers_) {
      const auto error = peer.endpoint.error();
      const verbline::State state = peer.endpoint.state();
      outcomes.emplace(state == verbline::State::failed && error ? to_string(error->errc())
                                                                 : to_string(state));
      const std::string address = peer.endpoint.peer_address();
      schemes.insert(address.substr(0, address.find("://")));
      status.set("address", address);
      status.set("largest", peer.checker.tally().largest);
      status.set("longest_gap_ms", peer.checker.tally().longest_gap_ms);
      status.set("longest_lane_gap_ms", peer.checker.tally().longest_lane_gap_ms);
      status.set("failed_ms", std::max(peer.failed_ms, peer.sender->last_interrupted_ms()));
      if (dialled_ms_ != 0 && peer.connected_ms != 0)
        status.set("connect_ms", peer.connected_ms - dialled_ms_);
    }
    status.set("state", join(outcomes));
    status.set("schemes", join(schemes));
  }

  static std::string join(const std::multiset<std::string>& words) {
    std::string joined;
    for (const std::string& word : words) joined += (joined.empty() ? "" : ",") + word;
    return joined;
  }

  verbline::Runtime& runtime_;
  Shared& shared_;
  std::mutex mutex_;
  std::deque<Peer> peers_;
  std::uint64_t dialled_ms_ = 0;
  std::vector<verbline::Request<Small, Small>> unanswered_;
  verbline::Mailbox<Small> unread_ = runtime_.mailbox<Small>("unread", {.window_bytes = 1});
  verbline::Mailbox<std::string> text_ = runtime_.mailbox<std::string>(kLaneNames[kText]);
  std::vector<verbline::Registration> callbacks_;
  verbline::Listener listener_;
  std::jthread text_reader_{[this](const std::stop_token& stop) { read_text(stop); }};
};

}  // namespace traffic
