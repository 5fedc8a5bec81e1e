// One Topic and its subscribers. Each of them checks that every message either arrives or is reported
// missing.
#pragma once
#include "tests/sim/workload/stream.hpp"

namespace verbline::sim {

class Broadcast : Immovable {
 public:
  Broadcast(std::uint32_t id, Process& home, const TopicOptions&);

  Process& home() const { return home_; }
  std::size_t published() const { return sizes_.size(); }
  std::size_t delivered() const { return delivered_; }  // to all followers together
  std::size_t followers() const { return followers_.size(); }
  const std::optional<Error>& end_of(std::size_t follower) const { return followers_[follower].end; }
  bool has_all(std::size_t follower) const { return followers_[follower].next == published(); }
  bool settled() const;

  // Publishes with try_publish, and after `full` goes on only when on_writable says so.
  void offer(std::size_t size, std::size_t count);
  void close();
  std::size_t add_follower(Process&, const Endpoint&);  // returns its number
  void wait_subscribed(std::size_t follower, Duration timeout);
  void pause(std::size_t follower, Duration);
  void unsubscribe(std::size_t follower);
  void check_failures_have_causes() const;
  void drop_handles();

 private:
  struct Follower {
    Process& home;
    Endpoint endpoint;
    Subscription<Parcel> subscription;
    // Its first message, or the first that it misses, lies between these two.
    std::size_t earliest_start;
    std::optional<std::size_t> latest_start{};
    std::optional<std::size_t> next{};
    std::size_t pauses = 0;
    bool has_left = false;
    std::optional<Error> end{};
  };

  std::size_t start_of_history() const { return published() - std::min(published(), options_.history); }
  bool lacks_messages(const Follower&) const;
  bool may_have_filled_topic(const Follower&) const;
  void pump();
  void read(Follower&);
  void check_message(Follower&, const Message<Parcel>&);
  void check_end(const Follower&) const;

  const std::uint32_t id_;
  Process& home_;
  const TopicOptions options_;
  const std::string name_;
  std::deque<std::size_t> offers_;
  std::vector<std::size_t> sizes_;
  std::size_t delivered_ = 0;
  bool full_ = false;
  bool closed_ = false;
  std::deque<Follower> followers_;
  Topic<Parcel> topic_;
};

}  // namespace verbline::sim
