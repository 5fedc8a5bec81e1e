#include "tests/sim/workload/fleet.hpp"

namespace verbline::sim {

Fleet::Fleet(std::uint32_t id, Process& home, const std::vector<std::string>& addresses,
             const GroupOptions& options)
    : name_(fmt::format("fleet{}", id)),
      group_(home.runtime().group(addresses, options)),
      client_(id, home, group_, name_),
      watching_(group_.on_change([this] { note_members(); })) {
  client_.on_failure = [this](const Client::Call& call) { judge_failure(call); };
}

Service& Fleet::serve_at(Process& process, const MailboxOptions& options) {
  Service& service = services_.emplace_back(process, name_, options);
  service.attach(client_);
  return service;
}

void Fleet::note_members() {
  const Shield shield;
  std::map<std::uint64_t, TimePoint> since;
  std::set<std::string> servers;
  for (const Endpoint& member : group_.members()) {
    require(servers.insert(member.peer_name()).second, "a server is a member of ", name_, " twice");
    since[member.id()] = member_since_.try_emplace(member.id(), home().world().now()).first->second;
  }
  member_since_ = std::move(since);
}

bool Fleet::has_heard_of_members() const {
  const std::vector<Endpoint> members = group_.members();
  return members.size() == member_since_.size() &&
         all_of(members, [&](const Endpoint& member) { return member_since_.contains(member.id()); });
}

bool Fleet::had_steady_member(const Client::Call& call) const {
  return any_of(group_.members(), [&](const Endpoint& member) {
    const auto since = member_since_.find(member.id());
    return since != member_since_.end() && since->second <= call.began &&
           any_of(services_, [&](const Service& service) {
             return service.home().config().name == member.peer_name() && !service.was_closed();
           });
  });
}

bool Fleet::met_doomed_server(const Client::Call& call) const {
  if (!call.plan.idempotent && call.ran_at != nullptr && !doomed_.contains(call.ran_at->config().name))
    return false;
  return any_of(home().peers(), [&](const auto& entry) {
    return entry.second.ended >= call.began && doomed_.contains(entry.second.endpoint.peer_name());
  });
}

void Fleet::judge_failure(const Client::Call& call) const {
  const Errc errc = call.error->errc();
  const bool has_own_cause = errc == Errc::cancelled || errc == Errc::remote_error ||
                             (errc == Errc::timed_out && home().world().now() >= call.deadline);
  if (has_own_cause || doomed_.contains(home().config().name) || AllocationFaults::have_struck()) return;
  if (call.error->may_have_run() && (loses_anywhere_ || met_doomed_server(call))) return;
  // An idempotent call is also taken back from a link that is only down.
  require(!call.error->may_have_run() || call.plan.idempotent, "a call to ", name_,
          " was lost though no server died: ", call.error->what());
  require(!had_steady_member(call), "a call to ", name_,
          " failed though it could have moved: ", call.error->what());
}

void Fleet::drop_handles() {
  dropped_ = true;
  watching_ = {};
  client_.drop_caller();
  group_ = {};
}

}  // namespace verbline::sim
