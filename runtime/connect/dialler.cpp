#include "runtime/connect/dialler.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

constexpr unsigned kMaxDialsAtOnce = 16;
constexpr Duration kFirstBackoff = 2ms;
constexpr Duration kLongestBackoff = 500ms;

}  // namespace

Dialler::Dialler(Loop& loop, DialQueues& queues, Client& client, Supervisor& supervisor,
                 const std::vector<Address>& addresses, std::string peer)
    : loop_(loop),
      queues_(queues),
      client_(client),
      plan_(addresses),
      peer_(std::move(peer)),
      look_ups_(addresses.size()),
      queue_(queues[peer_]),
      backoff_(supervisor.guarded([this] { begin_round(); })),
      lookup_patience_(supervisor.guarded([this] { run_round(); })),
      turn_(supervisor.guarded([this] { client_.dial(round_[next_++]); })),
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
  for (std::size_t index = 0; index < plan_.entries.size(); ++index) {
    if (!plan_.entries[index].named || look_ups_[index]) continue;
    look_ups_[index] = std::make_shared<LookUp>();
    Platform& platform = *loop_.context().platform;
    platform.offload(Chore::look_up, [&platform, address = plan_.entries[index].address,
                                      result = look_ups_[index], wake = looked_up_.waker()]() mutable {
      try {
        result->found = platform.resolve(address.host, address.port);
      } catch (const Error& error) {
        result->error = error;
      } catch (const std::bad_alloc&) {
        result->error = bare_error(Errc::out_of_memory);
      }
      result->done = true;
      wake();
    });
  }
  if (!looking_up()) return run_round();
  awaiting_names_ = true;
  loop_.start(lookup_patience_, loop_.now() + loop_.context().config.link_timeout);
}

// A name that fails to resolve keeps the addresses that it had.
void Dialler::on_looked_up() {
  for (std::size_t index = 0; index < look_ups_.size() && !stopped_; ++index) {
    if (!look_ups_[index] || !look_ups_[index]->done) continue;
    const std::shared_ptr<LookUp> result = std::move(look_ups_[index]);
    DialPlan::Entry& entry = plan_.entries[index];
    if (result->error) {
      VERBLINE_PROBE("dial.lookup_failed");
      client_.on_lookup_failed(entry.address.host, *result->error);
    } else {
      entry.resolved = std::move(result->found);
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
      const std::string& host = plan_.entries[index].address.host;
      if (look_ups_[index])
        client_.on_lookup_failed(
            host, errorf(Errc::unreachable, "the look-up of {} has not finished", quote(host)));
    }
  }
  lookup_patience_.cancel();
  // The endpoint keeps its transport.
  round_ = plan_.candidates(good_.empty() ? std::nullopt : std::optional(good_.back().scheme));
  next_ = 0;
  if (!good_.empty()) {
    const auto last_used =
        std::ranges::find_if(round_, [&](auto& each) { return each.same_place(good_.back()); });
    if (last_used == round_.end()) {
      round_.push_back(good_.back());  // a name may drop a peer that still serves those it has
    } else {
      std::rotate(round_.begin(), last_used + 1, round_.end());
    }
  }
  try_next();
}

void Dialler::try_next() {
  if (next_ == round_.size()) {
    if (client_.on_round_failed()) back_off();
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
  const bool queue_moves = loop_.now() < queue_.last_success + 2 * loop_.context().config.link_timeout;
  return waited_for_turn_ && queue_.last_success != kAtOnce && queue_moves;
}

void Dialler::attempt_failed() {
  if (std::exchange(restart_, false)) return run_round();
  try_next();
}

bool Dialler::current_has_worked() const {
  return any_of(good_, [&](const Candidate& each) { return each.same_place(current()); });
}

void Dialler::attempt_succeeded() {
  std::erase_if(good_, [&](const Candidate& each) { return each.same_place(current()); });
  if (good_.size() == kMaxAddresses) good_.erase(good_.begin());
  good_.push_back(current());
  queue_.last_success = loop_.now();
  restart_ = waited_for_turn_ = false;
  leave_turn();
}

void Dialler::redial(bool link_was_useful) {
  if (link_was_useful) backoffs_ = 0;
  if (backoffs_ != 0) return back_off();
  backoffs_ = 1;
  run_round();  // with the addresses that we have: a look-up would widen the gap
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

void Dialler::back_off() {
  VERBLINE_PROBE("dial.backoff");
  waited_for_turn_ = false;
  leave_turn();
  const Duration cap = std::min(kLongestBackoff, loop_.context().config.link_timeout / 4);
  const Duration delay = std::min(kFirstBackoff * (1 << std::min(backoffs_++, 16U)), cap);
  std::byte jitter{};
  loop_.context().platform->fill_random({&jitter, 1});
  loop_.start(backoff_, loop_.now() + delay / 2 + delay * std::to_integer<int>(jitter) / 512);
}

}  // namespace verbline::detail
