#include "runtime/rpc/caller_state.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/channel/channel.hpp"
#include "runtime/context/peer_words.hpp"
#include "runtime/mailbox/handler_mailbox.hpp"
#include "runtime/mailbox/views_at_fork.hpp"
#include "runtime/rpc/call_format.hpp"
#include "verbline/request.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// A blocking call ends by itself if its loop, held up by some handler, is this late in timing it out or
// cancelling it.
constexpr Duration kLoopGrace = 50ms;
constexpr unsigned kCallsPerTiming = 64;
constexpr unsigned kAlwaysTimed = 1024;  // the first calls of a Caller

[[gnu::noinline]] SharedError remote_failure(const OutboxState& requests, const Origin& origin,
                                             std::uint64_t head, Bytes reason) {
  auto errc = static_cast<Errc>(head >> kReplyErrcShift);
  const bool undecoded = errc == Errc::malformed || errc == Errc::out_of_memory;
  if (!undecoded && errc != Errc::too_large) errc = Errc::remote_error;
  const auto words = [&] {
    return fmt::format("{} at {}: {}", requests.spec().operation, peer_place(origin.sender),
                       printable(chars_of(reason).substr(0, kMaxReasonBytes)));
  };
  return share(make_error(errc, words, !undecoded));
}

[[noreturn, gnu::noinline]] void refuse_too_large(const OutboxState& requests, std::uint64_t bytes,
                                                  std::uint64_t most) {
  throw errorf(Errc::too_large,
               "{}: the request has {} bytes, and the peer's Config::max_message_bytes is {}; split it, or "
               "raise the limit there",
               requests.spec().operation, bytes, most);
}

}  // namespace

// Its replies may be of another version of their type, and a reason is not of that type.
class CallerState::ReplyInlet final : public HandlerInlet {
 public:
  ReplyInlet(CallerState& caller, HandlerMailbox& replies)
      : HandlerInlet(caller.loop_, replies, caller.origin_.sender), caller_(caller) {}

 private:
  // While all calls block, no callback runs, and a reply needs none of the care that a handler gets.
  [[gnu::flatten]] void accept(ReceivedBatch& batch) override {
    if (calls_application() || batch.large != nullptr || translates() || has_backlog())
      return HandlerInlet::accept(batch);
    MessageBatch view{batch.data, batch.data + batch.length, static_cast<std::uint32_t>(batch.count)};
    const ViewsAtFork views(view);
    caller_.large_reply_ = nullptr;
    caller_.on_replies(view, caller_.origin_);
    refund_while_accepting(batch_cost(std::exchange(batch.length, 0), std::exchange(batch.count, 0)));
  }
  void before_handler(const ReceivedBatch& batch) override {
    caller_.large_reply_ = translates() ? nullptr : batch.large;
  }
  Content inspect(Decoder reply, const MessageBatch& /*its_batch*/) override {
    std::uint64_t head = 0;
    return reply.get(&head, sizeof head) && head <= kCallIdMask ? Content::value : Content::something_else;
  }
  bool calls_application() const override { return caller_.has_callbacks_; }

  CallerState& caller_;  // which the mailbox keeps alive
};

CallerState::CallerState(Loop& loop, Endpoint peer, std::shared_ptr<QueueArena> arena, Spec spec)
    : OutboxUse(std::make_shared<OutboxState>(loop, std::move(arena),
                                              OutboxState::Spec{.operation = "call to " + quote(spec.service),
                                                                .endpoint = peer.id(),
                                                                .format = request_format(spec.type),
                                                                .kind = OutboxState::Kind::requests,
                                                                .stamper = this})),
      spec_(std::move(spec)),
      origin_{std::move(peer), spec_.service, context_.config.max_decoded_bytes, nullptr, true} {
  is_quiet_ = spec_.role != CallerRole::first;
}

void CallerState::on_writable(PlainFunction<> callback) {
  refuse_if_inherited();
  revival_.on_writable(std::move(callback));
}

std::optional<Error> CallerState::error() const {
  const std::shared_ptr<CallerState> successor = inherited() ? nullptr : revival_.latest();
  return (successor ? successor->requests_ : requests_)->why_closed();
}

void CallerState::on_handle_destroyed() noexcept {
  revival_.on_handle_destroyed();
  requests_->on_handle_destroyed();
}

// The callback may hold the handle that would otherwise drop it. Its last call comes first.
void CallerState::on_endpoint_ended() { endpoint_ended_.post(shared_from_this()); }

// Timing every call would cost two readings of the clock, so of calls that come fast only some are timed.
[[gnu::noinline]] void CallerState::time(std::uint64_t id) {
  const TimePoint now = context_.platform->now();
  calls_.time(id, now, std::exchange(untimed_, 0));
  if (++timings_ > kAlwaysTimed) time_from_ = now + 100us;
}

// A long timeout can use the cheaper clock, at the price of not knowing its end to a few milliseconds.
[[gnu::always_inline]] inline CallerState::Deadline CallerState::deadline_for(Duration timeout) const {
  if (timeout >= 1s) {
    const TimePoint now = context_.platform->coarse_now();
    if (timeout >= forever / 2) return {now, kNever, kNever};  // so that the sums cannot overflow
    return {now, now + timeout, now + timeout + Platform::kCoarseLag};
  }
  const TimePoint now = context_.platform->now();
  return {now, after(now, timeout), after(now, timeout)};
}

template <class Message>
[[gnu::always_inline]] inline SendResult CallerState::start_locked(Message& message, Deadline deadline,
                                                                   Completion& done, std::uint64_t& id,
                                                                   const Extras* extras) {
  if (message.size.total() > peer_max_message_bytes_.load(std::memory_order_relaxed)) [[unlikely]]
    refuse_too_large(*requests_, message.size.total(), peer_max_message_bytes_);
  if (!calls_.make_room()) [[unlikely]] {
    slots_wanted_ = true;
    return requests_->refusing() ? SendResult::closed : SendResult::full;
  }
  id = calls_.next_id();
  last_began.store(std::max(deadline.began, last_began.load(std::memory_order_relaxed)),
                   std::memory_order_relaxed);
  const bool has_metadata = extras != nullptr && !extras->metadata.empty();
  if (has_metadata) {
    if (const SendResult result = put_metadata(extras->metadata, message.size.total());
        result != SendResult::sent)
      return result;
  }
  const std::uint64_t position = requests_->producer.count;
  const SendResult result = requests_->put(message, has_metadata ? WhenFull::overfill : WhenFull::report,
                                           has_metadata ? id | kCallHasMetadata : id,
                                           std::bit_cast<std::uint64_t>(deadline.earliest));
  if (result != SendResult::sent) return result;
  calls_.add(done, deadline.latest, position);
  if (++untimed_ == kCallsPerTiming || deadline.began >= time_from_) [[unlikely]]
    time(id);
  if (message.size.attachments != 0) [[unlikely]]
    calls_.add_loan(id, requests_->take_last_loan());
  if (extras != nullptr && deadline.earliest == TimePoint()) fail_as_stopped(id);
  if (deadline.latest < earliest_) [[unlikely]] {
    earliest_ = deadline.latest;
    earlier_deadline_.post(shared_from_this());
  }
  return result;
}

template <class Message>
[[gnu::always_inline]] inline SendResult CallerState::start_until(Message& message, Deadline deadline,
                                                                  Completion& done, std::uint64_t& id,
                                                                  const Extras* extras) {
  const std::lock_guard lock(mutex_);
  return start_locked(message, deadline, done, id, extras);
}

SendResult CallerState::start_movable(const ErasedValue& value, Duration timeout, std::uint64_t affinity,
                                      Completion& done, std::uint64_t& id) {
  note_callback();
  const Deadline deadline = deadline_for(timeout);
  const std::lock_guard lock(mutex_);
  if (!calls_.make_room()) return SendResult::full;
  const std::size_t index = CallTable::index_of(calls_.next_id());
  if (index >= spares_.size()) [[unlikely]]
    spares_.resize(index + 1);
  SpareRequest& spare = spares_[index];
  if (spare.room.size() < value.size.body) [[unlikely]]
    spare.room.resize(value.size.body);
  const SendResult result = start_locked(value, deadline, done, id);
  if (result != SendResult::sent) return result;
  Encoder out{spare.room.data()};
  value.write(value, out);
  spare.call = id;
  spare.affinity = affinity;
  spare.is_cancelled = false;
  spare.size = value.size.body;
  id |= tag_;
  return result;
}

SpareRequest CallerState::take_spare(std::uint64_t id) {
  const std::size_t index = CallTable::index_of(id);
  return index < spares_.size() && spares_[index].call == id ? std::exchange(spares_[index], {})
                                                             : SpareRequest();
}

void CallerState::cancel_movable(std::uint64_t id) {
  std::unique_lock lock(mutex_);
  if (const std::size_t index = CallTable::index_of(id); index < spares_.size() && spares_[index].call == id)
    spares_[index].is_cancelled = true;
  lock.unlock();
  cancel(id);
}

// A child of fork() gets here too, since its outboxes refuse.
template <class How>
[[gnu::noinline]] SendResult CallerState::start_on_successor(const ErasedValue& value, const How& how,
                                                             Completion& done, std::uint64_t& id) {
  const CallerRevival::Channel next = inherited() ? CallerRevival::Channel() : revival_.for_new_call();
  if (!next.caller) return SendResult::closed;
  const SendResult result = next.caller->start(value, how, std::move(done), id);
  id |= next.tag;
  return result;
}

SendResult CallerState::start(const ErasedValue& value, Duration timeout, Completion&& done,
                              std::uint64_t& id) {
  if (requests_->refusing()) [[unlikely]]
    return start_on_successor(value, timeout, done, id);
  note_callback();
  const Deadline deadline = deadline_for(timeout);
  if (!requests_->is_slow(value)) [[likely]]
    return start_until(value, deadline, done, id);
  EncodedMessage message = requests_->encode(value);
  return start_until(message, deadline, done, id);
}

CallerState::Extras CallerState::extras_of(const CallOptions& options) {
  return {options.metadata.empty() ? ByteVector() : encode_metadata(options.metadata), options.stop};
}

// A piece is no longer than the request, so it is within any limit that the request is.
[[gnu::noinline]] SendResult CallerState::put_metadata(Bytes bytes, std::size_t request_bytes) {
  const std::uint32_t stride = requests_->spec().format.stride;
  const std::size_t most =
      stride != 0 ? stride - kRequestHeadBytes
                  : std::min({request_bytes, kLongestPieceBody, context_.config.max_message_bytes});
  const auto write = [](const ErasedValue& piece, Encoder& out) {
    const Bytes body = *static_cast<const Bytes*>(piece.value);
    out.fill(piece.size.body, [&](std::span<std::byte> room) {
      std::fill(std::ranges::copy(body, room.begin()).out, room.end(), std::byte{});
    });
  };
  for (bool first = true; !bytes.empty(); first = false) {
    std::uint64_t word = 0;
    const std::size_t in_word = std::min(bytes.size(), sizeof word);
    std::memcpy(&word, bytes.data(), in_word);
    const Bytes body = bytes.subspan(in_word, std::min(most, bytes.size() - in_word));
    const std::uint64_t said = in_word + body.size() + (first ? kFirstPiece : 0);
    const SendResult result = requests_->put(ErasedValue{{stride != 0 ? most : body.size()}, &body, write},
                                             first ? WhenFull::report : WhenFull::overfill, word, -said);
    if (result != SendResult::sent) return result;
    bytes = bytes.subspan(in_word + body.size());
  }
  return SendResult::sent;
}

void CallerState::fail_as_stopped(std::uint64_t id) {
  calls_.fail(id, share(ending_error(Errc::cancelled, false)));
  cancel_asked_.post(shared_from_this());
}

// The completion keeps the callback on its stop token, which is made once the call has an id.
template <class Message>
SendResult CallerState::start_with(Message& message, Deadline deadline, const Extras& extras,
                                   Completion& done, std::uint64_t& id) {
  if (!extras.stop.stop_possible()) return start_until(message, deadline, done, id, &extras);
  struct Cancel {
    void operator()() const { caller->cancel(id); }
    std::shared_ptr<CallerState> caller;
    std::uint64_t id;
  };
  struct Stoppable {
    Completion done;
    std::optional<std::stop_callback<Cancel>> on_stop;
  };
  const auto call = std::make_shared<Stoppable>();
  Completion outer = [call](const Outcome& outcome) { std::exchange(call->done, {})(outcome); };
  call->done = std::move(done);
  if (extras.stop.stop_requested())
    deadline.earliest = TimePoint();  // it leaves with no time, and is not run
  const SendResult result = start_until(message, deadline, outer, id, &extras);
  if (result == SendResult::sent) {
    call->on_stop.emplace(extras.stop, Cancel{shared_from_this(), id});
  } else {
    done = std::move(call->done);
  }
  return result;
}

SendResult CallerState::start(const ErasedValue& value, const CallOptions& options, Completion&& done,
                              std::uint64_t& id) {
  if (options.metadata.empty() && !options.stop.stop_possible())
    return start(value, options.timeout, std::move(done), id);
  if (requests_->refusing()) [[unlikely]]
    return start_on_successor(value, options, done, id);
  note_callback();
  const Deadline deadline = deadline_for(options.timeout);
  const Extras extras = extras_of(options);
  if (!requests_->is_slow(value)) return start_with(value, deadline, extras, done, id);
  EncodedMessage message = requests_->encode(value);
  return start_with(message, deadline, extras, done, id);
}

void CallerState::cancel(std::uint64_t id) noexcept {
  if (inherited()) return;
  if (id >= ChannelTags::kOne) return revival_.cancel(id);
  try {
    const std::lock_guard lock(cancels_mutex_);
    cancels_.push_back(id);
  } catch (const std::bad_alloc&) {  // it might wait for ever, so it takes its endpoint with it
    requests_->ask(OutboxState::kOutOfMemory);
  }
  cancel_asked_.post(shared_from_this());
}

Duration CallerState::time_left(Deadline deadline) const {
  return deadline.latest == kNever ? forever : deadline.latest - context_.platform->now();
}

template <class Message>
[[gnu::noinline]] std::uint64_t CallerState::start_when_room(Message& message, Deadline deadline,
                                                             const Extras& extras, Completion& done) {
  std::uint64_t id = 0;
  for (SendResult result{}; (result = start_with(message, deadline, extras, done, id)) != SendResult::sent;) {
    if (result == SendResult::closed) throw_unsent(requests_->refusal());
    const std::stop_callback wake(extras.stop, [this] { cancel_asked_.post(shared_from_this()); });
    const Duration left = time_left(deadline);
    const bool may_retry =
        slots_wanted_
            ? slot_freed_.wait("call", left, [&] { return !slots_wanted_ || extras.stop.stop_requested(); })
            : requests_->wait_for_room(left, extras.stop);
    if (extras.stop.stop_requested()) throw_unsent(ending_error(Errc::cancelled, false));
    if (!may_retry) throw_unsent(ending_error(Errc::timed_out, false));
  }
  return id;
}

[[gnu::flatten]] void CallerState::call(const ErasedValue& value, const CallOptions& options,
                                        Completion&& on_reply) {
  refuse_if_inherited();
  if (Loop::current() != nullptr) throw_would_deadlock("call");
  const std::shared_ptr<CallerState> successor =
      requests_->refusing() ? revival_.for_new_call().caller : nullptr;
  (successor ? *successor : *this).call_here(value, options, on_reply);
}

[[gnu::always_inline]] inline void CallerState::call_here(const ErasedValue& value,
                                                          const CallOptions& options, Completion& on_reply) {
  const Deadline deadline = deadline_for(options.timeout);
  // Each call has a condition of its own, so that a reply wakes one thread however many share the Caller.
  struct Ending : Condition {
    using Condition::Condition;
    SharedError error;
    // A large reply is decoded by the thread that waits for it, and not by the loop.
    std::shared_ptr<ReceivedLarge> large;
    Decoder reply;
  } ending(context_, &loop_);
  const Loop::Serving serving(&loop_);
  Completion done = [this, &ending, &on_reply](const Outcome& outcome) {
    ending.error = outcome.error;
    if (!outcome.error && large_reply_ != nullptr) {
      ending.large = large_reply_->shared_from_this();
      ending.reply = outcome.reply;
    } else if (!outcome.error) {
      context_.guard("decoding a reply", [&] { on_reply(outcome); });
    }
    ending.end();
  };
  std::uint64_t id = 0;
  const bool is_plain =
      options.metadata.empty() && !options.stop.stop_possible() && !requests_->is_slow(value);
  if (!is_plain || start_until(value, deadline, done, id) != SendResult::sent) [[unlikely]] {
    const auto start = [&](auto&& message) {
      return start_when_room(message, deadline, extras_of(options), done);
    };
    id = requests_->is_slow(value) ? start(requests_->encode(value)) : start(value);
  }
  const auto has_ended = [&] { return ending.has_ended(); };
  auto patience = Condition::Patience::until(after(deadline.latest, kLoopGrace));
  const std::stop_callback wake(options.stop, [&] { ending.notify(); });
  const bool woken =
      ending.wait("call", patience, [&] { return has_ended() || options.stop.stop_requested(); });
  if (!woken || (!has_ended() && !ending.wait("call", kLoopGrace, has_ended))) [[unlikely]] {
    if (woken) cancel(id);
    std::unique_lock lock(mutex_);
    const CallTable::Unanswered disowned = calls_.disown(id);
    lock.unlock();
    if (disowned.loan) take_back(*disowned.loan);
    if (disowned.done) throw ending_error(woken ? Errc::cancelled : Errc::timed_out, true);
    ending.wait("call", forever, has_ended);  // the loop has just begun to complete it
  }
  if (ending.error) throw Error(*ending.error);
  if (ending.large) on_reply({origin_, ending.reply});
}

[[gnu::noinline]] Error CallerState::ending_error(Errc errc, bool may_have_run) const noexcept {
  const char* why = may_have_run ? "no reply came in time; the call may have run"
                                 : "timed out before the request could be sent";
  if (errc == Errc::cancelled)
    why = may_have_run ? "it was cancelled, and may have run" : "it was cancelled before it was sent";
  const auto words = [&] {
    return fmt::format("{} at {}: {}", requests_->spec().operation, peer_place(origin_.sender), why);
  };
  return make_error(errc, words, may_have_run);
}

[[gnu::always_inline]] inline Completion CallerState::take(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  return calls_.take(
      id, [this](TimePoint began, unsigned calls) { account_.add_time(loop_.exact_now() - began, calls); });
}

// On the loop the channel lets go at once, so that `released` callbacks run before the call's own.
void CallerState::take_back(Loan& loan) noexcept {
  loan.end();
  if (Loop::current() != &loop_) return requests_->ask(OutboxState::kLoanEnded);
  HeldReleases releases;
  if (const HeldReleases::Scope hold(&releases); requests_->sender != nullptr)
    requests_->sender->on_requests(OutboxState::kLoanEnded);
  releases.run();
}

bool CallerState::idle() const {
  const std::lock_guard lock(mutex_);
  return calls_.empty();
}

void CallerState::attach(Channel* channel) {
  channel_ = channel;
  channel != nullptr ? arm_timer() : deadlines_.cancel();
}

void CallerState::on_opened() { peer_max_message_bytes_ = channel_->context.links.terms().max_message_bytes; }

void CallerState::on_closed(const ClosedRecord& record) {
  ClosedRecord told = record;
  if (told.errc == Errc::no_such_mailbox && spec_.role == CallerRole::successor_of_closed)
    told.errc = Errc::mailbox_closed;
  OutboxUse::on_closed(told);
}

void CallerState::recall(bool also_sent, const Error& why) {
  if (channel_ == nullptr) return;
  ChannelSender& sender = *channel_->sender();
  if (!sender.ended()) sender.drop_unsent(why);
  requests_->notify_soon();
  give_up(also_sent ? 0 : sender.window().packed(), sender.window().packed(), why);
}

void CallerState::review() {
  OutboxUse::review();
  ChannelReceiver* replies = channel_->receiver();
  if (replies == nullptr) return;
  if (replies->stopped() && !(channel_->sender()->ended() && idle()))
    give_up_answers(Error(replies->stopped()->errc, replies->stopped()->reason));
  if (channel_->sender()->ended() && idle()) replies->stop(Errc::cancelled, "no answer is awaited");
}

// Requests that have not left yet still will, since their place in the channel is taken.
void CallerState::give_up_answers(const Error& why) {
  if (std::exchange(gave_up_answers_, true)) return;
  VERBLINE_PROBE("close.answers_given_up");
  ChannelSender& sender = *channel_->sender();
  sender.finish(why);
  give_up(0, sender.ended() ? sender.window().packed() : UINT64_MAX, why);
}

// A request waits in the queue with its deadline, and leaves with the time that remains: 0 if its call has
// ended, which keeps the service from running it.
void CallerState::stamp(std::byte* first, std::size_t count, std::uint32_t stride, TimePoint now) {
  const bool drops_some = !withdrawn_.empty();
  for (std::byte* next = first; count != 0; --count) {
    std::byte* head =
        std::exchange(next, next + queued_size(next, stride)) + (stride == 0 ? kLengthBytes : 0);
    std::byte* field = head + sizeof(std::uint64_t);
    const auto deadline = load<TimePoint>(field);
    if (deadline < TimePoint()) [[unlikely]]
      continue;  // a piece of metadata
    store(field, deadline == kNever ? forever : std::max(deadline - now, Duration::zero()));
    if (!drops_some) [[likely]]
      continue;
    const auto id = load<std::uint64_t>(head);
    if (withdrawn_.erase(id & kCallIdMask) != 0) store(field, Duration::zero());
  }
}

void CallerState::end_early() {
  std::unique_lock cancels_lock(cancels_mutex_);
  const std::vector<std::uint64_t> cancels = std::exchange(cancels_, {});
  cancels_lock.unlock();
  {
    const std::lock_guard lock(mutex_);
    for (const std::uint64_t id : cancels) end_cancelled(id);
  }
  slot_freed_.notify();  // these two for a blocking call that was stopped while it waited for room
  requests_->wake_waiters();
  loop_.defer(complete_failed_, shared_from_this());
}

// Without a channel, the call is about to fail with it.
void CallerState::end_cancelled(std::uint64_t id) {
  const std::optional<std::uint64_t> position = calls_.position_of(id);
  if (!position || channel_ == nullptr) return;
  bool may_have_run = true;
  if (*position < channel_->sender()->window().packed()) {
    if (!channel_->life().end_sent())
      channel_->context.links.guard([&] {
        channel_->send(Kind::cancel, plain_bytes(CancelRecord{id, *position}));
      });
  } else {
    VERBLINE_PROBE("call.cancelled_unsent");
    if_memory_allows([&] { may_have_run = !withdrawn_.insert(id).second; });
  }
  calls_.fail(id, share(ending_error(Errc::cancelled, may_have_run)));
}

std::shared_ptr<Inlet> CallerState::on_accepted() {
  const auto on_replies = [self = shared_from_this()](MessageBatch& replies) {
    self->on_replies(replies, replies.origin->max_decoded_bytes != 0 ? self->origin_ : self->undecodable_);
  };
  const MailboxState::Spec spec{origin_.mailbox, {}, {}, kReplyFormat};
  const auto mailbox =
      std::make_shared<HandlerMailbox>(loop_.shared_context(), spec, on_replies, "a call's callback for");
  return std::make_shared<ReplyInlet>(*this, *mailbox);
}

bool CallerState::is_most_of_all(std::uint32_t replies) const {
  if (replies < 3 * OutboxState::kWorthAFrame / 2) return false;
  const std::lock_guard lock(mutex_);
  return replies > calls_.size() / 4 * 3;
}

// When most replies come at once the service has nothing to do, so it gets the first half of the calls that
// their callbacks make while the rest run. The two halves then stay apart.
[[gnu::always_inline]] inline void CallerState::on_replies(MessageBatch& replies, const Origin& origin) {
  has_answered_.store(true, std::memory_order_relaxed);
  std::uint32_t until_halfway = is_most_of_all(replies.count) ? replies.count / 2 + 1 : UINT32_MAX;
  Outcome outcome{origin, {}};
  for (BatchReader reader(replies); !reader.empty();) {
    if (--until_halfway == 0 && requests_->sender != nullptr) [[unlikely]] {
      VERBLINE_PROBE("call.half_sent_ahead");
      requests_->sender->send_batch();
    }
    outcome.reply = reader.next(0);
    std::uint64_t head = 0;
    if (!outcome.reply.get(&head, sizeof head)) continue;
    Completion done = take(head & kCallIdMask);
    if (!done) continue;  // it had timed out
    if (head > kCallIdMask) [[unlikely]] {
      const Outcome failed{origin_, {}, remote_failure(*requests_, origin_, head, outcome.reply.body)};
      account_.add_failure(*failed.error);
      complete(done, failed);
    } else {
      account_.succeeded.add();
      complete(done, outcome);
    }
  }
  after_completions();
}

inline void CallerState::complete(Completion& done, const Outcome& outcome) {
  context_.guard("a call's callback", [&] { done(outcome); });
}

// Each expiry looks at every slot, so expiries are kept apart by a millisecond for each 4,096 slots.
void CallerState::arm_timer() {
  const std::lock_guard lock(mutex_);
  const Duration pause = ShortTimer::kDelay * static_cast<int>(1 + calls_.slots() / 4096);
  if (channel_ != nullptr) loop_.start(deadlines_, std::max(earliest_, loop_.now() + pause));
}

// Requests that have not been put on the wire have not run, and will not.
void CallerState::expire() {
  const auto is_late = [now = loop_.now()](const CallTable::Slot& slot) {
    if (slot.deadline <= now) VERBLINE_PROBE("call.timed_out");
    return slot.deadline <= now;
  };
  fail_where(is_late, channel_->sender()->window().packed(), ending_error(Errc::timed_out, true),
             ending_error(Errc::timed_out, false));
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
    CallTable::Unanswered call = calls_.take_failed();
    const SpareRequest spare = take_spare(call.id);
    lock.unlock();
    if (!call.done) return after_completions();
    if (call.loan) take_back(*call.loan);
    count_failure(*call.failure);
    const Outcome outcome{origin_, {}, call.failure};
    if (spare.call != 0)
      if_memory_allows([&] { mover_->on_unanswered(*this, spare, call.deadline, call.done, outcome); });
    if (call.done) complete(call.done, outcome);
  }
}

inline void CallerState::after_completions() {
  if (slots_wanted_.load(std::memory_order_relaxed) && slots_wanted_.exchange(false)) {
    slot_freed_.notify();
    requests_->owe_writable();
    requests_->ask(OutboxState::kNotify);
  }
  if (channel_ != nullptr && requests_->refusing() && idle()) channel_->review_soon();
}

}  // namespace verbline::VERBLINE_ABI::detail
