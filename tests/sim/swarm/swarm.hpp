// One seed's run: a few processes, random use of the whole API, and storms of faults with calm between them.
#pragma once
#include <map>
#include <set>

#include "tests/sim/swarm/settings.hpp"
#include "tests/sim/workload/cluster.hpp"

namespace verbline::sim {

struct RunSummary {
  std::uint64_t trace_hash = 0;
  std::uint64_t events = 0;
  std::uint64_t messages = 0;
  std::uint64_t calls = 0;
  std::uint64_t group_calls = 0;
  std::uint64_t published = 0;  // and received by a subscriber
  std::uint64_t recoveries = 0;
  std::uint64_t reads = 0;
};

class Swarm : Immovable {
 public:
  Swarm(std::uint64_t seed, bool tracing);
  ~Swarm() { cluster_.finish(); }
  RunSummary run();

 private:
  static constexpr std::uint16_t kPort = 7000;

  // A port of a host, and the process that listens there now.
  struct Site {
    Host* host;
    std::uint16_t port = kPort;
    Host* proxy = nullptr;     // that leads here
    bool uses_groups = false;  // and has no other endpoints
    Process* process = nullptr;
    Listener listener{};
  };
  // One endpoint.
  struct Route {
    Process* home;
    Process* remote;
    Peer* peer;
    bool may_move = false;
    bool pinned_to_rdma = false;
    bool dialled = false;
    bool by_number = false;  // so it cannot follow a peer to another address
    bool balanced = false;   // so a redial may reach another process
  };
  enum class End : std::uint8_t { crash, power_cut, shutdown, drain };
  struct Death {
    TimePoint time;
    End how;
  };
  using Action = void (Swarm::*)();
  using Pair = std::pair<std::string, std::string>;

  // swarm.cpp: the course of a run.
  void add_sites();
  void boot(Site&, const Config&);
  void listen(Site&);
  std::string address_of(const Site&);
  void connect(Process& from, Site& to, const std::string& address);
  void on_change(Process&, Peer&, bool first_connection);
  void choose_actions();
  void play_round(bool stormy);
  void settle();
  void end_run();
  Route* any_route();
  Site& any_site() { return random_.pick_from(sites_); }
  Process& process_named(const std::string&);

  // verdicts.cpp: what may end, for which cause, and when.
  void excuse(const Process&, const Process&, std::initializer_list<Errc>);
  void excuse_everyone(const Process&, std::initializer_list<Errc>);
  bool is_excused(const Process&, const Process&, Errc) const;
  bool faults_have_lasted(Duration) const;
  bool peer_gave_up_first(const Route&) const;
  Duration time_to_notice(const Route&, End) const;
  void judge_end(const Route&);
  void judge_senders();
  void judge_transports();
  bool may_have_lost_its_key(const Route&) const;
  void judge_calls(Client&) const;

  // traffic.cpp: what applications do.
  Sink& sink_at(Process&);
  Stream* open_stream(const Route&, Sink&, StreamPlan);
  Stream* any_stream();
  Stream* any_blockable_stream();
  Client* any_client();
  void add_stream();
  void add_chain();
  void add_client();
  void add_connection();
  void add_crowd();
  void hand_memory_over();
  void start_talks();
  void subscribe();
  void publish();
  void disturb_topic();
  void set_timer();
  unsigned some_workers(const Process&);
  void change_keys();
  void send_burst();
  void send_blocking();
  void flush();
  void receive_blocking();
  void start_calls();
  void call_blocking();
  void wait_connected();
  void pause_consumer();
  void close_consumer();
  void drop_sender();
  void close_endpoint();
  void close(const Route&, Duration linger);
  void reopen_listener();
  void check_memory();

  // episodes.cpp: workloads that run from start to end, and then say what must have come of them.
  template <class Done>
  bool must_come(std::string_view what, std::span<Stream* const>, Done);
  Sink& open_shared_sink(Process&, SinkPlan);
  void fill_unread_mailbox();
  void send_one_by_one();
  void come_and_go();
  void batch_calls();
  void share_slow_mailbox();
  void register_again();
  void connect_to_replicas();

  // groups.cpp: calls through groups, whose members come and go.
  std::vector<std::string> choose_members(std::set<const Site*>& listed);
  Fleet* any_fleet();
  void serve_group(Fleet&, Process& server);
  void call_group();
  void disturb_group();
  void restart_in_turn();
  void expect_lost_calls();
  void judge_members();

  // faults.cpp: what the promise covers, and then what it does not.
  void begin_storm();
  Duration within_storm();
  void replace_link();
  void break_link();
  void block_path();
  void damage_frames();
  void remove_device();
  void take_rdma_away();
  void interrupt_reads();
  void abandon_large_calls();
  void fail_allocations();
  void freeze_process();
  void restart_proxy();
  void connect_through_balancer();
  void swap_addresses();
  void end_process();
  void end(Site&, End);
  void replace_process(Site&);
  void partition_for_good();
  void connect_astray();

  Settings settings_;
  Cluster cluster_;
  World& world_;
  Network& network_;
  Random& random_;
  std::deque<Site> sites_;
  std::deque<Route> routes_;
  std::vector<Action> actions_;
  std::map<Pair, std::set<Errc>> excuses_;
  std::map<std::string, Death> deaths_;
  std::set<const Process*> group_users_;
  std::map<const Fleet*, std::set<const Site*>> listed_;
  std::set<std::string> removed_keys_;
  TimePoint storm_ends_{};
  TimePoint faults_began_ = kNever;  // the first since all was last settled
  Duration stalls_{};                // the most that frozen or delayed threads can have added to any deadline
  bool undisturbed_ = true;
  bool network_was_sound_ = true;
  bool calls_may_be_lost_ = false;
  bool scarcity_ = settings_.cramped;
  bool device_removed_ = false;
  unsigned damaged_frames_ = 0;
  Scope scope_;
};

}  // namespace verbline::sim
