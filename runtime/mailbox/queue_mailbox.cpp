#include "runtime/mailbox/queue_mailbox.hpp"

#include "base/failure.hpp"
#include "runtime/channel/channel_context.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

SharedError receive_error(Errc errc, const std::string& title, std::string_view why) {
  return std::make_shared<const Error>(errc, fmt::format("receive from {}: {}", title, why));
}

bool takes_all(Take how_many) { return how_many >= Take::all; }

}  // namespace

QueueMailbox::QueueMailbox(Loop& home, Spec mailbox, const std::string& title, bool is_of_stream)
    : MailboxState(home.shared_context(), std::move(mailbox)),
      home_(home.shared_from_this()),
      queue_mutex_(context()),
      worker_(is_of_stream || context().config.threads == 1 ? &home : nullptr),
      arrived_(context(), worker_),
      timeout_error_(receive_error(Errc::timed_out, title, "no message came in time")),
      closed_error_(receive_error(Errc::closed, title, "it is closed and empty")),
      is_of_stream_(is_of_stream) {}

Acceptance QueueMailbox::accept_channel(const ChannelContext& channel, Metadata /*metadata*/) {
  return {std::make_shared<Sender>(channel.loop, shared_from_this(), channel.endpoint)};
}

void QueueMailbox::Sender::accept(ReceivedBatch& batch) {
  auto& queue = static_cast<QueueMailbox&>(mailbox());
  refund_while_accepting(queue.hand_to_waiter(*this, batch));
  if (batch.count != 0) queue.accept(*this, batch);
}

// With threads = 0 a callback could take the next message before receive() has returned this one.
inline bool QueueMailbox::Waiter::wants(const ReceivedBatch& batch, const Loop& loop) const {
  if (wish == Take::one_without_codec) return taken == 0 && batch.count == 1 && loop.is_borrowed();
  return wish == Take::all_in_place && !thrown && (loop.is_borrowed() || loop.manual());
}

inline std::uint64_t QueueMailbox::hand_to_waiter(Inlet& sender, ReceivedBatch& batch) {
  Waiter* const waiter = Waiter::here;
  if (waiter == nullptr || waiter->mailbox != this || batch.large != nullptr || ready() ||
      !waiter->wants(batch, sender.loop()) || paused_senders != 0)
    return 0;
  MessageBatch view = sender.view_of(batch, interruptions);
  try {
    const HandlerScope scope(&sender);  // after a send into a full outbox, the rest goes through the queue
    sender.consume(view, waiter->consumer);
  } catch (...) {
    waiter->thrown = std::current_exception();
  }
  const ReceivedBatch taken = batch.take_up_to(view);
  waiter->taken += taken.count;
  return taken.cost();
}

void QueueMailbox::accept(Inlet& sender, ReceivedBatch& batch) {
  {
    const std::lock_guard lock(queue_mutex_);
    if (closed()) return;
    queue_.push(sender, batch, visits_);
    note_stored(batch);
  }
  batch = {};
  arrived_.notify();
}

void QueueMailbox::close_with(SharedError why) noexcept {
  {
    const std::lock_guard lock(queue_mutex_);  // so that closed and empty is final
    if (why && !closed()) closed_error_ = std::move(why);
    MailboxState::close();
  }
  arrived_.notify();
}

void QueueMailbox::drop_unread(SharedError why) noexcept {
  BatchQueue dropped;  // once the lock is free
  const std::lock_guard lock(queue_mutex_);
  if (queue_.empty() || visits_ != 0) return;
  std::swap(dropped, queue_);
  closed_error_ = std::move(why);
  stats.messages = stats.bytes = 0;
}

void QueueMailbox::trim() {
  const std::lock_guard lock(queue_mutex_);
  if (queue_.empty() && visits_ == 0) queue_ = {};
}

// The log closes with the runtime, so this is the last chance to say so.
void QueueMailbox::close_for_shutdown() noexcept {
  close();
  if (!handle_destroyed_)
    warn_of_unread(stats.messages, "are left at shutdown, and are lost unless they are still received");
}

void QueueMailbox::warn_of_unread(std::uint64_t messages, std::string_view fate) const noexcept {
  if (messages == 0 || is_of_stream_) return;
  if_memory_allows([&] {
    context().log.warn({}, "{} unread messages of mailbox {} {}", messages, quote(spec().name), fate);
  });
}

void QueueMailbox::on_handle_destroyed() noexcept {
  readable_gate_.close();
  if (is_of_stream_) {  // a wait that outlives it must not take it for finished
    const SharedError why =
        share(make_error(Errc::cancelled, [] { return "receive: its Stream was destroyed"; }));
    close_with(why);
    drop_unread(why);
  }
  close();
  end_allocate_calls();
  ++interruptions;
  warn_of_unread(stats.messages, "were dropped, because it was destroyed");
  BatchQueue dropped;  // these two once the lock is free
  Lookout lookout;
  const std::lock_guard lock(queue_mutex_);
  handle_destroyed_ = true;
  std::swap(dropped, queue_);
  std::swap(lookout, lookout_);
}

void QueueMailbox::on_readable(PlainFunction<> callback) {
  refuse_if_inherited();
  auto other = callback ? std::make_shared<PlainFunction<>>(std::move(callback)) : nullptr;
  {
    const std::lock_guard lock(queue_mutex_);
    if (!lookout_.alarm) lookout_.alarm = arrived_.make_alarm(shared_from_this(), *home_);
    lookout_.callback.swap(other);
  }
  has_lookout_ = true;
  look_out();
}

void QueueMailbox::look_out() {
  std::unique_lock lock(queue_mutex_);
  if (!lookout_.callback || std::exchange(lookout_.is_set, true)) return;
  const std::shared_ptr<Alarm> alarm = lookout_.alarm;
  lock.unlock();
  alarm->prepare();
  if (ready()) alarm->ring();
  alarm->set([this] { tell_readable(); }, forever);
}

// The call that tells that it is closed and empty is the last, and the callback may hold the handle that
// would drop it.
void QueueMailbox::tell_readable() {
  std::unique_lock lock(queue_mutex_);
  lookout_.is_set = false;
  const bool is_last = closed() && stats.messages.load() == 0;
  const auto callback = is_last ? std::move(lookout_.callback) : lookout_.callback;
  const bool is_due = ready();
  lock.unlock();
  if (!is_due) return look_out();
  if (const CallbackGate::Entry entry(readable_gate_, false); entry && callback) (*callback)();
}

std::size_t QueueMailbox::take(Take how_many, Duration timeout, Consumer consumer) {
  if (inherited()) [[unlikely]] {
    if (takes_all(how_many)) throw_error(inherited_error());  // drain() has no other way to say so
    return 0;
  }
  const auto self = takes_all(how_many) ? shared_from_this() : nullptr;  // a visitor may destroy the handle
  const Loop::Serving serving(worker_);                                  // which returns the credit
  const std::size_t taken = take_in_time(how_many, timeout, consumer);
  if (has_lookout_.load(std::memory_order_relaxed) && stats.messages.load() == 0) [[unlikely]]
    look_out();
  return taken;
}

inline std::size_t QueueMailbox::take_in_time(Take how_many, Duration timeout, Consumer& consumer) {
  // A long backlog must not look like an outage to the peers.
  if (Loop* loop = context().manual_loop; loop != nullptr && loop->between_polls() && ready())
    loop->poll_if_overdue();

  Condition::Patience patience{timeout};
  while (true) {
    {
      // It ends before the queue is visited, since a visitor that waits must not be given later messages.
      Waiter waiter(*this, how_many, consumer);
      if (!arrived_.wait("receive", patience, [&] { return waiter.taken != 0 || ready(); })) return 0;
      if (waiter.thrown) std::rethrow_exception(waiter.thrown);
      if (waiter.taken != 0) return waiter.taken;
    }
    const bool was_closed = closed();
    const std::size_t taken = take_waiting(how_many, consumer);
    if (taken != 0 || was_closed) return taken;  // else another thread was faster
  }
}

SharedError QueueMailbox::why_empty() const {
  if (inherited()) return share(inherited_error());
  // The last messages and the close may both have come since the reader looked.
  if (!closed() || stats.messages.load() != 0) return timeout_error_;
  std::unique_lock lock(queue_mutex_);
  SharedError why = closed_error_;
  lock.unlock();
  if (on_failure_told && why->errc() != Errc::closed) on_failure_told();
  return why;
}

std::size_t QueueMailbox::take_waiting(Take how_many, Consumer& consumer) {
  const std::size_t most = takes_all(how_many) ? stats.messages.load() : 1;
  std::size_t taken = 0;
  while (taken < most) {
    BatchQueue::Entry entry;
    {
      const std::lock_guard lock(queue_mutex_);
      if (queue_.empty()) break;
      entry = takes_all(how_many) ? queue_.pop() : queue_.pop_one_message();
      note_removed(entry.batch);
      if (entry.batch.count > 1) ++visits_;
    }
    taken += visit(entry, consumer);
  }
  return taken;
}

std::size_t QueueMailbox::visit(BatchQueue::Entry& entry, Consumer& consumer) {
  MessageBatch view = entry.sender->view_of(entry.batch, interruptions);
  const bool lent = entry.batch.count > 1;
  const auto settle_taken = [&] {
    const ReceivedBatch taken = entry.batch.take_up_to(view);
    entry.sender->settle(taken);
    return taken.count;
  };
  try {
    entry.sender->consume(view, consumer);
  } catch (...) {
    settle_taken();
    if (const std::lock_guard lock(queue_mutex_); view.count != 0 && !handle_destroyed_) {
      note_stored(entry.batch);
      queue_.put_back(std::move(entry));
    }
    if (lent) --visits_;
    arrived_.notify();
    throw;
  }
  if (lent) --visits_;
  return settle_taken();
}

}  // namespace verbline::VERBLINE_ABI::detail
