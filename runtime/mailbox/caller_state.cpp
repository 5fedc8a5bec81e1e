#include "runtime/mailbox/caller_state.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::detail {
namespace {

constexpr unsigned kGenerationShift = 16;  // an id is the slot's index and generation

// A blocking call ends by itself if its loop, held up by some handler, is this late in timing it out.
constexpr Duration kLoopGrace = 50ms;

SharedError remote_failure(const OutboxState& requests, const Origin& origin, std::uint64_t head,
                           Bytes reason) {
  auto errc = static_cast<Errc>(head >> kReplyErrcShift);
  const bool undecoded = errc == Errc::malformed || errc == Errc::out_of_memory;
  if (!undecoded && errc != Errc::too_large) errc = Errc::remote_error;
  const auto words = [&] {
    return fmt::format("{} at {}: {}", requests.spec().operation, origin.sender.peer_address(),
                       printable(chars_of(reason).substr(0, kMaxReasonBytes)));
  };
  return share(make_error(errc, words, !undecoded));
}

}  // namespace

CallerState::CallerState(std::shared_ptr<OutboxState> requests, Origin origin)
    : requests_(std::move(requests)),
      context_(requests_->loop().context()),
      origin_(std::move(origin)),
      slot_freed_(context_),
      mutex_(context_) {}

// A long timeout can use the cheaper clock, at the price of not knowing its end to a few milliseconds.
CallerState::Deadline CallerState::deadline_for(Duration timeout) const {
  if (timeout == forever) return {kNever, kNever};
  const bool coarse = timeout >= 1s;
  const TimePoint due = after(coarse ? context_.platform->coarse_now() : context_.platform->now(), timeout);
  return {due, coarse ? after(due, Platform::kCoarseLag) : due};
}

template <class Message>
[[gnu::always_inline]] inline SendResult CallerState::start_until(Message& message, Deadline deadline,
                                                                  Completion& done, std::uint64_t& id) {
  const std::lock_guard lock(mutex_);
  if (message.size.total() > peer_max_message_bytes_) [[unlikely]]
    throw_too_large(message.size.total());
  if (first_free_ == kNoSlot && !add_slot()) [[unlikely]]
    return requests_->refusing() ? SendResult::closed : SendResult::full;
  // Taken first, since put() can run a `released` callback that calls again.
  const std::uint32_t index = std::exchange(first_free_, slots_[first_free_].next_free);
  ++in_flight_;
  id = index | std::uint64_t{++slots_[index].generation} << kGenerationShift;
  const std::uint64_t position = requests_->producer.count;
  SendResult result = SendResult::closed;
  try {
    result = requests_->put(message, WhenFull::report, id, std::bit_cast<std::uint64_t>(deadline.earliest));
  } catch (...) {
    free_slot(index);
    throw;
  }
  if (result != SendResult::sent) [[unlikely]] {
    free_slot(index);
    return result;
  }
  Slot& slot = slots_[index];
  slot.done = std::move(done);
  slot.deadline = deadline.latest;
  slot.position = position;
  if (deadline.latest < earliest_) [[unlikely]] {
    earliest_ = deadline.latest;
    requests_->loop().post(earlier_deadline_, shared_from_this());
  }
  return result;
}

SendResult CallerState::start(const ErasedValue& value, Duration timeout, Completion&& done) {
  std::uint64_t id = 0;
  const Deadline deadline = deadline_for(timeout);
  if (!requests_->is_slow(value)) [[likely]]
    return start_until(value, deadline, done, id);
  EncodedMessage message = requests_->encode(value);
  return start_until(message, deadline, done, id);
}

void CallerState::throw_too_large(std::size_t bytes) const {
  throw Error(Errc::too_large,
              fmt::format("{}: the request has {} bytes, and the peer's Config::max_message_bytes is {}; "
                          "split it, or raise the limit there",
                          requests_->spec().operation, bytes, peer_max_message_bytes_));
}

bool CallerState::add_slot() {
  if (slots_.size() == kMaxCalls) {
    slots_wanted_ = true;
    return false;
  }
  if (doomed_.capacity() == slots_.size()) doomed_.reserve(2 * slots_.size() + 1);
  slots_.emplace_back();
  first_free_ = static_cast<std::uint32_t>(slots_.size() - 1);
  return true;
}

Duration CallerState::time_left(Deadline deadline) const {
  return deadline.latest == kNever ? forever : deadline.latest - context_.platform->now();
}

template <class Message>
std::uint64_t CallerState::start_when_room(Message& message, Deadline deadline, Completion& done) {
  std::uint64_t id = 0;
  for (SendResult result{}; (result = start_until(message, deadline, done, id)) != SendResult::sent;) {
    if (result == SendResult::closed) throw requests_->refusal();
    const Duration left = time_left(deadline);
    const bool may_retry = slots_wanted_ ? slot_freed_.wait("call", left, [&] { return !slots_wanted_; })
                                         : requests_->wait_for_room(left);
    if (!may_retry) throw timeout_error(false);
  }
  return id;
}

void CallerState::call(const ErasedValue& value, Duration timeout, Completion&& on_reply) {
  if (Loop::current() != nullptr) throw_would_deadlock("call");
  const Deadline deadline = deadline_for(timeout);
  // Each call has a signal of its own, so that a reply wakes one thread however many share the Caller.
  struct Ending {
    explicit Ending(Context& context) : signal(context) {}
    Condition signal;
    std::atomic<bool> finished{false};
    SharedError error;
  };
  const auto ending = std::make_shared<Ending>(context_);
  Completion done = [this, ending = ending, &on_reply](const Outcome& outcome) {
    ending->error = outcome.error;
    if (!outcome.error) context_.guard("decoding a reply", [&] { on_reply(outcome); });
    ending->finished = true;
    ending->signal.notify();
  };

  std::uint64_t id = 0;
  if (requests_->is_slow(value)) {
    EncodedMessage message = requests_->encode(value);
    id = start_when_room(message, deadline, done);
  } else {
    id = start_when_room(value, deadline, done);
  }
  const auto finished = [&] { return ending->finished.load(); };
  const Duration patience = std::min(time_left(deadline), forever - kLoopGrace) + kLoopGrace;
  if (!ending->signal.wait("call", patience, finished)) {
    if (take(id)) throw timeout_error(true);
    ending->signal.wait("call", forever, finished);  // the loop has just begun to complete it
  }
  if (ending->error) throw Error(*ending->error);
}

Error CallerState::timeout_error(bool may_have_run) const noexcept {
  const auto words = [&] {
    return fmt::format("{} at {}{}", requests_->spec().operation, origin_.sender.peer_address(),
                       may_have_run ? ": no reply came in time; the call may have run"
                                    : ": timed out before the request could be sent");
  };
  return make_error(Errc::timed_out, words, may_have_run);
}

inline Completion CallerState::take(std::uint64_t id) {
  const std::uint32_t index = id & (kMaxCalls - 1);
  const std::lock_guard lock(mutex_);
  if (index >= slots_.size() || slots_[index].generation != id >> kGenerationShift || !slots_[index].done)
    return {};
  return vacate(index);
}

bool CallerState::idle() const {
  const std::lock_guard lock(mutex_);
  return in_flight_ == 0;
}

void CallerState::on_replies(MessageBatch& run) {
  Outcome outcome{origin_, {}};
  for (BatchReader reader(run); !reader.empty();) {
    Decoder reply = reader.next(0);
    std::uint64_t head = 0;
    if (!reply.get(&head, sizeof head)) continue;
    Completion done = take(head & kCallIdMask);
    if (!done) continue;  // it had timed out
    if (head > kCallIdMask) [[unlikely]] {
      complete(done, {origin_, {}, remote_failure(*requests_, origin_, head, reply.body)});
    } else {
      outcome.reply = reply;
      complete(done, outcome);
    }
  }
  after_completions();
}

inline void CallerState::complete(Completion& done, const Outcome& outcome) {
  context_.guard("a call's callback", [&] { done(outcome); });
}

// They complete in the order that they were made.
template <class Doomed>
void CallerState::fail_where(Doomed is_doomed, std::uint64_t ran_below, const Error& maybe_run,
                             const Error& not_run) {
  std::unique_lock lock(mutex_);
  earliest_ = kNever;
  for (std::uint32_t index = 0; index < slots_.size(); ++index) {
    const Slot& slot = slots_[index];
    if (!slot.done) continue;
    if (is_doomed(slot)) {
      doomed_.emplace_back(slot.position, index | std::uint64_t{slot.generation} << kGenerationShift);
    } else {
      earliest_ = std::min(earliest_, slot.deadline);
    }
  }
  std::sort(doomed_.begin(), doomed_.end(), std::greater());
  const std::array errors{share(not_run), share(maybe_run)};
  while (!doomed_.empty()) {
    const auto [position, id] = doomed_.back();
    doomed_.pop_back();
    lock.unlock();
    if (Completion done = take(id)) complete(done, {origin_, {}, errors[position < ran_below ? 1 : 0]});
    lock.lock();
  }
  lock.unlock();
  arm_timer();
  after_completions();
}

void CallerState::expire(std::uint64_t left) {
  const auto is_late = [now = requests_->loop().now()](const Slot& slot) {
    if (slot.deadline > now) return false;
    VERBLINE_PROBE("call.timed_out");
    return true;
  };
  fail_where(is_late, left, timeout_error(true), timeout_error(false));
}

void CallerState::fail_from(std::uint64_t first, std::uint64_t ran_below, const Error& cause) {
  const Error not_run = requests_->error_for(cause);
  const auto words = [&] { return fmt::format("{}; the call may have run", not_run.what()); };
  fail_where([first](const Slot& slot) { return slot.position >= first; }, ran_below,
             make_error(cause.errc(), words, true), not_run);
}

void CallerState::after_completions() {
  if (slots_wanted_.load(std::memory_order_relaxed) && slots_wanted_.exchange(false)) {
    slot_freed_.notify();
    requests_->owe_writable();
    requests_->ask(OutboxState::kNotify);
  }
  if (idle_ != nullptr && requests_->refusing() && idle()) requests_->loop().schedule(*idle_);
}

void CallerState::attach(Timer& timer, Job& idle, std::uint64_t peer_max_message_bytes) {
  timer_ = &timer;
  idle_ = &idle;
  {
    const std::lock_guard lock(mutex_);
    peer_max_message_bytes_ = peer_max_message_bytes;
  }
  arm_timer();
}

void CallerState::detach() {
  timer_ = nullptr;
  idle_ = nullptr;
}

// Each expiry looks at every slot, so expiries are kept a millisecond apart.
void CallerState::arm_timer() {
  if (timer_ == nullptr) return;
  Loop& loop = requests_->loop();
  const std::lock_guard lock(mutex_);
  loop.start(*timer_, std::max(earliest_, loop.now() + ShortTimer::kDelay));
}

}  // namespace verbline::detail
