#include "tests/sim/workload/talk.hpp"
#include "verbline/detail/waiting/operations.hpp"

namespace verbline::sim {

Talk::Talk(std::uint32_t id, Process& home, const Endpoint& endpoint, Process& remote, TalkPlan plan)
    : id_(id),
      metadata_(std::move(plan.metadata)),
      opener_{home, std::move(plan.opener)},
      acceptor_{remote, std::move(plan.acceptor)} {
  const std::size_t limit = std::min(home.config().max_message_bytes, remote.config().max_message_bytes);
  for (Speaker* speaker : {&opener_, &acceptor_})
    for (std::size_t& size : speaker->plan.sizes) size = std::clamp(size, sizeof(Label), limit - 100);
  const std::string name = fmt::format("talk{}", id);
  begin(opener_, endpoint.stream<Parcel, Parcel>(name, metadata_));
  const TimePoint too_late = home.world().now() + home.config().connect_timeout;
  remote.act(plan.accepts_after, [this, name, too_late, options = plan.options] {
    if (dropped_) return;
    has_handler_in_time_ = acceptor_.home.world().now() + 100ms < too_late;
    const auto take = [this](Parcels stream) {
      const Shield shield;
      require(acceptor_.peer.id() == 0, "talk ", id_, " was accepted twice");
      begin(acceptor_, std::move(stream));
    };
    handler_ = acceptor_.home.runtime().accept<Parcel, Parcel>(name, take, options);
  });
}

void Talk::begin(Speaker& speaker, Parcels stream) {
  require(stream.metadata() == metadata_, "talk ", id_, " has other metadata than was given");
  speaker.peer = stream.peer();
  speaker.stream = std::move(stream);
  speaker.stream.on_writable([this, &speaker] { pump(speaker); });
  pump(speaker);
  speaker.home.act(speaker.plan.reads_after,
                   [this, &speaker] { speaker.stream.on_readable([this, &speaker] { read(speaker); }); });
  if (speaker.plan.gives_up_after != forever)
    speaker.home.act(speaker.plan.gives_up_after, [&speaker] { give_up(speaker); });
}

void Talk::pump(Speaker& speaker) const {
  const Shield shield;
  for (; speaker.sent < speaker.plan.sizes.size(); ++speaker.sent) {
    const Parcel parcel = make_parcel(speaker.home, {id_, speaker.sent}, speaker.plan.sizes[speaker.sent]);
    if (speaker.stream.try_send(parcel) != SendResult::sent) return;
    if (speaker.plan.flushes_early) detail::Inner::outbox(speaker.stream)->begin_flush();
  }
  speaker.finished = !speaker.gave_up;
  speaker.stream.finish();
}

void Talk::read(Speaker& speaker) {
  const Shield shield;
  const Speaker& sender = other(speaker);
  Message<Parcel> parcel;
  for (; (parcel = speaker.stream.try_receive()); ++speaker.received) {
    speaker.home.world().note("hear", id_, speaker.received);
    require(!speaker.end && speaker.received < sender.sent &&
                is_intact(*parcel, {id_, speaker.received}, sender.plan.sizes[speaker.received]),
            "message ", speaker.received, " of talk ", id_, " was lost, doubled or damaged");
  }
  if (parcel.error().errc() == Errc::timed_out) return;
  speaker.end = parcel.error();
  check_end(speaker);
}

void Talk::check_end(const Speaker& speaker) {
  const Speaker& sender = other(speaker);
  const Errc errc = speaker.end->errc();
  require(errc != Errc::closed || sender.finished, "talk ", id_, " is closed, but its peer never finished");
  require((errc != Errc::closed && errc != Errc::remote_error) || speaker.received == sender.sent, "talk ",
          id_, " ended before its last message: ", speaker.end->what());
}

void Talk::give_up(Speaker& speaker) {
  speaker.gave_up = true;
  switch (speaker.plan.gives_up_by) {
    case SpeakerPlan::Way::fail: return speaker.stream.fail("enough");
    case SpeakerPlan::Way::cancel: return speaker.stream.cancel();
    case SpeakerPlan::Way::destroy: speaker.stream = {};
  }
}

void Talk::check_failures_have_causes() const {
  const auto is_sound = [](const Speaker& each) {
    return each.home.running() && (each.peer.id() == 0 || each.peer.state() == State::connected);
  };
  if (!is_sound(opener_) || !is_sound(acceptor_)) return;
  for (const auto& [speaker, sender] : {std::pair(&opener_, &acceptor_), std::pair(&acceptor_, &opener_)}) {
    if (!speaker->end || speaker->gave_up) continue;
    const Errc errc = speaker->end->errc();
    const bool has_cause = errc == Errc::closed ||
                           ((errc == Errc::remote_error || errc == Errc::cancelled) && sender->gave_up) ||
                           (errc == Errc::out_of_memory && AllocationFaults::have_struck()) ||
                           (errc == Errc::no_such_mailbox && !has_handler_in_time_) ||
                           (errc == Errc::peer_closed && sender->peer.id() == 0);
    require(has_cause, "talk ", id_, " failed without cause: ", speaker->end->what());
  }
}

void Talk::drop_handles() {
  dropped_ = true;
  handler_ = {};
  for (Speaker* speaker : {&opener_, &acceptor_}) speaker->stream = {};
}

}  // namespace verbline::sim
