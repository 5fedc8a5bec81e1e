#include "runtime/rpc/caller_state.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/mailbox/handler_mailbox.hpp"
#include "runtime/rpc/call_format.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

// A blocking call ends by itself if its loop, held up by some handler, is this late in timing it out.
constexpr Duration kLoopGrace = 50ms;

// A request waits in the queue with its deadline, and leaves with the time that remains: 0 if its call has
// ended, which keeps the service from running it.
void set_remaining_times(std::byte* next, std::size_t count, std::uint32_t stride, TimePoint now) {
  for (; count != 0; --count) {
    const std::size_t length =
        stride != 0 ? stride : load<std::uint32_t>(std::exchange(next, next + kLengthBytes));
    std::byte* field = std::exchange(next, next + length) + sizeof(std::uint64_t);
    const auto deadline = load<TimePoint>(field);
    store(field, deadline == kNever ? forever : std::max(deadline - now, Duration::zero()));
  }
}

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

CallerState::CallerState(Loop& loop, Endpoint peer, const std::string& service, const ChannelType& type)
    : requests_(
          std::make_shared<OutboxState>(loop, OutboxState::Spec{.operation = "call to " + quote(service),
                                                                .format = request_format(type),
                                                                .stamp = set_remaining_times})),
      origin_{std::move(peer), service, context_.config.max_decoded_bytes, nullptr, true} {}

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
  if (message.size.total() > peer_max_message_bytes_.load(std::memory_order_relaxed)) [[unlikely]] {
    throw errorf(Errc::too_large,
                 "{}: the request has {} bytes, and the peer's Config::max_message_bytes is {}; split it, or "
                 "raise the limit there",
                 requests_->spec().operation, message.size.total(), peer_max_message_bytes_.load());
  }
  const std::lock_guard lock(mutex_);
  const std::optional<std::uint64_t> next = calls_.next_id();
  if (!next) [[unlikely]] {
    slots_wanted_ = true;
    return requests_->refusing() ? SendResult::closed : SendResult::full;
  }
  id = *next;
  const std::uint64_t position = requests_->producer.count;
  const SendResult result =
      requests_->put(message, WhenFull::report, id, std::bit_cast<std::uint64_t>(deadline.earliest));
  if (result != SendResult::sent) return result;
  calls_.add(done, deadline.latest, position);
  if (deadline.latest < earliest_) [[unlikely]] {
    earliest_ = deadline.latest;
    earlier_deadline_.post(shared_from_this());
  }
  return result;
}

SendResult CallerState::start(const ErasedValue& value, Duration timeout, Completion&& done) {
  if (inherited()) [[unlikely]]
    return SendResult::closed;
  std::uint64_t id = 0;
  const Deadline deadline = deadline_for(timeout);
  if (!requests_->is_slow(value)) [[likely]]
    return start_until(value, deadline, done, id);
  EncodedMessage message = requests_->encode(value);
  return start_until(message, deadline, done, id);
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
  refuse_if_inherited();
  if (Loop::current() != nullptr) throw_would_deadlock("call");
  const Deadline deadline = deadline_for(timeout);
  // Each call has a condition of its own, so that a reply wakes one thread however many share the Caller.
  struct Ending : Condition {
    using Condition::Condition;
    std::atomic<bool> finished{false};
    SharedError error;
  };
  const auto ending = std::make_shared<Ending>(context_);
  Completion done = [this, ending = ending, &on_reply](const Outcome& outcome) {
    ending->error = outcome.error;
    if (!outcome.error) context_.guard("decoding a reply", [&] { on_reply(outcome); });
    ending->finished = true;
    ending->notify();
  };
  std::optional<EncodedMessage> encoded;
  if (requests_->is_slow(value)) encoded = requests_->encode(value);
  const std::uint64_t id =
      encoded ? start_when_room(*encoded, deadline, done) : start_when_room(value, deadline, done);
  const auto finished = [&] { return ending->finished.load(); };
  if (!ending->wait("call", std::min(time_left(deadline), forever - kLoopGrace) + kLoopGrace, finished)) {
    if (const std::lock_guard lock(mutex_); calls_.withdraw(id)) throw timeout_error(true);
    ending->wait("call", forever, finished);  // the loop has just begun to complete it
  }
  if (ending->error) throw Error(*ending->error);
}

Error CallerState::timeout_error(bool may_have_run) const noexcept {
  const char* why = may_have_run ? "no reply came in time; the call may have run"
                                 : "timed out before the request could be sent";
  const auto words = [&] {
    return fmt::format("{} at {}: {}", requests_->spec().operation, origin_.sender.peer_address(), why);
  };
  return make_error(Errc::timed_out, words, may_have_run);
}

inline Completion CallerState::take(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  return calls_.take(id);
}

bool CallerState::idle() const {
  const std::lock_guard lock(mutex_);
  return calls_.empty();
}

void CallerState::attach(const SendWindow& window, Job& review) {
  window_ = &window;
  review_ = &review;
  arm_timer();
}

void CallerState::detach() {
  window_ = nullptr;
  review_ = nullptr;
  deadlines_.cancel();
}

std::shared_ptr<MailboxSender> CallerState::make_answer_sink() {
  const auto on_replies = [self = shared_from_this()](MessageBatch& replies) { self->on_replies(replies); };
  const MailboxState::Spec spec{origin_.mailbox, {}, {}, kReplyFormat};
  return std::make_shared<HandlerMailbox>(loop_.shared_context(), spec, on_replies, "a call's callback for")
      ->make_sender(loop_, origin_.sender, 0);
}

void CallerState::on_replies(MessageBatch& replies) {
  Outcome outcome{origin_, {}};
  for (BatchReader reader(replies); !reader.empty();) {
    outcome.reply = reader.next(0);
    std::uint64_t head = 0;
    if (!outcome.reply.get(&head, sizeof head)) continue;
    Completion done = take(head & kCallIdMask);
    if (!done) continue;  // it had timed out
    if (head > kCallIdMask) [[unlikely]] {
      complete(done, {origin_, {}, remote_failure(*requests_, origin_, head, outcome.reply.body)});
    } else {
      complete(done, outcome);
    }
  }
  after_completions();
}

inline void CallerState::complete(Completion& done, const Outcome& outcome) {
  context_.guard("a call's callback", [&] { done(outcome); });
}

// Each expiry looks at every slot, so expiries are kept a millisecond apart.
void CallerState::arm_timer() {
  const std::lock_guard lock(mutex_);
  if (window_ != nullptr) loop_.start(deadlines_, std::max(earliest_, loop_.now() + ShortTimer::kDelay));
}

// Requests that have not been put on the wire have not run, and will not.
void CallerState::expire() {
  const auto is_late = [now = loop_.now()](const CallTable::Slot& slot) {
    if (slot.deadline <= now) VERBLINE_PROBE("call.timed_out");
    return slot.deadline <= now;
  };
  fail_where(is_late, window_->packed(), timeout_error(true), timeout_error(false));
}

void CallerState::give_up(std::uint64_t first, std::uint64_t reached, const Error& cause) {
  const Error not_run = requests_->error_for(cause);
  const auto words = [&] { return fmt::format("{}; the call may have run", not_run.what()); };
  const auto is_void = [first](const CallTable::Slot& slot) { return slot.position >= first; };
  fail_where(is_void, reached, make_error(cause.errc(), words, true), not_run);
}

template <class Doomed>
void CallerState::fail_where(Doomed is_doomed, std::uint64_t ran_below, const Error& maybe_run,
                             const Error& not_run) {
  const std::array errors{share(not_run), share(maybe_run)};
  {
    const std::lock_guard lock(mutex_);
    earliest_ = calls_.fail_where([&](const CallTable::Slot& slot) {
      return is_doomed(slot) ? errors[slot.position < ran_below ? 1 : 0] : nullptr;
    });
  }
  arm_timer();
  loop_.defer(complete_failed_, shared_from_this());
}

void CallerState::complete_failed() {
  while (true) {
    std::unique_lock lock(mutex_);
    auto [done, error] = calls_.take_failed();
    lock.unlock();
    if (!done) return after_completions();
    complete(done, {origin_, {}, error});
  }
}

void CallerState::after_completions() {
  if (slots_wanted_.load(std::memory_order_relaxed) && slots_wanted_.exchange(false)) {
    slot_freed_.notify();
    requests_->owe_writable();
    requests_->ask(OutboxState::kNotify);
  }
  if (review_ != nullptr && requests_->refusing() && idle()) loop_.schedule(*review_);
}

}  // namespace verbline::detail
