#include "runtime/group/router.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

constexpr std::uint8_t kMostRuns = 3;

// Such a failure is the call's own, whereas others that a channel gives as it ends are its member's.
bool came_as_reply(const CallerState& channel, const Error& error) {
  const Errc errc = error.errc();
  if (errc != Errc::malformed && errc != Errc::out_of_memory)
    return errc == Errc::remote_error || errc == Errc::too_large;
  return !channel.requests()->refusing() || channel.requests()->refusal().errc() != errc;
}

}  // namespace

Router::Router(Loop& loop, std::shared_ptr<RosterKeeper> group, std::string service, ChannelType type,
               Balance balance)
    : Routine(loop),
      group_(std::move(group)),
      origin_{{}, std::move(service), 0, nullptr, true},
      type_(std::move(type)),
      routes_(balance) {}

void Router::follow(const Roster& roster) {
  const std::lock_guard lock(mutex_);
  routes_.follow(roster);
}

std::optional<Error> Router::error() const {
  if (inherited()) return inherited_error();
  return context_.shutting_down ? std::optional(ending_error(Errc::closed, {})) : std::nullopt;
}

void Router::on_writable(PlainFunction<> callback) {
  refuse_if_inherited();
  auto other = callback ? std::make_shared<PlainFunction<>>(std::move(callback)) : nullptr;
  Lock lock(mutex_);
  on_writable_.swap(other);
  lock.unlock();
  wake();
}

void Router::on_handle_destroyed() noexcept {
  gate_.close();
  Lock lock(mutex_);
  const auto callback = std::move(on_writable_);
  let_channels_go();
  lock.unlock();
  wake();
}

// Each then ends with its last call, and lets go of this.
void Router::let_channels_go() noexcept {
  routes_.for_each([](Route& route) { route.let_channels_go(); });
}

// A long timeout can use the cheaper clock, and then ends a few milliseconds late.
Journey Router::begin_journey(Duration timeout, const CallOptions* options) const {
  Journey journey;
  Platform& platform = *context_.platform;
  if (timeout != forever)
    journey.deadline =
        after(timeout >= 1s ? platform.coarse_now() + Platform::kCoarseLag : platform.now(), timeout);
  if (options == nullptr) return journey;
  journey.affinity = options->affinity.hash();
  if (options->idempotent) journey.runs_left = kMostRuns - 1;
  return journey;
}

Duration Router::time_left(const Journey& journey) const {
  return journey.deadline == kNever ? forever : journey.deadline - context_.platform->now();
}

CallerState* Router::channel_of(Route& route, const Journey& journey) {
  std::shared_ptr<CallerState>& channel = route.channels[journey.runs_left != 0 ? 1 : 0];
  if (channel) [[likely]]
    return channel.get();
  try {
    channel = route.seat.endpoint->open_caller(origin_.mailbox, type_, CallerRole::route);
    channel->set_mover({shared_from_this(), this}, tags_.add(channel));
  } catch (const std::bad_alloc&) {
    if (channel) std::exchange(channel, {})->on_handle_destroyed();
    throw;
  } catch (const Error& error) {
    routes_.handle_refusal(route, error, context_.platform->now());
    wake();
  }
  return channel.get();
}

// The first of its calls to fail does this, and so its route rests once.
void Router::drop_channel(CallerState& channel) noexcept {
  if (std::exchange(channel.is_dropped, true)) return;
  routes_.for_each([&](Route& route) {
    if (route.seat.endpoint.get() != &channel.spec().host) return;
    if (channel.has_answered()) route.refusals = 0;
    routes_.handle_refusal(route, channel.requests()->refusal(), context_.platform->now());
    for (std::shared_ptr<CallerState>& each : route.channels)
      if (each.get() == &channel) std::exchange(each, {})->on_handle_destroyed();
  });
  wake();
}

bool Router::may_move(Journey& journey, CallerState& channel, const Error& error) noexcept {
  journey.may_have_run |= error.may_have_run();
  if (!channel.requests()->refusing() || came_as_reply(channel, error) || error.errc() == Errc::cancelled)
    return false;
  if (error.errc() == Errc::timed_out && time_left(journey) <= 2 * Platform::kCoarseLag) return false;
  drop_channel(channel);
  if (context_.shutting_down) return false;
  if (error.may_have_run()) {
    if (journey.runs_left == 0 || budget_ < kCostOfRerun) return false;
    VERBLINE_PROBE("group.call_runs_again");
    --journey.runs_left;
    budget_ -= kCostOfRerun;
  }
  if (++journey.moves > routes_.size() + kMostRuns && context_.platform->now() >= journey.gives_up_at)
    return false;
  VERBLINE_PROBE("group.call_moved");
  ++account_.failures[CallLedger::moved];
  begin_to_wait(journey);
  return true;
}

void Router::begin_to_wait(Journey& journey) const {
  if (journey.gives_up_at == kNever)
    journey.gives_up_at = after(context_.platform->now(), context_.config.connect_timeout);
}

std::optional<Error> Router::why_give_up(const Journey& journey, TimePoint now) const {
  if (context_.shutting_down) return ending_error(Errc::closed, journey);
  if (now >= journey.deadline) return ending_error(Errc::timed_out, journey);
  if (routes_.has_usable() || routes_.has_recovering()) return std::nullopt;
  if (now < journey.gives_up_at) return routes_.final_refusal();
  return routes_.last_refusal().value_or(bare_error(Errc::unreachable));
}

Error Router::ending_error(Errc errc, const Journey& journey) const noexcept {
  const auto words = [&] {
    const char* why = errc == Errc::closed      ? "its runtime has shut down"
                      : errc == Errc::cancelled ? "it was cancelled"
                                                : "no member took it in time";
    return fmt::format("call to {} in a group: {}", quote(origin_.mailbox), why);
  };
  return make_error(errc, words, journey.may_have_run);
}

Error Router::final_error(const Error& error, const Journey& journey,
                          const CallerState* channel) const noexcept {
  const auto words = [&]() -> std::string {
    if (error.what() == bare_error(Errc::unreachable).what())
      return fmt::format("call to {}: the group had no member within Config::connect_timeout, {}: {}",
                         quote(origin_.mailbox), duration_text(context_.config.connect_timeout),
                         group_->troubles());
    return fmt::format(
        "{}{}", error.what(),
        journey.may_have_run && !error.may_have_run() ? "; an earlier attempt may have run" : "");
  };
  Error result = make_error(error.errc(), words, journey.may_have_run || error.may_have_run());
  if (channel == nullptr || !came_as_reply(*channel, error)) account_.add_failure(result);
  return result;
}

void Router::call(const ErasedValue& given, const CallOptions& options, Completion&& on_reply) {
  refuse_if_inherited();
  if (Loop::current() != nullptr) throw_would_deadlock("call");
  Journey journey = begin_journey(options.timeout, &options);
  KeptRequest kept;  // a member would take a moved value over, and leave nothing for the next
  const bool is_kept = given.take != nullptr && given.size.body > kMaxEagerBytes &&
                       given.size.body <= context_.config.max_message_bytes;
  if (is_kept) kept.keep(given);
  const ErasedValue value = is_kept ? kept.erased() : given;

  for (std::optional<CallOptions> later;; later.emplace(options).timeout = time_left(journey)) {
    Lock lock(mutex_);
    Route* route = routes_.choose(journey.affinity);
    if (route == nullptr || channel_of(*route, journey) == nullptr) {
      lock.unlock();
      wait_for_route(journey, options.stop);
      continue;
    }
    const std::shared_ptr<CallerState> channel = route->channels[journey.runs_left != 0 ? 1 : 0];
    lock.unlock();
    try {
      channel->call(value, later ? *later : options, [&](const Outcome& outcome) { on_reply(outcome); });
      if (journey.runs_left == 0) return;
      lock.lock();
      return note_success(journey);
    } catch (const Error& error) {
      lock.lock();
      if (may_move(journey, *channel, error)) continue;
      lock.unlock();
      throw final_error(error, journey, channel.get());
    }
  }
}

void Router::wait_for_route(Journey& journey, const std::stop_token& stop) {
  VERBLINE_PROBE("group.call_waits");
  begin_to_wait(journey);
  wake();  // so that a shutdown is noticed
  const std::stop_callback on_stop(stop, [this] { wake(); });
  std::optional<Error> why;
  const auto is_over = [&] {
    const std::lock_guard lock(mutex_);
    if (stop.stop_requested()) why = ending_error(Errc::cancelled, journey);
    if (!why) why = why_give_up(journey, context_.platform->now());
    return why || routes_.would_choose(journey.affinity);
  };
  for (bool over = false; !over;) {
    const TimePoint now = context_.platform->now();
    const TimePoint until =
        std::min(journey.deadline, now < journey.gives_up_at ? journey.gives_up_at : kNever);
    over = changed_.wait("call", until == kNever ? forever : until - now, is_over);
  }
  if (why) throw final_error(*why, journey);
}

// Calls that have been sent stay where they are, and end there if the link comes back, unless they may run
// again.
void Router::recall_from_broken_links() {
  if (!routes_.has_usable()) return;
  routes_.for_each([&](Route& route) {
    if (route.in_flight() == 0 || route.seat.endpoint->fact(&EndpointCore::Facts::state) != State::recovering)
      return;
    const Error why =
        errorf(Errc::unreachable, "{} is recovering", peer_place(Endpoint(route.seat.endpoint)));
    for (std::size_t index = 0; index < route.channels.size(); ++index) {
      const std::shared_ptr<CallerState> channel = std::move(route.channels[index]);
      if (!channel) continue;
      VERBLINE_PROBE("group.calls_recalled");
      channel->is_dropped = true;
      channel->recall(index == 1 && budget_ >= channel->in_flight() * kCostOfRerun, why);
      channel->on_handle_destroyed();
    }
  });
}

std::optional<TimePoint> Router::run() {
  Lock lock(mutex_);
  TimePoint next = routes_.review(loop_->exact_now());
  take_cancels();
  recall_from_broken_links();
  next = std::min(next, review_waiting());
  if (gate_.is_closed() && waiting_.empty()) let_channels_go();
  lock.unlock();
  finish_failed();
  changed_.notify();
  tell_of_room();
  lock.lock();
  return gate_.is_closed() && waiting_.empty() ? std::nullopt : std::optional(next);
}

}  // namespace verbline::VERBLINE_ABI::detail
