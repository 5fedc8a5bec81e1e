#include "runtime/link/links.hpp"
#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

Links::Links(Parts parts, Role role)
    : counters(parts.counters),
      scheduler(parts.loop, transmit_, bulk_),
      reads(parts.loop, *this, path_),
      loop_(parts.loop),
      frames_(parts.frames),
      config_(parts.config),
      handshake_(role, config_, context_.instance, parts.key.secret),
      owner_(parts.owner),
      life_(parts.life),
      peer_address_(std::move(parts.peer_address)),
      key_(parts.key) {}

// Whatever goes wrong with one peer's bytes, or for want of memory, fails that endpoint alone.
void Links::on_exception() noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    if (error.errc() != Errc::malformed)
      return fail(errorf(error.errc(), "{}: {}", peer_title(), error.what()));
    const std::string words = fmt::format("{} broke the protocol: it sent {}", link_address_, error.what());
    // Until it has greeted, the link has not shown that it speaks for the peer.
    const bool proved = handshake_.state() != Handshake::State::awaiting_greeting;
    proved ? fail(Error(Errc::malformed, words)) : lose_link({Cause::foreign_peer, Errc::malformed, words});
  } catch (const std::exception& error) {
    fail(errorf(Errc::out_of_memory,
                "cannot go on with {}: an allocation failed ({}); check free memory and ulimit -v",
                peer_title(), error.what()));
  }
} catch (...) {
  fail(bare_error(Errc::out_of_memory));
}

void Links::adopt(std::unique_ptr<Link> link, Scheme scheme, std::string peer_address, Duration patience) {
  VERBLINE_INVARIANT(!link_ && !ended());
  link_ = std::move(link);
  tails_are_copies_ = false;
  link_scheme_ = scheme;
  link_address_ = std::move(peer_address);
  made_progress_ = false;
  handshake_.handle_link_made();
  loop_.start(liveness_check_, liveness_.handle_link_made(loop_.exact_now(), patience));
}

std::vector<Slice> Links::equip(const Traits& traits, const std::shared_ptr<ProtectionDomain>& domain) {
  const FrameSizes sizes = equip_sealing(traits, domain);
  std::vector<Slice> receives;
  try {
    receives = driver_.equip(traits, domain, sizes);
  } catch (...) {
    end_sealing();
    throw;
  }
  terms_.frame_room = sizes.frame_bytes - kLoneFrameHeaderBytes;
  terms_.tail_room = sizes.wire_bytes > sizes.frame_bytes ? sizes.wire_bytes - kLoneFrameHeaderBytes : 0;
  terms_.push_rather_than_read = traits.push_rather_than_read;
  terms_.posts_by_copy = traits.posts_by_copy;
  terms_.scheme = traits.scheme;
  owner_.on_new_terms();
  return receives;
}

// Once what the peer says it has can be trusted: for a dialler with the answer, for an acceptor with the
// greeting.
void Links::resume_link() {
  const bool acked = driver_.resume(link_for_frames(), handshake_.peer_last_received(),
                                    renewing_ && scheme_ == link_scheme_);
  driver_.protocol().handle_earlier_posts(frames_of_handshake());
  if (!acked) return;
  VERBLINE_PROBE("recovery.handshake_acks");
  made_progress_ = true;
  if (recovery_.handle_progress()) deadline_.cancel();
}

[[gnu::always_inline]] inline void Links::receive(Bytes frame, Bytes tail, const Greeting* proved) {
  const ReliableLink::Heard heard = driver_.receive(frame, tail.size());
  liveness_.handle_heard(loop_.now(), true);
  const bool is_greeting = (heard.flags & FrameHeader::kGreeting) != 0;
  const bool has_records = !is_greeting && !heard.payload.empty();
  if (is_greeting) [[unlikely]] {
    expect(proved != nullptr, "a greeting out of turn");
    recovery_.handle_greeting((heard.flags & FrameHeader::kReplaying) != 0);
    on_greeting(*proved);
  }
  made_progress_ |= has_records || heard.ack_moved;
  if (recovery_.state() != Recovery::State::healthy) [[unlikely]]
    follow_recovery(heard.ack_moved, has_records);
  if (has_records) {
    loop_.note_traffic();
    scheduler.pace.note_heard();

    owner_.on_records(heard.payload, tail);
    if (reads.has_waiting() && is_up() && !is_rdma()) reads.post();  // there is no doorbell to share
  }
  if (heard.flags >= FrameHeader::kDone) [[unlikely]]
    on_rare_flags(heard.flags);
}

[[gnu::always_inline]] inline void Links::take_frame(Bytes head, Bytes tail) {
  try {
    is_up() ? receive(head, tail, nullptr) : receive_first(head);
    if (life_.state() == SessionLife::State::open) return driver_.settle();
  } catch (...) {
    on_exception();
  }
  transmit_soon();
}

void Links::on_completed() {
  if (!sealed_ && life_.state() == SessionLife::State::open) return driver_.on_completed();
  if (sealed_) on_sealed_completed();
  transmit_soon();
}

void Links::on_frame(Bytes frame) {
  if (!frames_are_plain_) [[unlikely]]
    return on_sealed_frame(frame);
  take_frame(frame, {});
}

void Links::take_plain_frame(Bytes frame) { take_frame(frame, {}); }

void Links::on_frame_with_tail(Bytes head, Bytes tail) {
  if (!frames_are_plain_) [[unlikely]]
    return on_sealed_frame(head);  // which is then not whole
  driver_.protocol().withhold_ack(true);
  take_frame(head, tail);
  driver_.protocol().withhold_ack(false);
}

void Links::follow_recovery(bool ack_moved, bool had_records) {
  if (had_records) recovery_.handle_records();
  const bool carries = is_up() && (ack_moved || driver_.protocol().log().all_acked());
  if (carries && recovery_.handle_progress()) deadline_.cancel();
}

// Nothing in the frame counts until its greeting has answered the nonce.
[[gnu::noinline]] void Links::receive_first(Bytes lent) {
  std::array<std::byte, kMaxGreetingFrameBytes> copy{};  // the peer could change what we have checked
  const Bytes frame = Bytes(copy).first(std::min(lent.size(), copy.size()));
  std::copy_n(lent.begin(), frame.size(), copy.begin());
  const Greeting greeting = handshake_.check_first_frame(frame);
  if (handshake_.role() == Role::acceptor) resume_link();
  receive(frame, {}, &greeting);
}

[[gnu::noinline]] void Links::on_rare_flags(std::uint16_t flags) {
  if ((flags & FrameHeader::kDone) != 0) life_.handle_peer_done();
  owner_.review_close();
  if ((flags & FrameHeader::kRenewing) != 0) on_renewal_asked();
  if ((flags & FrameHeader::kAbort) == 0) return;
  VERBLINE_PROBE("close.peer_aborted");
  if ((flags & FrameHeader::kKeyGone) != 0)
    return fail(errorf(Errc::refused, "{} no longer has the key of this endpoint; connect again with another",
                       peer_title()));
  fail(errorf(Errc::peer_closed, "{} gave up on the endpoint before a clean close; its log says why",
              peer_title()));
}

void Links::on_greeting(const Greeting& greeting) {
  if (handshake_.role() == Role::acceptor) greet();
  driver_.on_link_up();
  peer_address_ = link_address_;
  const bool first = handshake_.handle_greeting(greeting);
  note_peer(greeting, first);
  loop_.start(liveness_check_, liveness_.handle_link_up(loop_.now()));
  if (first) {
    ++counters.progress;
    deadline_.cancel();
    terms_.max_message_bytes = greeting.max_message_bytes;
    terms_.max_channels = greeting.max_channels;
    terms_.max_streams = greeting.max_streams;
  }
  if (handshake_.dialler_resumes() && scheme_ != link_scheme_) report_move();
  note_transport(link_scheme_);
  on_link_up(first);
  start_first_rail();
  driver_.lends_tails = can_read() && !is_rdma() && frames_are_plain_;
  transmit_soon();
  owner_.on_link_up(greeting, first);
  const bool was_renewed = std::exchange(renewing_, false);
  renewal_overdue_.cancel();
  follow_tenant();
  if (first) return;
  if (was_renewed) return VERBLINE_PROBE("move.renewed");
  VERBLINE_PROBE("recovery.resumed");
  counters.recoveries.add();
  loop_.counters.recoveries[static_cast<std::size_t>(recovery_.cause())].add();
  if (life_.close_reason()) return;
  context_.log.write(LogLevel::info, fmt::format("the link to {} is back", peer_title()), "link is back",
                     subject());
  owner_.report(State::connected);
}

bool Links::can_read() const {
  return is_up() && config_.remote_read && link_->can_read() && (is_rdma() || handshake_.peer_allows_reads());
}

void Links::break_link(std::string_view why) {
  guard([&] { lose_link({Cause::silence, Errc::unreachable, std::string(why)}); });
}

void Links::end() {
  deadline_.cancel();
  renewal_overdue_.cancel();
  peer_check_.cancel();
  let_old_link_end();
  on_ending();
  lose_link({Cause::replaced, Errc::closed, {}});
}

void Links::on_read(unsigned count) {
  liveness_.handle_heard(loop_.now(), false);
  made_progress_ = true;
  loop_.note_traffic();
  transmit_soon();
  guard([&] { path_.note_read(reads.on_read(first_rail_, count)); });
}

void Links::transmit_now(unsigned max_frames) {
  {
    const Loop::Inside inside(&loop_);
    loop_.tick();
    transmit(max_frames);
    if (scheduler.has_records()) transmit_soon();
  }
  loop_.on_worked_between_polls();
}

bool Links::let_go_of_buffers() {
  if (link_ || tails_are_copies_) return !link_;
  for (Frame& frame : driver_.protocol().log().frames()) FrameBuilder::copy_pulled_tail(frame);
  tails_are_copies_ = true;
  return true;
}

void Links::transmit(unsigned max_frames) {
  if (!handshake_.may_send_records()) return;
  guard([&] {
    reads.post();
    driver_.transmit(max_frames);
  });
  const bool owed = driver_.protocol().awaits_peer() || first_rail_.busy();
  const TimePoint due = is_up() ? liveness_.handle_transmit(loop_.now(), owed) : kNever;
  if (due != kNever) loop_.start_no_later_than(liveness_check_, due);
  if (life_.state() > SessionLife::State::draining) [[unlikely]]
    loop_.schedule(review_close_);
}

void Links::check_liveness() {
  if (liveness_.state() == Liveness::State::awaiting_answer) {
    if (const Duration silence = link_->silent_for(); silence < config_.link_timeout)
      liveness_.handle_sign_of_life(loop_.now() - silence);
  }
  const Liveness::Step step = liveness_.handle_timer(loop_.now());
  if (step.action == Liveness::Action::probe) driver_.announce(FrameHeader::kReplyWanted);
  if (step.action != Liveness::Action::give_up) return loop_.start(liveness_check_, step.next);
  VERBLINE_PROBE("link.silent");
  const std::string hint = link_->explain_silence();
  const std::string waited = duration_text(liveness_.patience());
  lose_link(
      {Cause::silence, Errc::unreachable, "no answer for " + waited + (hint.empty() ? "" : "; " + hint)});
}

void Links::replace_link() {
  if (is_up()) guard([&] { lose_link({Cause::replaced, Errc::unreachable, "replace_link() was called"}); });
}

void Links::lose_link(Fault fault) {
  keep_link_open();
  if (!handshake_.handle_link_lost()) return;
  stop_sealing(fault);
  liveness_check_.cancel();
  review_rails_.cancel();
  driver_.on_link_lost();
  reads.detach(first_rail_, fault.cause != Cause::replaced && !life_.close_reason());
  for (ExtraRail& rail : rails_) rail.retire();
  link_->retire();
  fault_ = std::move(fault);
  if (handshake_.established() && !ended()) begin_to_doubt(fault_);
  owner_.review_close();
  if (handshake_.established() && !ended()) note_outage(fault_);
}

void Links::note_outage(const Fault& fault) {
  if (recovery_.handle_link_lost(fault, handshake_, loop_.exact_now(), scheme_ != link_scheme_))
    loop_.start(deadline_, recovery_.deadline());
  if (!handshake_.link_was_up()) return;
  renewing_ ? loop_.start(renewal_overdue_, loop_.now() + config_.link_timeout) : report_outage(fault);
}

void Links::report_outage(const Fault& fault) {
  if (life_.reported_closed()) return;
  context_.log.write(fault.cause == Cause::replaced ? LogLevel::info : LogLevel::warning,
                     fmt::format("the link to {} broke: {}; recovering", peer_title(), fault.text),
                     fmt::format("link broke {}", static_cast<int>(fault.cause)), subject());
  owner_.on_outage(fault.text);
  if (!life_.close_reason()) owner_.report(State::recovering);
}

void Links::on_retired() {
  link_is_retired_ = true;
  finish_retiring();
}

// Only now may frames be rewritten, and Buffers that the peer could read be given back.
void Links::finish_retiring() noexcept {
  if (!rails_.empty() || !std::exchange(link_is_retired_, false)) return;
  end_sealing();
  link_.reset();
  handshake_.handle_link_retired();
  driver_.on_link_retired();
  guard([&] {
    reads.on_retired(first_rail_);
    owner_.on_link_retired();
    if (!ended()) on_link_gone(Fault(std::move(fault_)));
  });
  conclude_once_unlinked();
}

}  // namespace verbline::VERBLINE_ABI::detail
