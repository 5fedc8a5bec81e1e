#include "runtime/mailbox/handler_mailbox.hpp"

#include "runtime/base/failure.hpp"
#include "runtime/base/text.hpp"
#include "runtime/mailbox/inlet.hpp"

namespace verbline::detail {

HandlerMailbox::HandlerMailbox(std::shared_ptr<Context> shared_context, Spec mailbox, Consumer handler,
                               bool pausable)
    : Destination(std::move(shared_context), std::move(mailbox)),
      handler_(std::move(handler)),
      description_(text(pausable ? "the handler of " : "a call's callback for ", quote(spec().name))),
      pausable_(pausable),
      gate_(!context().manual()) {}

bool HandlerMailbox::may_run(const Inlet& inlet) const {
  return !paused_ && !closing_ && inlet.full_outboxes == 0;
}

void HandlerMailbox::accept(Inlet& inlet, Arrival& arrival) {
  if (inlet.backlog.empty()) handle(inlet, arrival);
  if (arrival.count == 0 || closed()) return;
  inlet.backlog.push(inlet, arrival);
  note_stored(arrival);
  arrival.clear();
}

void HandlerMailbox::resume(Inlet& inlet) {
  if (closed()) inlet.drop_backlog();
  while (!inlet.backlog.empty()) {
    RunQueue::Entry entry = inlet.backlog.pop();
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
  turns_.leave(inlet);
}

void HandlerMailbox::detach(Inlet& inlet) {
  turns_.leave(inlet);
  Destination::detach(inlet);
}

// False if the rest of the arrival waits for its turn.
bool HandlerMailbox::handle(Inlet& inlet, Arrival& arrival) {
  while (arrival.count != 0) {
    // The run is made first, so that a pause which this check misses still interrupts it.
    Run run = inlet.run_of(arrival, interruptions);
    if (!may_run(inlet)) break;
    if (!turns_.allow(inlet) || !try_run(inlet, arrival, run)) [[unlikely]] {
      turns_.join(inlet, gate_);
      return false;
    }
    turns_.on_handler_free(inlet);
  }
  return true;
}

inline bool HandlerMailbox::try_run(Inlet& inlet, Arrival& arrival, Run& run) {
  const Gate::Entry entry(gate_, !spec().options.concurrent);
  if (!entry) return false;
  if (inlet.carries_calls()) inlet.prepare(arrival);
  Loop& loop = inlet.loop();
  const TimePoint began = loop.now();
  {
    const Handling handling(pausable_ ? &inlet : nullptr);
    context().guard(description_, [&] { handler_(run); });
  }
  const Arrival handled = arrival.take_up_to(run);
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
                      text(description_, " held its progress thread for ", duration,
                           ", which silences every link on that "
                           "thread; move slow work to another thread, or use a Mailbox"),
                      description_);
}

void HandlerMailbox::set_paused(bool paused) {
  paused_ = paused;
  ++interruptions;
  if (!paused) wake_inlets();
}

void HandlerMailbox::close() {
  closing_ = true;
  ++interruptions;
  const bool ours_to_destroy = gate_.close();
  Destination::close();
  turns_.close();
  end_allocate_calls();
  if (ours_to_destroy) handler_ = {};
}

}  // namespace verbline::detail
