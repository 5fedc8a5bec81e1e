#pragma once
#include <map>

#include "runtime/connect/way_order.hpp"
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
  TimePoint last_fall{};  // to TCP, after RDMA had had its time
};
using DialQueues = std::map<std::string, DialQueue>;

// Decides which address to try next, and when: rounds over the candidates, with name look-ups before a round,
// capped and jittered backoff after it, and a queue shared with the thread's other dials to the same peer.
class Dialler : public ListHook<>, Immovable {
 public:
  class Client : public Interface {
   public:
    virtual void dial(const Candidate&) = 0;  // answered by attempt_failed() or attempt_succeeded()
    virtual void on_lookup_succeeded(const std::string& host) = 0;
    virtual void on_lookup_failed(const std::string& host, const Error&) = 0;
    virtual bool on_round_failed() = 0;  // whether to go on
  };

  Dialler(Loop&, DialQueues&, Client&, Supervisor&, DialPlan, std::string peer);
  ~Dialler();

  void start() { begin_round(); }
  void attempt_failed();
  void note_blackholed(unsigned links) { blackholed_links_ = links; }   // lengthens this round's backoff
  void attempt_succeeded(std::uint8_t offers, std::uint16_t tcp_port);  // as WayOrder and DialPlan take them
  // After a link that was up. It starts with the next address: at once, unless links keep dying unused.
  void redial(bool link_was_useful, unsigned blackholed_links);
  // Forgets the round in progress and any backoff. With an attempt running, the new round follows it.
  void restart_round();
  void stop();
  void refresh_sources();

  const Candidate& current() const { return round_[next_ - 1]; }
  bool current_has_worked() const { return order_.leads_to_peer(current()); }
  std::size_t ways_before_tcp() const {
    return next_ <= ways_before_tcp_ ? ways_before_tcp_ : 0;
  }  // if the current is one of them
  WayOrder& order() { return order_; }
  const DialPlan& plan() const { return plan_; }
  DialQueue& queue() { return queue_; }
  std::size_t attempts_left() const { return round_.size() - next_ + 1; }
  // Whether only the queue holds it back, and that is moving.
  bool held_up_by_others() const;

 private:
  // Filled in by a helper thread.
  struct LookUp {
    std::vector<SocketAddress> found;
    std::optional<Error> error;
    std::atomic<bool> done{false};
  };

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
  void back_off();
  void pause(Duration);
  void pause_after_blackholed(unsigned links);

  Loop& loop_;
  DialQueues& queues_;
  Client& client_;
  DialPlan plan_;
  const std::string peer_;
  std::vector<std::shared_ptr<LookUp>> look_ups_;  // for each entry of the plan, while one runs
  DialQueue& queue_;

  std::shared_ptr<SourceLookUp> source_look_up_;
  TimePoint next_source_look_up_{};

  WayOrder order_;
  std::vector<Candidate> round_;
  std::size_t ways_before_tcp_ = 0;
  std::size_t next_ = 0;
  unsigned backoffs_ = 0;
  unsigned blackholed_links_ = 0;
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
