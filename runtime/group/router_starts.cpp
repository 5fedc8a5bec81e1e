// The part of Router for calls that do not block.
#include "base/failure.hpp"

#include "runtime/group/router.hpp"
#include "verbline/detail/untyped.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline RoutedCall& Router::take_free_call() {
  if (free_.empty()) [[unlikely]] {
    free_.push_back(calls_.emplace_back());
    free_.front().id = kPlaces + calls_.size() - 1;
  }
  ++in_use_;
  return take_front(free_);
}

// False if the call has to take the longer way, by start_here().
[[gnu::always_inline]] inline bool Router::start_in_channel(const ErasedValue& value, Duration timeout,
                                                            std::uint64_t affinity, Completion& done,
                                                            std::uint64_t& id) {
  if (value.size.total() > SpareRequest::kMaxBytes || value.runs_codec || inherited()) return false;
  const std::lock_guard lock(mutex_);
  Route* route = routes_.choose(affinity);
  if (route == nullptr || (!route->channels[0] && channel_of(*route, {}) == nullptr)) return false;
  return route->channels[0]->start_movable(value, timeout, affinity, done, id) == SendResult::sent;
}

void Router::on_unanswered(CallerState& channel, const SpareRequest& spare, TimePoint deadline,
                           Completion& done, const Outcome& outcome) {
  Lock lock(mutex_);
  RoutedCall& call = take_free_call();
  try {
    const RawView request{Bytes(spare.room).first(spare.size)};
    call.request.keep(erase_type(request, measure(request)));
    by_first_id_[spare.call | channel.tag()] = &call;
  } catch (const std::bad_alloc&) {
    make_free(call);
    throw;
  }
  call.first_id = spare.call | channel.tag();
  call.journey = {.deadline = deadline, .affinity = spare.affinity};
  call.is_cancelled = spare.is_cancelled;
  call.done = std::move(done);
  call.channel = &channel;
  lock.unlock();
  context_.guard("a call's callback", [&] { on_outcome(call, outcome); });
}

// False if it must wait. It throws what is wrong with the call itself.
[[gnu::always_inline]] inline bool Router::try_send(RoutedCall& call, std::optional<Duration> timeout) {
  while (Route* route = routes_.choose(call.journey.affinity)) {
    CallerState* channel = channel_of(*route, call.journey);
    if (channel == nullptr) continue;
    const Duration left = timeout ? *timeout : time_left(call.journey);
    const auto done = [this, &call](const Outcome& outcome) { on_outcome(call, outcome); };
    if (call.extras) call.extras->options.timeout = left;
    const SendResult result =
        call.extras ? channel->start(call.request.erased(), call.extras->options, done, call.id_there)
                    : channel->start(call.request.erased(), left, done, call.id_there);
    if (result == SendResult::sent) [[likely]] {
      call.channel = channel;
      return true;
    }
    if (result == SendResult::full) {
      channel->requests()->on_writable(waker());
      return false;
    }
    drop_channel(*channel);
  }
  return false;
}

SendResult Router::start_here(const ErasedValue& value, Duration timeout, const CallOptions* options,
                              Completion& done, std::uint64_t& id) {
  if (inherited()) [[unlikely]]
    return SendResult::closed;
  if (value.size.total() > context_.config.max_message_bytes) [[unlikely]]
    throw_too_large(value.size.total());

  Lock lock(mutex_);
  if (context_.shutting_down && !routes_.would_choose(0)) [[unlikely]]
    return SendResult::closed;
  if (is_full()) {
    owes_writable_ = wants_room_ = true;
    return SendResult::full;
  }
  RoutedCall* call = &take_free_call();
  try {
    const bool is_slow = value.runs_codec || value.size.body > kMaxEagerBytes;
    if (is_slow) lock.unlock();
    call->request.keep(value);
    if (is_slow) lock.lock();
    call->journey = begin_journey(timeout, options);
    if (options != nullptr) add_extras(*call, *options);
    if (call->is_cancelled || !try_send(*call, timeout)) make_wait(*call, false);
  } catch (...) {
    if (!lock) lock.lock();
    call->extras.reset();
    (void)call->request.clear();  // the caller still has its Buffers
    make_free(*call);
    throw;
  }
  call->done = std::move(done);
  id = call->id;
  const bool waits = call->channel == nullptr;
  lock.unlock();
  if (waits) [[unlikely]]
    wake_even_after_shutdown();
  return SendResult::sent;
}

SendResult Router::start(const ErasedValue& value, Duration timeout, Completion&& done, std::uint64_t& id) {
  return start_in_channel(value, timeout, 0, done, id) ? SendResult::sent
                                                       : start_here(value, timeout, nullptr, done, id);
}

SendResult Router::start(const ErasedValue& value, const CallOptions& options, Completion&& done,
                         std::uint64_t& id) {
  const bool is_plain = options.metadata.empty() && !options.stop.stop_possible() && !options.idempotent;
  if (is_plain && start_in_channel(value, options.timeout, options.affinity.hash(), done, id))
    return SendResult::sent;
  return start_here(value, options.timeout, &options, done, id);
}

void Router::throw_too_large(std::size_t bytes) const {
  throw errorf(Errc::too_large,
               "call to {}: the request has {} bytes, and Config::max_message_bytes is {}; split it, or "
               "raise the limit on both sides",
               quote(origin_.mailbox), bytes, context_.config.max_message_bytes);
}

void Router::add_extras(RoutedCall& call, const CallOptions& options) {
  if (options.metadata.empty() && !options.stop.stop_possible()) return;
  (void)encode_metadata(options.metadata);
  call.extras = std::make_unique<RoutedCall::Extras>();
  call.extras->options.metadata = options.metadata;
  call.is_cancelled = options.stop.stop_requested();
  if (options.stop.stop_possible())
    call.extras->on_stop.emplace(options.stop, Task([this, id = call.id] { cancel(id); }));
}

void Router::make_wait(RoutedCall& call, bool first_in_line) noexcept {
  begin_to_wait(call.journey);
  first_in_line ? waiting_.push_front(call) : waiting_.push_back(call);
  ++waiting_count_;
  waiting_bytes_ += call.request.bytes();
}

void Router::wake_even_after_shutdown() {
  wake();
  if (!context_.shutting_down || !loop_->remote().closed()) return;
  Lock lock(mutex_);
  (void)review_waiting();
  lock.unlock();
  finish_failed();
}

inline void Router::make_free(RoutedCall& call) noexcept {
  call.id = ChannelTags::untagged(call.id + kPlaces);
  if (call.id < kPlaces) call.id += kPlaces;  // no id is 0
  if (call.first_id != 0) by_first_id_.erase(std::exchange(call.first_id, 0));
  call.is_cancelled = false;
  free_.push_front(call);
  --in_use_;
}

[[gnu::always_inline]] inline void Router::finish(Lock& lock, RoutedCall& call, const Outcome& outcome) {
  Completion done = std::move(call.done);
  call.extras.reset();  // its stop callback takes only cancels_mutex_
  std::shared_ptr<void> large = call.request.clear();
  make_free(call);
  if (wants_room_ && !is_full()) [[unlikely]]
    wake();
  lock.unlock();
  if (large) [[unlikely]] {
    HeldReleases releases;  // so that `released` callbacks run before the call's own
    if (const HeldReleases::Scope hold(&releases); large) large.reset();
    releases.run();
  }
  done(outcome);
}

void Router::on_outcome(RoutedCall& call, const Outcome& outcome) {
  Lock lock(mutex_);
  CallerState& channel = *std::exchange(call.channel, nullptr);
  if (!outcome.error) [[likely]] {
    note_success(call.journey);
    return finish(lock, call, outcome);
  }
  if (may_move(call.journey, channel, *outcome.error)) {
    make_wait(call, true);
    return wake();
  }
  lock.unlock();
  const Outcome failed{outcome.origin, {}, share(final_error(*outcome.error, call.journey, &channel))};
  lock.lock();
  finish(lock, call, failed);
}

void Router::cancel(std::uint64_t id) noexcept {
  if (inherited()) return;
  try {
    const std::lock_guard lock(cancels_mutex_);
    cancels_.push_back(id);
  } catch (const std::bad_alloc&) {  // it might wait for ever, so all are cancelled
    cancels_all_ = true;
  }
  wake();
}

void Router::take_cancels() {
  const auto cancel_call = [](RoutedCall& call) {
    call.is_cancelled = true;
    if (call.channel != nullptr) call.channel->cancel(call.id_there);
  };
  std::unique_lock lock(cancels_mutex_);
  const std::vector<std::uint64_t> cancels = std::exchange(cancels_, {});
  lock.unlock();
  for (const std::uint64_t id : cancels) {
    if (const auto moved = by_first_id_.find(id); moved != by_first_id_.end()) {
      cancel_call(*moved->second);
    } else if (const std::shared_ptr<CallerState> channel = tags_.find(id)) {
      channel->cancel_movable(ChannelTags::untagged(id));
    } else if (id % kPlaces < calls_.size() && calls_[id % kPlaces].id == id) {
      cancel_call(calls_[id % kPlaces]);
    }
  }
  if (!cancels_all_.exchange(false)) return;
  for (RoutedCall& call : calls_)
    if (call.done) cancel_call(call);
  routes_.for_each([](const Route& route) {
    if (route.channels[0]) route.channels[0]->recall(true, bare_error(Errc::cancelled));
  });
}

// Sends those that a member can take, and moves those that give up to `failed_`.
TimePoint Router::review_waiting() {
  const TimePoint now = context_.platform->now();
  TimePoint next = kNever;
  bool is_blocked = false;  // a call without affinity has found no room, so the others need not try
  for (auto each = waiting_.begin(); each != waiting_.end();) {
    RoutedCall& call = *each++;
    Journey& journey = call.journey;
    std::optional<Error> why =
        call.is_cancelled ? ending_error(Errc::cancelled, journey) : why_give_up(journey, now);
    try {
      if (!why && ((is_blocked && journey.affinity == 0) || !try_send(call, std::nullopt))) {
        is_blocked |= journey.affinity == 0;
        next = std::min({next, journey.deadline, now < journey.gives_up_at ? journey.gives_up_at : kNever});
        continue;
      }
    } catch (const Error& error) {
      why = error;
    }
    call.unlink();
    --waiting_count_;
    waiting_bytes_ -= call.request.bytes();
    if (!why) continue;
    call.failure = why;
    failed_.push_back(call);
  }
  return next;
}

void Router::finish_failed() {
  for (Lock lock(mutex_); !failed_.empty(); lock.lock()) {
    RoutedCall& call = take_front(failed_);
    lock.unlock();
    const Outcome failed{origin_, {}, share(final_error(*std::exchange(call.failure, {}), call.journey))};
    lock.lock();
    context_.guard("a call's callback", [&] { finish(lock, call, failed); });
  }
}

// After a shutdown the callback goes, since it may hold the handle that would otherwise drop it.
void Router::tell_of_room() {
  Lock lock(mutex_);
  wants_room_ &= is_full();
  const bool is_due = on_writable_ && !is_full() && std::exchange(owes_writable_, false);
  const auto callback = context_.shutting_down ? std::move(on_writable_) : on_writable_;

  lock.unlock();
  if (const CallbackGate::Entry entry(gate_, false); entry && is_due)
    context_.guard("an on_writable callback", *callback);
}

}  // namespace verbline::VERBLINE_ABI::detail
