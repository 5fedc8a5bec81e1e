#include "runtime/mailbox/handler_mailbox.hpp"

#include "base/failure.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

HandlerMailbox::HandlerMailbox(std::shared_ptr<Context> shared_context, Spec mailbox, Consumer handler,
                               std::string_view role)
    : MailboxState(std::move(shared_context), std::move(mailbox)),
      handler_(std::move(handler)),
      description_(fmt::format("{} {}", role.empty() ? "the handler of" : role, quote(spec().name))),
      pausable_(role.empty()),
      gate_(!context().manual()) {}

std::shared_ptr<MailboxSender> HandlerMailbox::make_sender(Loop& loop, Endpoint sender,
                                                           std::uint64_t /*limit*/) {
  return std::make_shared<HandlerSender>(loop, *this, std::move(sender));
}

void HandlerMailbox::note_duration(Duration duration) {
  Duration::rep slowest = stats.slowest_handler;
  while (duration.count() > slowest &&
         !stats.slowest_handler.compare_exchange_weak(slowest, duration.count())) {
  }
  if (duration < context().config.link_timeout / 4) return;
  context().log.warn(description_,
                     "{} held its progress thread for {}, which silences every link on that thread; move "
                     "slow work to another thread, or use a Mailbox",
                     description_, duration_text(duration));
}

void HandlerMailbox::set_paused(bool paused) {
  paused_ = paused;
  ++interruptions;
  if (!paused) wake_senders();
}

void HandlerMailbox::close() {
  closing_ = true;
  ++interruptions;
  const bool ours_to_destroy = gate_.close();
  MailboxState::close();
  waiting_.close();
  end_allocate_calls();
  if (ours_to_destroy) handler_ = {};
}

void HandlerSender::accept(ReceivedBatch& batch) {
  if (backlog_.empty()) handle(batch);
  if (batch.count == 0 || handler_.closed()) return;
  backlog_.push(*this, batch);
  handler_.note_stored(std::exchange(batch, {}));
}

void HandlerSender::on_woken() {
  MailboxSender::on_woken();
  loop().defer(resume_, shared_from_this());
}

void HandlerSender::resume() {
  if (handler_.closed()) drop_backlog();
  while (!backlog_.empty()) {
    BatchQueue::Entry entry = backlog_.pop();
    handler_.note_removed(entry.batch);
    const bool had_turn = handle(entry.batch);
    if (entry.batch.count == 0) {
      if (backlog_.empty()) backlog_ = {};  // gives its blocks back
      continue;
    }
    handler_.note_stored(entry.batch);
    backlog_.put_back(std::move(entry));
    if (!had_turn) return;
    break;
  }
  handler_.waiting_.leave(*this);
}

void HandlerSender::drop_backlog() {
  while (!backlog_.empty()) {
    const BatchQueue::Entry entry = backlog_.pop();
    handler_.note_removed(entry.batch);
    settle(entry.batch);
  }
}

void HandlerSender::detach_if_finished() {
  if (stream != nullptr || !backlog_.empty()) return;
  handler_.waiting_.leave(*this);
  MailboxSender::detach_if_finished();
}

// False if the rest of the batch waits for its turn.
bool HandlerSender::handle(ReceivedBatch& batch) {
  while (batch.count != 0) {
    // The view is made first, so that a pause which this check misses still interrupts it.
    MessageBatch view = view_of(batch, handler_.interruptions);
    if (handler_.paused_ || handler_.closing_ || full_outboxes != 0) break;
    if (!handler_.waiting_.allow(*this) || !try_run(batch, view)) [[unlikely]] {
      handler_.waiting_.join(*this, handler_.gate_);
      return false;
    }
    handler_.waiting_.on_handler_free(*this);
  }
  return true;
}

inline bool HandlerSender::try_run(ReceivedBatch& batch, MessageBatch& view) {
  const CallbackGate::Entry entry(handler_.gate_, !handler_.spec().options.concurrent);
  if (!entry) return false;
  before_handler(batch);
  const TimePoint began = loop().now();
  {
    const HandlerScope scope(handler_.pausable_ ? this : nullptr);
    handler_.context().guard(handler_.description_, [&] { consume(view, handler_.handler_); });
  }
  after_handler(batch.take_up_to(view));
  loop().tick();
  if (loop().now() != began) if_memory_allows([&] { handler_.note_duration(loop().now() - began); });
  if (entry.closed_from_inside()) handler_.handler_ = {};
  return true;
}

}  // namespace verbline::detail
