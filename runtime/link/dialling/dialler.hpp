#pragma once
#include <map>

#include "runtime/link/dialling/name_look_up.hpp"
#include "runtime/link/dialling/path_table.hpp"
#include "runtime/progress/loop.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Dialler;

// The dials of one thread to one peer. Only a few run at once, so that they do not time each other out.
struct DialQueue {
  List<Dialler> waiting;
  unsigned running = 0;
  unsigned users = 0;
  unsigned probes = 0;
  TimePoint last_success{};
  TimePoint last_fall{};  // when a dial last came up on TCP because every RDMA path had failed
};
using DialQueues = std::map<std::string, DialQueue>;

// Runs the PathTable's rounds for a session's link. It looks names up before a round, waits out the pause
// after one, and takes turns with the thread's other dials to the same peer.
class Dialler : public ListHook<>, Immovable {
 public:
  class Client : public Interface {
   public:
    virtual void dial(const Path&) = 0;  // answered by attempt_failed() or attempt_succeeded()
    virtual void on_lookup_succeeded(const std::string& host) = 0;
    virtual void on_lookup_failed(const std::string& host, const Error&) = 0;
    virtual bool on_round_failed() = 0;  // returns whether to go on
  };

  Dialler(Loop&, const Config&, DialQueues&, Client&, Supervisor&, DialPlan, std::string peer);
  ~Dialler();

  void start() { begin_round(); }
  void attempt_failed();
  void attempt_succeeded(std::uint8_t offers, std::uint16_t rdma_port);  // takes these from the peer's answer
  void redial(bool link_was_useful, unsigned blackholed_links);          // follows a link that was up
  // Forgets the round in progress and any backoff. With an attempt running, the new round follows it.
  void restart_round();
  void stop();
  void refresh_sources();

  PathTable& paths() { return paths_; }
  const PathTable& paths() const { return paths_; }
  const Path& current() const { return paths_.current(); }
  DialQueue& queue() { return queue_; }
  const Config& config() const { return config_; }
  // Says whether this dial is late only because it waited in the queue, and the queue is still moving.
  bool held_up_by_others() const;

 private:
  // Filled in by a helper thread.
  struct SourceLookUp {
    DialPlan::Sources found;
    std::atomic<bool> done{false};
  };

  void begin_round();
  void on_looked_up();
  bool looking_up() const;
  void run_round();
  void try_next();
  void dial_next();
  void take_turn();
  void leave_turn();
  void back_off(Duration pause);

  Loop& loop_;
  const Config& config_;
  DialQueues& queues_;
  Client& client_;
  PathTable paths_;
  const std::string peer_;
  std::vector<std::shared_ptr<NameLookUp>> look_ups_;  // for each entry of the plan, while one runs
  DialQueue& queue_;

  std::shared_ptr<SourceLookUp> source_look_up_;
  TimePoint next_source_look_up_{};

  bool awaiting_names_ = false;
  bool has_turn_ = false;
  bool waited_for_turn_ = false;
  bool restart_ = false;
  bool stopped_ = false;

  Timer backoff_;
  Timer lookup_patience_;
  Job turn_;
  RemoteWaker looked_up_;
};

}  // namespace verbline::VERBLINE_ABI::detail
