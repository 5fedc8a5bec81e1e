#include "tests/sim/swarm/swarm.hpp"

namespace verbline::sim {
namespace {

std::pair<std::string, std::string> pair_of(const Process& one, const Process& other) {
  return std::minmax(one.config().name, other.config().name);
}

}  // namespace

void Swarm::excuse(const Process& one, const Process& other, std::initializer_list<Errc> errcs) {
  excuses_[pair_of(one, other)].insert(errcs);
}

void Swarm::excuse_everyone(const Process& process, std::initializer_list<Errc> errcs) {
  for (const Process& other : cluster_.processes) excuse(process, other, errcs);
}

bool Swarm::is_excused(const Process& one, const Process& other, Errc errc) const {
  const auto found = excuses_.find(pair_of(one, other));
  return found != excuses_.end() && found->second.contains(errc);
}

bool Swarm::may_have_lost_its_key(const Route& route) const {
  const std::string key = route.peer->endpoint.peer_key();
  return key.empty() ? !removed_keys_.empty() : removed_keys_.contains(key);
}

bool Swarm::faults_have_lasted(Duration time) const { return world_.now() >= after(faults_began_, time); }

// Its endpoint was judged when it ended.
bool Swarm::peer_gave_up_first(const Route& route) const {
  return any_of(route.remote->peers(), [&](const auto& entry) {
    const Peer& theirs = entry.second;
    const bool was_ours = theirs.was_connected ? theirs.state == State::failed &&
                                                     theirs.endpoint.peer_name() == route.home->config().name
                                               : is_final(theirs.state) && !route.dialled;
    return was_ours && &theirs != route.peer &&
           world_.now() <= theirs.ended + settings_.loss_bound() + stalls_;
  });
}

Duration Swarm::time_to_notice(const Route& route, End how) const {
  if (how != End::crash || !network_was_sound_) return settings_.loss_bound() + stalls_;
  if (&route.home->host() == &route.remote->host() && route.home->host().knows_itself) return 500ms;
  const bool has_proof = !settings_.has_proxies && (route.dialled || !settings_.fabric.pins_memory);
  return has_proof ? settings_.common.link_timeout + 1s : settings_.loss_bound();
}

// An endpoint ends only for a reason that the run gave it, and no later than promised.
void Swarm::judge_end(const Route& route) {
  const std::optional<Error> error = route.peer->endpoint.error();
  const std::string what =
      fmt::format("endpoint {} of {}", route.peer->endpoint.id(), route.home->config().name);
  const bool no_room = error && (error->errc() == Errc::out_of_memory ||
                                 std::string_view(error->what()).find("; raise") != std::string_view::npos);
  if (AllocationFaults::have_struck() && error &&
      (no_room || error->errc() == Errc::peer_closed || error->errc() == Errc::peer_lost)) {
    return;
  }
  if (error && (error->errc() == Errc::refused || error->errc() == Errc::peer_lost) &&
      may_have_lost_its_key(route))
    return;
  // A removed device takes its pins with it, and there may be no room to make them again.
  if (scarcity_ && no_room && (!route.peer->was_connected || device_removed_)) {
    return excuse(*route.home, *route.remote, {Errc::peer_lost});
  }
  // A first connect can run out of time just after the acceptor has seen its greeting.
  const bool dial_abandoned = error && error->errc() == Errc::peer_closed &&
                              is_excused(*route.home, *route.remote, Errc::unreachable);
  const Errc errc = error ? error->errc() : Errc::closed;
  const bool is_verdict = errc == Errc::peer_lost || errc == Errc::peer_restarted;
  const bool follows_peer = (is_verdict || errc == Errc::peer_closed) && peer_gave_up_first(route);
  const bool met_only_strangers =
      errc == Errc::peer_restarted && route.balanced && faults_have_lasted(settings_.common.link_timeout);
  require(
      dial_abandoned || follows_peer || met_only_strangers || is_excused(*route.home, *route.remote, errc),
      what, is_verdict ? " gave up a living peer early: " : " ended without cause: ",
      error ? fmt::format("{}: {}", to_string(errc), error->what()) : "closed");
  const auto death = deaths_.find(route.peer->endpoint.peer_name());
  if (death == deaths_.end()) return;
  const auto [died, how] = death->second;
  require(world_.now() <= died + time_to_notice(route, how), what, " ended ", world_.now() - died,
          " after its peer died, and the bound is ", time_to_notice(route, how));
}

void Swarm::judge_senders() {
  for (Stream& stream : cluster_.streams) {
    const std::optional<Error> error = stream.error();
    const State state = stream.endpoint().state();
    require(!error || stream.explains(error->errc()) || state == State::closing || is_final(state), "stream ",
            stream.id(), " failed without cause: ", error ? error->what() : "");
    require(state != State::closed || stream.confirmed() == stream.sent() || !error ||
                stream.explains(error->errc()),
            "stream ", stream.id(), " has unconfirmed messages on an endpoint that closed cleanly");
  }
  for (Client& client : cluster_.clients) judge_calls(client);
  for (const Handover& handover : cluster_.handovers) handover.check_failures_have_causes(undisturbed_);
  for (const Talk& talk : cluster_.talks) talk.check_failures_have_causes();
  for (const Broadcast& broadcast : cluster_.broadcasts) broadcast.check_failures_have_causes();
  if (!undisturbed_ || std::ranges::any_of(cluster_.handovers, &Handover::may_have_cost_a_link)) return;
  for (const Route& route : routes_) {
    // A renewal that finds no memory for its frames takes long enough to count as an outage.
    const auto lacked_frames = [](const std::string& line) {
      return line.starts_with("refused") && (line.find("the pool has no room") != std::string::npos ||
                                             line.find("cannot register") != std::string::npos);
    };
    require(route.peer->endpoint.stats().recoveries == 0 || any_of(route.remote->warnings(), lacked_frames) ||
                any_of(route.home->warnings(), lacked_frames),
            "a healthy link was replaced");
  }
}

void Swarm::judge_transports() {
  const auto is_on_tcp = [](const Route& route) {
    return route.peer->endpoint.peer_address().starts_with("tcp://");
  };
  for (const Route& route : routes_) {
    require(!route.pinned_to_rdma || !is_on_tcp(route), "an endpoint that was dialled as rdma:// is on TCP");
    if (!route.may_move || scarcity_) continue;
    const auto is_back = [&] { return route.peer->state != State::connected || !is_on_tcp(route); };
    const TimePoint start = world_.now();
    while (!is_back()) {
      require(world_.now() < start + 300 * settings_.common.link_timeout,
              "an endpoint never returned to RDMA");
      world_.run_for(settings_.common.link_timeout / 4);
    }
  }
}

void Swarm::judge_calls(Client& client) const {
  const Process& server = client.service().home();
  if (client.endpoint().state() != State::connected || client.service().was_closed() || !server.running())
    return;
  const std::size_t limit =
      std::min(server.config().max_message_bytes, client.home().config().max_message_bytes);
  for (const Client::Call& call : client.calls()) {
    if (!call.error) continue;
    const Errc errc = call.error->errc();
    const bool over_a_limit =
        (errc == Errc::too_large && limit < Config().max_message_bytes) ||
        (errc == Errc::out_of_memory &&
         (AllocationFaults::have_struck() || server.config().max_channels < Config().max_channels));
    require(errc == Errc::timed_out || errc == Errc::remote_error || errc == Errc::cancelled ||
                over_a_limit ||
                (errc == Errc::peer_closed && is_excused(client.home(), server, Errc::closed)),
            "a call of client ", client.id(), " failed without cause: ", call.error->what());
  }
}

}  // namespace verbline::sim
