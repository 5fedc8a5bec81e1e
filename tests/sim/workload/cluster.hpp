// Owns everything in one simulation, and takes it down in an order that checks that all came back.
#pragma once
#include <deque>

#include "tests/sim/workload/broadcast.hpp"
#include "tests/sim/workload/fleet.hpp"
#include "tests/sim/workload/handover.hpp"
#include "tests/sim/workload/reminder.hpp"
#include "tests/sim/workload/talk.hpp"

namespace verbline::sim {

class Cluster : Immovable {
 public:
  Cluster(std::uint64_t seed, const Fabric& fabric, bool tracing = false)
      : world(seed, tracing), network(world, fabric) {}
  ~Cluster() { finish(); }

  Process& start(Host&, Config, std::size_t pin_limit = SIZE_MAX);
  Sink& add_sink(Process& home, const SinkPlan& = {});  // not yet open
  Stream& add_stream(Process& home, const Endpoint&, Sink&, const StreamPlan& = {});
  Service& add_service(Process& home, const MailboxOptions& = {});
  Client& add_client(Process& home, const Endpoint&, Service&);
  Handover& add_handover(Process& owner, const Endpoint&, Process& user, HandoverPlan);
  Talk& add_talk(Process& home, const Endpoint&, Process& remote, TalkPlan);
  Fleet& add_fleet(Process& home, const std::vector<std::string>& addresses, const GroupOptions& = {});
  Broadcast& add_broadcast(Process& home, const TopicOptions& = {});

  // Runs until every message, call and transfer has met its fate and no link is being replaced, or fails the
  // run.
  void settle(Duration limit);
  // With every endpoint ended and every handle dropped, nothing may be in use in any process.
  void check_all_returned();
  void finish();

  World world;
  Network network;
  std::deque<Process> processes;
  std::deque<Sink> sinks;
  std::deque<Stream> streams;
  std::deque<Service> services;
  std::deque<Client> clients;
  std::deque<Handover> handovers;
  std::deque<Talk> talks;
  std::deque<Fleet> fleets;
  std::deque<Broadcast> broadcasts;
  std::deque<Reminder> reminders;

 private:
  std::string unsettled();

  std::uint32_t senders_ = 0;
};

}  // namespace verbline::sim
