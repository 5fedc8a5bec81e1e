// One Group, a service on each of its servers, and a Client that calls them. It checks that a call fails only
// if it could not have moved, or was lost with a server.
#pragma once
#include <set>

#include "tests/sim/workload/calls.hpp"

namespace verbline::sim {

class Fleet : Immovable {
 public:
  Fleet(std::uint32_t id, Process& home, const std::vector<std::string>& addresses, const GroupOptions&);

  Process& home() const { return client_.home(); }
  const Group& group() const { return group_; }
  Client& client() { return client_; }
  std::deque<Service>& services() { return services_; }
  bool is_in_use() const { return home().running() && !dropped_; }
  bool settled() const { return client_.settled(); }

  Service& serve_at(Process&, const MailboxOptions& = {});  // before the group can reach that process
  void expect_losses_at(const Process& process) { doomed_.insert(process.config().name); }
  void expect_losses_anywhere() { loses_anywhere_ = true; }
  // Whether on_change has told of the members that there are now.
  bool has_heard_of_members() const;
  void drop_handles();

 private:
  void note_members();
  bool had_steady_member(const Client::Call&) const;
  bool met_doomed_server(const Client::Call&) const;
  void judge_failure(const Client::Call&) const;

  const std::string name_;
  Group group_;
  Client client_;
  std::deque<Service> services_;
  std::map<std::uint64_t, TimePoint> member_since_;  // by the id of the endpoint
  std::set<std::string> doomed_;
  bool loses_anywhere_ = false;
  bool dropped_ = false;
  Registration watching_;
};

}  // namespace verbline::sim
