#include "runtime/mailbox/handler_mailbox.hpp"
#include "runtime/mailbox/views_at_fork.hpp"

#include "base/failure.hpp"
#include "runtime/channel/channel_context.hpp"

namespace verbline::VERBLINE_ABI::detail {

HandlerMailbox::HandlerMailbox(std::shared_ptr<Context> shared_context, Spec mailbox, Consumer handler,
                               std::string_view role)
    : MailboxState(std::move(shared_context), std::move(mailbox)),
      handler_(std::move(handler)),
      description_(fmt::format("{} {}", role.empty() ? "the handler of" : role, quote(spec().name))),
      pausable_(role.empty()),
      exclusive_(!spec().options.concurrent),
      owes_backlog_(role.empty() && spec().type.carries == Carries::messages),
      gate_(!context().manual() && role.empty()) {
  const Config& config = context().config;
  if (role.empty() && config.threads == 1 && config.cores.size() <= 1) gate_.allow_bias(*context().platform);
  if (spec().options.workers == 0) return;
  workers_ = std::make_unique<WorkerPool>(context(), *this, description_, std::move(handler_));
  paused_ = true;
}

Acceptance HandlerMailbox::accept_channel(const ChannelContext& channel, Metadata /*metadata*/) {
  return {std::make_shared<HandlerInlet>(channel.loop, *this, channel.endpoint)};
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
  if (workers_) return workers_->set_paused(paused);
  paused_ = paused;
  ++interruptions;
  if (!paused) backlogs_.wake_all();
}

void HandlerMailbox::begin_finishing() noexcept {
  if (!owes_backlog_) return;
  finishing_ = true;
  MailboxState::close();
  backlogs_.wake_all();
}

// A paused handler gets some time too, since it may only be waiting for room in an outbox.
void HandlerMailbox::finish(TimePoint deadline) noexcept {
  if (!owes_backlog_) return;
  if (workers_) {
    // Workers that stall may be waiting for a peer, so they go on while the endpoints close.
    if (!workers_->await_backlog(deadline, deadline == kNever)) report_dropped(workers_->drop_all());
    return;
  }
  await_backlog(deadline);
  close();
}

// A worker may be waiting for a mailbox that has yet to close. So the shutdown waits for workers only at its
// end.
void HandlerMailbox::close_for_shutdown() noexcept {
  if (!workers_) return close();
  MailboxState::close();
  end_allocate_calls();
  if (!owes_backlog_ || workers_->is_paused()) report_dropped(workers_->drop_all());
  workers_->end_when_idle();
}

void HandlerMailbox::on_handle_destroyed() noexcept {
  begin_finishing();
  if (workers_ && owes_backlog_) workers_->await_backlog(kNever, false);
  if (owes_backlog_ && !paused_ && !backlogs_.empty() && !gate_.has_this_thread()) {
    Loop* const here = context().manual() ? context().manual_loop : Loop::current();
    here != nullptr ? run_backlog_here(*here) : await_backlog(kNever);
  }
  close();
}

void HandlerMailbox::await_backlog(TimePoint deadline) {
  const auto is_over = [this] { return backlogs_.empty() || closing_; };
  while (!is_over()) {
    const std::uint64_t runs = backlog_runs_;
    const Duration left = std::min(kStallLimit, deadline - context().platform->now());
    if (left <= Duration::zero() || backlog_gone_.wait("shutdown", left, is_over)) return;
    if (runs == backlog_runs_ && !gate_.occupied()) return;
  }
}

// A callback cannot wait for other threads, so it runs the backlog of its own.
void HandlerMailbox::run_backlog_here(Loop& loop) {
  const Loop::Inside inside(&loop);
  const HeldReleases::Scope unheld(nullptr);
  while (const auto sender = std::static_pointer_cast<HandlerInlet>(backlogs_.first_on(loop))) {
    sender->resume();
    if (!sender->backlog_.empty()) return;
  }
}

void HandlerMailbox::close() {
  MailboxState::close();
  closing_ = true;
  ++interruptions;
  const bool ours_to_destroy = gate_.close();
  backlogs_.wake_all();
  backlog_gone_.notify();
  waiting_.close();
  end_allocate_calls();
  if (ours_to_destroy) handler_ = {};
  if (!workers_) return;
  report_dropped(workers_->drop_all());
  workers_->end();
}

void HandlerMailbox::on_backlog_gone(const Inlet& sender, std::uint64_t dropped) {
  dropped_ += dropped;
  backlogs_.remove(sender);
  if (!finishing_ || !backlogs_.empty()) return;
  report_dropped(dropped_.exchange(0));
  backlog_gone_.notify();
}

void HandlerMailbox::report_dropped(std::uint64_t messages) noexcept {
  if (messages == 0 || !owes_backlog_) return;
  if (context().shutting_down) {
    context().losses.add(messages, make_error(Errc::timed_out, [&] {
                           return description_ + " was paused, or did not finish its backlog in time";
                         }));
  }
  if_memory_allows([&] {
    context().log.warn({},
                       "{} confirmed messages for {} were dropped: it was paused, destroyed from a "
                       "callback, or out of time to shut down",
                       messages, description_);
  });
}

bool HandlerInlet::waits_for_progress_thread() {
  if ((format().two_way && !calls_application()) || loop().admit_handler()) return false;
  loop().defer(resume_, shared_from_this());
  return true;
}

[[gnu::always_inline]] inline bool HandlerInlet::is_held_back() {
  HandlerMailbox& mailbox = handler_;  // else it is loaded again after each atomic
  return mailbox.paused_ || mailbox.closing_ || (full_outboxes != 0 && !mailbox.finishing_) ||
         (!mailbox.backlogs_.empty() && mailbox.owes_backlog_ && mailbox.backlogs_.is_behind_another(*this));
}

// A paused sender counts as having a backlog, so that it cannot escape the pause by opening a new outbox.
[[gnu::always_inline]] inline bool HandlerInlet::keeps_place() const {
  return full_outboxes != 0 && handler_.owes_backlog_ && !handler_.finishing_ && !handler_.closing_;
}

// False if another thread is in a handler that is not concurrent.
template <class Before, class After>
[[gnu::always_inline]] inline bool HandlerInlet::try_run(MessageBatch& view, Before before, After after) {
  const CallbackGate::Entry entry(handler_.gate_, handler_.exclusive_);
  if (!entry) return false;
  before();
  const TimePoint began = loop().now();
  try {
    const HandlerScope scope(pausable_self_);
    const ViewsAtFork views(view);
    consume(view, handler_.handler_);
  } catch (...) {
    handler_.context().report_exception(handler_.description_);
  }
  after();
  if (keeps_place()) [[unlikely]]
    if_memory_allows([&] { (void)handler_.backlogs_.add(*this); });
  if (!loop().is_borrowed()) loop().tick();  // a borrower runs nothing of the application's
  if (loop().now() != began) [[unlikely]]
    if_memory_allows([&] { handler_.note_duration(loop().now() - began); });
  if (entry.closed_from_inside()) [[unlikely]]
    handler_.handler_ = {};
  return true;
}

// Nearly always the handler takes all of a batch of small messages at once, and nobody else wants it.
void HandlerInlet::accept(ReceivedBatch& batch) {
  if (format().two_way || batch.large != nullptr || !backlog_.empty()) return accept_slowly(batch);
  MessageBatch view = view_of(batch, handler_.interruptions);
  if (handler_.waiting_.has_waiters() || is_held_back() || !loop().admit_handler())
    return accept_slowly(batch);
  try_run(
      view, [] {},
      [&] {
        if (view.count != 0) return settle(batch.take_up_to(view));
        refund_while_accepting(batch_cost(std::exchange(batch.length, 0), std::exchange(batch.count, 0)));
      });
  handler_.waiting_.on_handler_free(*this);
  if (batch.count != 0) accept_slowly(batch);
}

[[gnu::noinline]] void HandlerInlet::accept_slowly(ReceivedBatch& batch) {
  if (backlog_.empty()) handle(batch);
  if (batch.count == 0) return;
  if (handler_.workers_) return handler_.workers_->add(*this, batch);
  if (!handler_.backlogs_.add(*this)) return;
  try {
    backlog_.push(*this, batch);
  } catch (const std::bad_alloc&) {
    if (backlog_.empty()) handler_.on_backlog_gone(*this, 0);
    throw;
  }
  handler_.note_stored(std::exchange(batch, {}));
}

void HandlerInlet::on_woken() {
  Inlet::on_woken();
  loop().defer(resume_, shared_from_this());
}

void HandlerInlet::resume() {
  if (handler_.closing_) drop_backlog();
  while (!backlog_.empty()) {
    BatchQueue::Entry entry = backlog_.pop();
    handler_.note_removed(entry.batch);
    const bool had_turn = handle(entry.batch);
    if (entry.batch.count == 0) {
      ++handler_.backlog_runs_;
      if (backlog_.empty()) backlog_ = {};  // gives its blocks back
      continue;
    }
    handler_.note_stored(entry.batch);
    backlog_.put_back(std::move(entry));
    if (!had_turn) return;
    break;
  }
  if (backlog_.empty() && !keeps_place() && !handler_.backlogs_.empty()) handler_.on_backlog_gone(*this, 0);
  handler_.waiting_.leave(*this);
}

void HandlerInlet::drop_backlog() {
  if (handler_.workers_) return handler_.workers_->drop(*this);
  if (backlog_.empty()) return;
  std::uint64_t dropped = 0;
  while (!backlog_.empty()) {
    const BatchQueue::Entry entry = backlog_.pop();
    dropped += entry.batch.count;
    handler_.note_removed(entry.batch);
    settle(entry.batch);
  }
  handler_.on_backlog_gone(*this, dropped);
}

void HandlerInlet::detach_if_finished() {
  if (receiver != nullptr || !backlog_.empty()) return;
  handler_.waiting_.leave(*this);
  Inlet::detach_if_finished();
}

// It is begun only when the handler could run, so that each sender has at most one such value waiting.
[[gnu::noinline]] bool HandlerInlet::is_being_decoded(ReceivedLarge& large, MessageBatch& view) {
  using enum ReceivedLarge::Decoding;
  constexpr std::size_t kSlowToDecode = 8 << 20;
  const ReceivedLarge::Decoding state = large.decoding;
  if (state == done) {
    view.decoded = large.decoded.get();
    return false;
  }
  const auto decode = handler_.spec().type.decode_ahead;
  if (decode == nullptr || large.body().size() < kSlowToDecode || translates() || loop().manual() ||
      handler_.finishing_)
    return false;
  if (state == under_way) return true;
  large.decoding = under_way;
  try {
    loop().context().platform->offload(
        Chore::memory, [decode, self = shared_from_this(), message = large.shared_from_this()] {
          const Decoder in{message->body().subspan(self->format().head_bytes), message->attachments};
          if_memory_allows([&] { message->decoded = decode(in, self->origin().max_decoded_bytes); });
          message->decoding = done;
          self->wake();
        });
  } catch (const std::bad_alloc&) {
    large.decoding = done;
    return false;
  }
  return true;
}

// False if the rest of the batch waits for its turn.
bool HandlerInlet::handle(ReceivedBatch& batch) {
  while (batch.count != 0) {
    // The view is made first, so that a pause which this check misses still interrupts it.
    MessageBatch view = view_of(batch, handler_.interruptions);
    if (is_held_back() || waits_for_progress_thread()) break;
    if (batch.large != nullptr && is_being_decoded(*batch.large, view)) break;
    const auto before = [&] { before_handler(batch); };
    const auto after = [&] { after_handler(batch.take_up_to(view)); };
    if (!handler_.waiting_.allow(*this) || !try_run(view, before, after)) [[unlikely]] {
      handler_.waiting_.join(*this, handler_.gate_);
      return false;
    }
    handler_.waiting_.on_handler_free(*this);
  }
  return true;
}

}  // namespace verbline::VERBLINE_ABI::detail
