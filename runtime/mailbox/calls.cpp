#include "runtime/mailbox/calls.hpp"

#include <algorithm>

#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"

namespace verbline::detail {
namespace {

constexpr unsigned kGenerationShift = 16;  // an id is the slot's index and generation

// A blocking call ends by itself if its loop, held up by some handler, is this late in timing it out.
constexpr Duration kLoopGrace = 50ms;

SharedError remote_failure(const Outlet& requests, const Origin& origin, std::uint64_t head, Bytes reason) {
  auto errc = static_cast<Errc>(head >> kReplyErrcShift);
  if (errc != Errc::malformed && errc != Errc::too_large) errc = Errc::remote_error;
  const std::string words =
      printable(chars_of(reason.first(std::min<std::size_t>(reason.size(), kMaxReasonBytes))));
  return std::make_shared<const Error>(
      errc, text(requests.spec().operation, " at ", origin.sender.peer_address(), ": ", words),
      errc != Errc::malformed);
}

}  // namespace

Calls::Calls(std::shared_ptr<Outlet> requests, Origin origin)
    : requests_(std::move(requests)),
      context_(requests_->loop().context()),
      origin_(std::move(origin)),
      finished_(context_),
      mutex_(context_) {}

// A long timeout can use the cheaper clock, at the price of not knowing its end to a few milliseconds.
Calls::Deadline Calls::deadline_for(Duration timeout) const {
  if (timeout == forever) return {kNever, kNever};
  const bool coarse = timeout >= 1s;
  const TimePoint due = after(coarse ? context_.platform->coarse_now() : context_.platform->now(), timeout);
  return {due, coarse ? after(due, Platform::kCoarseLag) : due};
}

[[gnu::always_inline]] inline SendResult Calls::start_until(const Draft& draft, Deadline deadline,
                                                            Completion& done, std::uint64_t& id) {
  const std::lock_guard lock(mutex_);
  if (draft.size.total() > peer_max_message_bytes_) [[unlikely]]
    throw_too_large(draft.size.total());
  if (first_free_ == kNoSlot && !add_slot()) [[unlikely]]
    return requests_->refusing() ? SendResult::closed : SendResult::full;
  // Taken first, since put() can run a `released` callback that calls again.
  const std::uint32_t index = std::exchange(first_free_, slots_[first_free_].next_free);
  ++in_flight_;
  id = index | std::uint64_t{++slots_[index].generation} << kGenerationShift;
  const std::uint64_t position = requests_->lane.count;
  SendResult result = SendResult::closed;
  try {
    result = requests_->put(draft, WhenFull::report, id, std::bit_cast<std::uint64_t>(deadline.earliest));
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
  if (deadline.latest < earliest_) [[unlikely]]
    bring_timer_forward(deadline.latest);
  return result;
}

SendResult Calls::start(const Draft& draft, Duration timeout, Completion&& done) {
  std::uint64_t id = 0;
  return start_until(draft, deadline_for(timeout), done, id);
}

void Calls::throw_too_large(std::size_t bytes) const {
  throw Error(Errc::too_large, text(requests_->spec().operation, ": the request has ", bytes,
                                    " bytes, and the peer's Config::max_message_bytes is ",
                                    peer_max_message_bytes_, "; split it, or raise the limit there"));
}

bool Calls::add_slot() {
  if (slots_.size() == kMaxCalls) {
    slots_wanted_ = true;
    return false;
  }
  slots_.emplace_back();
  first_free_ = static_cast<std::uint32_t>(slots_.size() - 1);
  return true;
}

void Calls::bring_timer_forward(TimePoint deadline) {
  earliest_ = deadline;
  requests_->loop().post([self = shared_from_this()] { self->arm_timer(); });
}

void Calls::call(const Draft& draft, Duration timeout, Completion&& on_reply) {
  if (Loop::current() != nullptr) throw_would_deadlock("call");
  const Deadline deadline = deadline_for(timeout);
  const auto left = [&] {
    return deadline.latest == kNever ? forever : deadline.latest - context_.platform->now();
  };
  struct {
    std::atomic<bool> finished{false};
    SharedError error;
  } ending;
  Completion done = [this, &ending, &on_reply](const Outcome& outcome) {
    ending.error = outcome.error;
    if (!outcome.error) context_.guard("decoding a reply", [&] { on_reply(outcome); });
    ending.finished = true;
    finished_.notify();
  };

  std::uint64_t id = 0;
  for (SendResult result{}; (result = start_until(draft, deadline, done, id)) != SendResult::sent;) {
    if (result == SendResult::closed) throw requests_->refusal();
    const bool may_retry = slots_wanted_ ? finished_.wait("call", left(), [&] { return !slots_wanted_; })
                                         : requests_->wait_for_room(left());
    if (!may_retry) throw timeout_error(false);
  }
  const auto finished = [&] { return ending.finished.load(); };
  if (!finished_.wait("call", std::min(left(), forever - kLoopGrace) + kLoopGrace, finished)) {
    if (take(id)) throw timeout_error(true);
    finished_.wait("call", forever, finished);  // the loop has just begun to complete it
  }
  if (ending.error) throw Error(*ending.error);
}

Error Calls::timeout_error(bool may_have_run) const {
  return {Errc::timed_out,
          text(requests_->spec().operation, " at ", origin_.sender.peer_address(),
               may_have_run ? ": no reply came in time; the call may have run"
                            : ": timed out before the request could be sent"),
          may_have_run};
}

std::optional<Error> Calls::error() const {
  return requests_->refusing() ? std::optional(requests_->refusal()) : std::nullopt;
}

inline Completion Calls::take(std::uint64_t id) {
  const std::uint32_t index = id & (kMaxCalls - 1);
  const std::lock_guard lock(mutex_);
  if (index >= slots_.size() || slots_[index].generation != id >> kGenerationShift || !slots_[index].done)
    return {};
  return vacate(index);
}

bool Calls::idle() const {
  const std::lock_guard lock(mutex_);
  return in_flight_ == 0;
}

void Calls::on_replies(Run& run) {
  Outcome outcome{origin_, {}};
  for (RunReader reader(run); !reader.empty();) {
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

inline void Calls::complete(Completion& done, const Outcome& outcome) {
  context_.guard("a call's callback", [&] { done(outcome); });
}

// `verdict` gives the error of a call that is to fail, or null. They complete in the order that they were
// made.
template <class Verdict>
void Calls::fail_where(Verdict verdict) {
  std::vector<std::tuple<std::uint64_t, Completion, SharedError>> failed;
  {
    const std::lock_guard lock(mutex_);
    earliest_ = kNever;
    for (std::uint32_t index = 0; index < slots_.size(); ++index) {
      const Slot& slot = slots_[index];
      if (!slot.done) continue;
      if (SharedError error = verdict(slot)) {
        failed.emplace_back(slot.position, vacate(index), std::move(error));
      } else {
        earliest_ = std::min(earliest_, slot.deadline);
      }
    }
  }
  std::sort(failed.begin(), failed.end(),
            [](const auto& a, const auto& b) { return std::get<0>(a) < std::get<0>(b); });
  for (auto& [position, done, error] : failed) complete(done, {origin_, {}, error});
  arm_timer();
  after_completions();
}

void Calls::expire(std::uint64_t left) {
  const TimePoint now = requests_->loop().now();
  const auto sent = std::make_shared<const Error>(timeout_error(true));
  const auto unsent = std::make_shared<const Error>(timeout_error(false));
  fail_where([&](const Slot& slot) -> SharedError {
    if (slot.deadline > now) return nullptr;
    VERBLINE_PROBE("call.timed_out");
    return slot.position < left ? sent : unsent;
  });
}

void Calls::fail_from(std::uint64_t first, std::uint64_t ran_below, const Error& cause) {
  const std::string words = requests_->error_for(cause).what();
  const auto maybe_run = std::make_shared<const Error>(cause.errc(), words + "; the call may have run", true);
  const auto not_run = std::make_shared<const Error>(cause.errc(), words, false);
  fail_where([&](const Slot& slot) -> SharedError {
    if (slot.position < first) return nullptr;
    return slot.position < ran_below ? maybe_run : not_run;
  });
}

void Calls::after_completions() {
  if (slots_wanted_.load(std::memory_order_relaxed) && slots_wanted_.exchange(false)) {
    finished_.notify();
    requests_->owe_writable();
    requests_->loop().post([requests = requests_] { requests->notify(); });
  }
  if (idle_ != nullptr && requests_->refusing() && idle()) requests_->loop().schedule(*idle_);
}

void Calls::attach(Timer& timer, Job& idle, std::uint64_t peer_max_message_bytes) {
  timer_ = &timer;
  idle_ = &idle;
  {
    const std::lock_guard lock(mutex_);
    peer_max_message_bytes_ = peer_max_message_bytes;
  }
  arm_timer();
}

void Calls::detach() {
  timer_ = nullptr;
  idle_ = nullptr;
}

// Each expiry looks at every slot, so expiries are kept a millisecond apart.
void Calls::arm_timer() {
  if (timer_ == nullptr) return;
  Loop& loop = requests_->loop();
  const std::lock_guard lock(mutex_);
  loop.start(*timer_, std::max(earliest_, loop.now() + ShortTimer::kDelay));
}

}  // namespace verbline::detail
