#include "runtime/mailbox/worker_pool.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {

void WorkerPool::Sender::run_on_worker(const ReceivedBatch& message, ByteVector& /*taken*/,
                                       Consumer& handler) {
  MessageBatch view = view_of_one(message);
  try {
    consume(view, handler);
  } catch (...) {
    settle(message);
    throw;
  }
  settle(message);
}

WorkerPool::WorkerPool(Context& context, MailboxState& mailbox, const std::string& description,
                       Consumer handler)
    : context_(context),
      mailbox_(mailbox),
      description_(description),
      keeps_order_(mailbox.spec().type.carries == Carries::messages && !mailbox.spec().options.concurrent),
      handler_(std::move(handler)) {
  if (const unsigned workers = mailbox.spec().options.workers; workers > kMostWorkers || context.manual()) {
    throw errorf(
        Errc::bad_config,
        "mailbox {}: MailboxOptions::workers is {}; it must be at most {}, and 0 with Config::threads = 0",
        quote(mailbox.spec().name), workers, kMostWorkers);
  }
}

void WorkerPool::add(Sender& sender, ReceivedBatch& batch) {
  Lock lock(mutex_);
  if (mailbox_.closed()) return;
  const std::uint64_t key = keeps_order_ ? sender.origin().sender.id() : sender.number;
  Lane& lane = lanes_.try_emplace(key, key).first->second;
  try {
    lane.queue.push(sender, batch);
  } catch (const std::bad_alloc&) {
    review(lane);
    throw;
  }
  sender.waiting_ += batch.count;
  mailbox_.note_stored(std::exchange(batch, {}));
  review(lane);
  hire_if_needed(lock);
}

void WorkerPool::review(Lane& lane) noexcept {
  if (lane.queue.empty()) lane.unlink();
  if (lane.is_running) return;
  if (lane.queue.empty()) return void(lanes_.erase(std::uint64_t{lane.key}));
  if (!lane.is_linked()) ready_.push_back(lane);
}

// Frees the lock.
void WorkerPool::hire_if_needed(Lock& lock) noexcept {
  const bool is_needed = has_work() && !is_hiring_ && workers_ < mailbox_.spec().options.workers;
  is_hiring_ |= is_needed;
  workers_ += is_needed ? 1 : 0;
  lock.unlock();
  if (!is_needed) return;
  try {
    context_.platform->offload(Chore::handler, [this, owner = mailbox_.shared_from_this()] { work(); });
  } catch (const std::bad_alloc&) {
    work();  // as the platform does when it cannot start a thread
  }
}

void WorkerPool::work() noexcept {
  Lock lock(mutex_);
  is_hiring_ = false;
  while (has_work()) {
    run_next(lock);
    lock.lock();
  }
  const bool ends = --workers_ == 0 && ends_when_idle_;
  lock.unlock();
  changed_.notify();
  if (ends) end();
}

// Frees the lock. It enters the gate first, so that a message which has been taken is sure to run.
void WorkerPool::run_next(Lock& lock) noexcept {
  Lane& lane = take_front(ready_);
  const BatchQueue::Entry message = lane.queue.pop_one_message();
  auto& sender = static_cast<Sender&>(*message.sender);
  --sender.waiting_;
  mailbox_.note_removed(message.batch);
  ByteVector taken = sender.on_taken_by_worker(message.batch);
  lane.is_running = keeps_order_;
  review(lane);
  const CallbackGate::Entry entry(gate_, false);
  hire_if_needed(lock);

  context_.guard(description_, [&] { sender.run_on_worker(message.batch, taken, handler_); });
  ++runs_;
  if (entry.closed_from_inside()) handler_ = {};
  if (!keeps_order_) return;
  const std::lock_guard again(mutex_);
  lane.is_running = false;
  review(lane);
}

void WorkerPool::set_paused(bool paused) {
  Lock lock(mutex_);
  paused_ = paused;
  hire_if_needed(lock);
  changed_.notify();
}

void WorkerPool::drop(const Sender& sender) {
  Lock lock(mutex_);
  const auto found = lanes_.find(sender.number);
  if (keeps_order_ || found == lanes_.end()) return;
  BatchQueue dropped = std::exchange(found->second.queue, {});
  review(found->second);
  lock.unlock();
  discard(std::move(dropped));
}

std::uint64_t WorkerPool::drop_all() noexcept {
  std::uint64_t count = 0;
  Lock lock(mutex_);
  is_stopped_ = true;
  for (auto next = lanes_.begin(); next != lanes_.end();) {
    const std::uint64_t key = next->first;
    BatchQueue dropped = std::exchange(next->second.queue, {});
    review(next->second);
    lock.unlock();
    count += discard(std::move(dropped));
    lock.lock();
    next = lanes_.upper_bound(key);
  }
  return count;
}

// Without the lock, since the last reference to a stream or a Buffer may go here.
std::uint64_t WorkerPool::discard(BatchQueue queue) noexcept {
  std::uint64_t count = 0;
  while (!queue.empty()) {
    const BatchQueue::Entry entry = queue.pop();
    count += entry.batch.count;
    static_cast<Sender&>(*entry.sender).waiting_ -= entry.batch.count;
    mailbox_.note_removed(entry.batch);
    entry.sender->settle(entry.batch);
  }
  return count;
}

// A callback of another handler waits too, since these workers are not its thread.
bool WorkerPool::await_backlog(TimePoint deadline, bool may_stall) {
  Platform& platform = *context_.platform;
  if (gate_.has_this_thread() || (Loop::current() != nullptr && !platform.threads_may_park())) return false;
  const Loop::Inside outside(nullptr);
  const auto is_over = [this] {
    const std::lock_guard lock(mutex_);
    return workers_ == 0 || paused_ || is_stopped_;
  };
  for (std::uint64_t runs = runs_;; runs = runs_) {
    const Duration left = std::min(kStallLimit, deadline - platform.now());
    if (left <= Duration::zero() || changed_.wait("shutdown", left, is_over)) return false;
    if (may_stall && runs == runs_) return true;
  }
}

void WorkerPool::end_when_idle() noexcept {
  Lock lock(mutex_);
  ends_when_idle_ = true;
  const bool is_idle = workers_ == 0;
  lock.unlock();
  if (is_idle) end();
}

// Nothing is taken from here on, even if a paused pool is resumed.
void WorkerPool::end() noexcept {
  Lock lock(mutex_);
  is_stopped_ = true;
  lock.unlock();
  if (gate_.close()) handler_ = {};
}

}  // namespace verbline::VERBLINE_ABI::detail
