#include "runtime/mailbox/handler_mailbox.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "runtime/mailbox/mailbox_sender.hpp"

namespace verbline::detail {

HandlerMailbox::HandlerMailbox(std::shared_ptr<Context> shared_context, Spec mailbox, Consumer handler,
                               bool pausable)
    : MailboxState(std::move(shared_context), std::move(mailbox)),
      handler_(std::move(handler)),
      description_(
          fmt::format("{}{}", pausable ? "the handler of " : "a call's callback for ", quote(spec().name))),
      pausable_(pausable),
      gate_(!context().manual()) {}

bool HandlerMailbox::may_run(const MailboxSender& inlet) const {
  return !paused_ && !closing_ && inlet.full_outboxes == 0;
}

void HandlerMailbox::accept(MailboxSender& inlet, ReceivedBatch& arrival) {
  if (inlet.backlog.empty()) handle(inlet, arrival);
  if (arrival.count == 0 || closed()) return;
  inlet.backlog.push(inlet, arrival);
  note_stored(arrival);
  arrival.clear();
}

void HandlerMailbox::resume(MailboxSender& inlet) {
  if (closed()) inlet.drop_backlog();
  while (!inlet.backlog.empty()) {
    BatchQueue::Entry entry = inlet.backlog.pop();
    note_removed(entry.arrival);
    const bool had_turn = handle(inlet, entry.arrival);
    if (entry.arrival.count == 0) {
      if (inlet.backlog.empty()) inlet.backlog = {};  // gives its blocks back
      continue;
    }
    note_stored(entry.arrival);
    inlet.backlog.put_back(std::move(entry));
    if (!had_turn) return;
    break;
  }
  waiting_.leave(inlet);
}

void HandlerMailbox::detach(MailboxSender& inlet) {
  waiting_.leave(inlet);
  MailboxState::detach(inlet);
}

// False if the rest of the arrival waits for its turn.
bool HandlerMailbox::handle(MailboxSender& inlet, ReceivedBatch& arrival) {
  while (arrival.count != 0) {
    // The run is made first, so that a pause which this check misses still interrupts it.
    MessageBatch run = inlet.run_of(arrival, interruptions);
    if (!may_run(inlet)) break;
    if (!waiting_.allow(inlet) || !try_run(inlet, arrival, run)) [[unlikely]] {
      waiting_.join(inlet, gate_);
      return false;
    }
    waiting_.on_handler_free(inlet);
  }
  return true;
}

inline bool HandlerMailbox::try_run(MailboxSender& inlet, ReceivedBatch& arrival, MessageBatch& run) {
  const CallbackGate::Entry entry(gate_, !spec().options.concurrent);
  if (!entry) return false;
  if (inlet.carries_calls()) inlet.prepare(arrival);
  Loop& loop = inlet.loop();
  const TimePoint began = loop.now();
  {
    const HandlerScope handling(pausable_ ? &inlet : nullptr);
    context().guard(description_, [&] { handler_(run); });
  }
  const ReceivedBatch handled = arrival.take_up_to(run);
  inlet.carries_calls() ? inlet.on_handled(handled) : inlet.settle(handled);
  loop.tick();
  if (loop.now() != began) if_memory_allows([&] { note_duration(loop.now() - began); });
  if (entry.closed_from_inside()) handler_ = {};
  return true;
}

void HandlerMailbox::note_duration(Duration duration) {
  Duration::rep slowest = stats.slowest_handler;
  while (duration.count() > slowest &&
         !stats.slowest_handler.compare_exchange_weak(slowest, duration.count())) {
  }
  if (duration < context().config.link_timeout / 4) return;
  context().log.write(LogLevel::warning,
                      fmt::format("{} held its progress thread for {}, which silences every link on that "
                                  "thread; move slow work to another thread, or use a Mailbox",
                                  description_, duration_text(duration)),
                      description_);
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

}  // namespace verbline::detail
