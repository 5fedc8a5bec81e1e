#include "runtime/link/dialling/dialler.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr unsigned kMaxDialsAtOnce = 16;

}  // namespace

Dialler::Dialler(Loop& loop, const Config& config, DialQueues& queues, Client& client, Supervisor& supervisor,
                 DialPlan plan, std::string peer)
    : loop_(loop),
      config_(config),
      queues_(queues),
      client_(client),
      paths_(config, *loop.context().platform, std::move(plan)),
      peer_(std::move(peer)),
      look_ups_(paths_.plan().entries.size()),
      queue_(queues[peer_]),
      backoff_(supervisor.guarded([this] { begin_round(); })),
      lookup_patience_(supervisor.guarded([this] { run_round(); })),
      turn_(supervisor.guarded([this] { dial_next(); })),
      looked_up_(loop_, supervisor.guarded([this] { on_looked_up(); })) {
  ++queue_.users;
}

Dialler::~Dialler() {
  stop();
  if (--queue_.users == 0) queues_.erase(peer_);
}

void Dialler::stop() {
  stopped_ = true;
  awaiting_names_ = false;
  backoff_.cancel();
  lookup_patience_.cancel();
  turn_.unlink();
  leave_turn();
}

void Dialler::begin_round() {
  for (std::size_t index = 0; index < paths_.plan().entries.size(); ++index) {
    if (!paths_.plan().entries[index].named || look_ups_[index]) continue;
    look_ups_[index] = NameLookUp::start(*loop_.context().platform, paths_.plan().entries[index].address,
                                         looked_up_.waker());
  }
  if (!looking_up()) return run_round();
  awaiting_names_ = true;
  loop_.start(lookup_patience_, loop_.now() + config_.link_timeout);
}

// A name that fails to resolve keeps the addresses that it had.
void Dialler::on_looked_up() {
  for (std::size_t index = 0; index < look_ups_.size() && !stopped_; ++index) {
    if (!look_ups_[index] || !look_ups_[index]->done) continue;
    const std::shared_ptr<NameLookUp> result = std::move(look_ups_[index]);
    const DialPlan::Entry& entry = paths_.plan().entries[index];
    if (result->error) {
      VERBLINE_PROBE("dial.lookup_failed");
      client_.on_lookup_failed(entry.address.host, *result->error);
    } else {
      paths_.set_resolved(index, std::move(result->found));
      client_.on_lookup_succeeded(entry.address.host);
    }
  }
  if (awaiting_names_ && !looking_up()) run_round();
}

bool Dialler::looking_up() const {
  return any_of(look_ups_, [](auto& each) { return each != nullptr; });
}

void Dialler::run_round() {
  if (std::exchange(awaiting_names_, false)) {
    for (std::size_t index = 0; index < look_ups_.size(); ++index) {
      const std::string& host = paths_.plan().entries[index].address.host;
      if (look_ups_[index])
        client_.on_lookup_failed(
            host, errorf(Errc::unreachable, "the look-up of {} has not finished", quote(host)));
    }
  }
  lookup_patience_.cancel();
  refresh_sources();
  paths_.begin_round();
  try_next();
}

// Looks for other local addresses to dial from. No round waits for this, so what it finds serves later ones.
void Dialler::refresh_sources() {
  if (source_look_up_ && source_look_up_->done)
    paths_.set_other_sources(std::move(std::exchange(source_look_up_, {})->found));
  if (source_look_up_ || paths_.plan().has_chosen_sources() || loop_.now() < next_source_look_up_) return;
  std::vector<SocketAddress> peers;
  for (const DialPlan::Entry& entry : paths_.plan().entries)
    std::ranges::remove_copy_if(entry.resolved, std::back_inserter(peers), &SocketAddress::is_loopback);
  if (peers.empty()) return;
  Platform& platform = *loop_.context().platform;
  auto look_up = std::make_shared<SourceLookUp>();
  platform.offload(Chore::look_up, [&platform, peers = std::move(peers), look_up] {
    if_memory_allows([&] {
      for (const SocketAddress& peer : peers)
        for (const SocketAddress& source : platform.other_sources(peer))
          look_up->found.emplace_back(peer, source);
    });
    look_up->done = true;
  });
  source_look_up_ = std::move(look_up);
  next_source_look_up_ = loop_.now() + config_.link_timeout;
}

// A dial that has waited in the queue skips RDMA if the dials ahead of it have just found that it is gone.
void Dialler::dial_next() {
  const bool others_fell =
      queue_.last_fall != kAtOnce && loop_.now() < queue_.last_fall + config_.link_timeout;
  client_.dial(paths_.next(waited_for_turn_ && others_fell));
}

void Dialler::try_next() {
  if (paths_.untried() == 0) {
    if (client_.on_round_failed()) back_off(paths_.handle_round_failed());
  } else if (has_turn_) {
    loop_.schedule(turn_);
  } else if (queue_.running < kMaxDialsAtOnce) {
    waited_for_turn_ = false;
    take_turn();
  } else {
    VERBLINE_PROBE("dial.queued");
    waited_for_turn_ = true;
    queue_.waiting.push_back(*this);
  }
}

void Dialler::take_turn() {
  has_turn_ = true;
  ++queue_.running;
  loop_.schedule(turn_);
}

void Dialler::leave_turn() {
  unlink();
  if (!std::exchange(has_turn_, false)) return;
  --queue_.running;
  if (!queue_.waiting.empty()) take_front(queue_.waiting).take_turn();
}

bool Dialler::held_up_by_others() const {
  const bool queue_moves = loop_.now() < queue_.last_success + 2 * config_.link_timeout;
  return waited_for_turn_ && queue_.last_success != kAtOnce && queue_moves;
}

void Dialler::attempt_failed() {
  if (std::exchange(restart_, false)) return run_round();
  try_next();
}

void Dialler::attempt_succeeded(std::uint8_t offers, std::uint16_t rdma_port) {
  paths_.handle_link_up(offers, rdma_port);
  if (paths_.fell_to_tcp()) queue_.last_fall = loop_.now();
  queue_.last_success = loop_.now();
  restart_ = waited_for_turn_ = false;
  leave_turn();
}

void Dialler::redial(bool link_was_useful, unsigned blackholed_links) {
  if (const auto pause = paths_.handle_link_lost(link_was_useful, blackholed_links)) return back_off(*pause);
  run_round();  // skips the look-ups, which would lengthen the outage
}

void Dialler::restart_round() {
  if (has_turn_ && !turn_.is_linked()) {
    restart_ = true;
    return;
  }
  backoff_.cancel();
  unlink();
  run_round();
}

void Dialler::back_off(Duration pause) {
  VERBLINE_PROBE("dial.backoff");
  waited_for_turn_ = false;
  leave_turn();
  loop_.start(backoff_, loop_.now() + pause);
}

}  // namespace verbline::VERBLINE_ABI::detail
