// The part of Session that runs a link: frames in, frames out, and its loss.
#include "runtime/endpoint/session.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

Session::Session(SessionHost& host, std::shared_ptr<EndpointCore> core, Role role)
    : host_(host),
      core_(std::move(core)),
      handshake_(role, config_, context_.instance, core_->key()->secret) {
  core_->session = this;
}

void Session::add_channel(const ChannelRequest& request) {
  try {
    channels_.add(request);
  } catch (const std::bad_alloc&) {
    on_exception();
    request.turn_down(bare_error(Errc::out_of_memory));
  }
  if (life_.close_reason()) loop_.schedule(review_);
}

StreamTable& Session::streams() {
  if (!streams_) streams_ = std::make_unique<StreamTable>(channels_, [this] { core_->on_stream_freed(); });
  channels_.streams = streams_.get();
  return *streams_;
}

void Session::add_stream(const std::shared_ptr<StreamState>& stream, const ChannelType& type) {
  try {
    streams().add(stream, type);
  } catch (const std::bad_alloc&) {
    on_exception();
    stream->turn_down(bare_error(Errc::out_of_memory));
  }
  if (life_.close_reason()) loop_.schedule(review_);
}

// Whatever goes wrong with one peer's bytes, or for want of memory, fails that endpoint alone.
void Session::on_exception() noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    if (error.errc() != Errc::malformed)
      return fail(errorf(error.errc(), "{}: {}", peer_address(), error.what()));
    const std::string words = fmt::format("{} broke the protocol: it sent {}", link_address_, error.what());
    // Until it has greeted, the link has not shown that it speaks for the peer.
    const bool proved = handshake_.state() != Handshake::State::awaiting_greeting;
    proved ? fail(Error(Errc::malformed, words)) : lose_link({Cause::foreign_peer, Errc::malformed, words});
  } catch (const std::exception& error) {
    fail(errorf(Errc::out_of_memory,
                "cannot go on with {}: an allocation failed ({}); check free memory and ulimit -v",
                peer_address(), error.what()));
  }
} catch (...) {
  fail(bare_error(Errc::out_of_memory));
}

void Session::adopt(std::unique_ptr<Link> link, Scheme scheme, std::string peer_address, Duration patience) {
  VERBLINE_INVARIANT(!link_ && !ended());
  link_ = std::move(link);
  tails_are_copies_ = false;
  link_scheme_ = scheme;
  link_address_ = std::move(peer_address);
  made_progress_ = false;
  handshake_.handle_link_made();
  loop_.start(liveness_check_, liveness_.handle_link_made(loop_.exact_now(), patience));
}

std::vector<Slice> Session::equip(const Traits& traits, const std::shared_ptr<ProtectionDomain>& domain) {
  const FrameSizes& sizes = handshake_.sizes();
  std::vector<Slice> receives = driver_.equip(traits, domain, sizes);
  PeerTerms terms = channels_.terms();
  terms.frame_room = sizes.frame_bytes - kLoneFrameHeaderBytes;
  terms.tail_room = sizes.wire_bytes > sizes.frame_bytes ? sizes.wire_bytes - kLoneFrameHeaderBytes : 0;
  terms.push_rather_than_read = traits.push_rather_than_read;
  terms.posts_by_copy = traits.posts_by_copy;
  terms.scheme = traits.scheme;
  channels_.set_terms(terms);
  return receives;
}

// Once what the peer says it has can be trusted: for a dialler with the answer, for an acceptor with the
// greeting.
void Session::resume_link() {
  if (!driver_.resume(*link_, handshake_.peer_last_received(), renewing_ && scheme_ == link_scheme_)) return;
  VERBLINE_PROBE("recovery.handshake_acks");
  made_progress_ = true;
  if (recovery_.handle_progress()) deadline_.cancel();
}

void Session::on_frame(Bytes frame) {
  guard([&] { link_is_up() ? receive(frame, nullptr) : receive_first(frame); });
  // The link takes the frame back when this event returns.
  if (channels_.delivery.take_due()) loop_.call_application();
  transmit_soon();
}

// Nothing in the frame counts until its greeting has answered the nonce.
[[gnu::noinline]] void Session::receive_first(Bytes lent) {
  std::array<std::byte, kMaxGreetingFrameBytes> copy{};  // the peer could change what we have checked
  const Bytes frame = Bytes(copy).first(std::min(lent.size(), copy.size()));
  std::copy_n(lent.begin(), frame.size(), copy.begin());
  const Greeting greeting = handshake_.check_first_frame(frame);
  if (handshake_.role() == Role::acceptor) resume_link();
  receive(frame, &greeting);
}

void Session::receive(Bytes frame, const Greeting* proved) {
  const ReliableLink::Heard heard = driver_.receive(frame);
  liveness_.handle_heard(loop_.now(), true);
  if ((heard.flags & FrameHeader::kGreeting) != 0) [[unlikely]] {
    expect(proved != nullptr, "a greeting out of turn");
    recovery_.handle_greeting((heard.flags & FrameHeader::kReplaying) != 0);
    on_greeting(*proved);
  } else if (!heard.payload.empty()) {
    made_progress_ = true;
    loop_.note_traffic();
    channels_.on_records(heard.payload);
    if (link_is_up() && !driver_.traits().pins_memory)
      channels_.reads.post();  // there is no doorbell to share
  }
  made_progress_ |= heard.ack_moved;
  if (recovery_.state() != Recovery::State::healthy) [[unlikely]] {
    if (proved == nullptr && !heard.payload.empty()) recovery_.handle_records();
    const bool carries = link_is_up() && (heard.ack_moved || driver_.protocol().log().all_acked());
    if (carries && recovery_.handle_progress()) deadline_.cancel();
  }
  if (heard.flags >= FrameHeader::kDone) [[unlikely]]
    on_rare_flags(heard.flags);
}

[[gnu::noinline]] void Session::on_rare_flags(std::uint16_t flags) {
  if ((flags & FrameHeader::kDone) != 0) life_.handle_peer_done();
  review_close();
  if ((flags & FrameHeader::kRenewing) != 0) on_renewal_asked();
  if ((flags & FrameHeader::kAbort) == 0) return;
  VERBLINE_PROBE("close.peer_aborted");
  if ((flags & FrameHeader::kKeyGone) != 0)
    return fail(errorf(Errc::refused, "{} no longer has the key of this endpoint; connect again with another",
                       peer_address()));
  fail(errorf(Errc::peer_closed, "{} gave up on the endpoint before a clean close; its log says why",
              peer_address()));
}

void Session::on_greeting(const Greeting& greeting) {
  if (handshake_.role() == Role::acceptor) greet();
  driver_.on_link_up();
  core_->set_peer(link_address_, greeting.name, greeting.instance);
  const bool first = handshake_.handle_greeting(greeting);
  loop_.start(liveness_check_, liveness_.handle_link_up(loop_.now()));
  if (first) {
    ++core_->counters.progress;
    deadline_.cancel();
    core_->report(State::connected);
    if (life_.close_reason()) core_->report(State::closing);
    loop_.schedule(review_);
  }
  if (handshake_.dialler_resumes() && scheme_ != link_scheme_) report_move();
  note_transport(link_scheme_);
  on_link_up(first);
  start_first_rail();
  channels_.on_link_up();
  if (paged_) paged_->on_rail_up();
  if (first) return channels_.start(greeting);
  renewal_overdue_.cancel();
  if (std::exchange(renewing_, false)) return VERBLINE_PROBE("move.renewed");

  VERBLINE_PROBE("recovery.resumed");
  core_->counters.recoveries.add();
  loop_.counters.recoveries[static_cast<std::size_t>(recovery_.cause())].add();
  if (life_.close_reason()) return;
  context_.log.write(LogLevel::info, fmt::format("the link to {} is back", link_address_), "link is back");
  core_->report(State::connected);
}

void Session::on_read(unsigned count) {
  liveness_.handle_heard(loop_.now(), false);
  made_progress_ = true;
  loop_.note_traffic();
  transmit_soon();
  guard([&] { path_.note_read(channels_.reads.on_read(first_rail_, count)); });
}

Link* Session::reading_link() {
  if (!link_is_up() || !config_.remote_read || !link_->can_read()) return nullptr;
  return driver_.traits().pins_memory || handshake_.peer_allows_reads() ? link_.get() : nullptr;
}

void Session::transmit_now(unsigned max_frames) {
  {
    const Loop::Inside inside(&loop_);
    loop_.tick();
    transmit(max_frames);
    if (channels_.scheduler.has_records()) transmit_soon();
  }
  loop_.on_worked_between_polls();
}

bool Session::let_go_of_buffers() {
  if (link_ || tails_are_copies_) return !link_;
  for (Frame& frame : driver_.protocol().log().frames()) FrameBuilder::copy_chunk_tail(frame);
  tails_are_copies_ = true;
  return true;
}

// Not if the transmit that must follow would cost the host's own loop a wake-up.
bool Session::may_post_alone() {
  return link_is_up() && !loop_.new_work_wakes_host() && driver_.may_post_alone();
}

void Session::post_alone(std::uint32_t stream, std::size_t count, Bytes messages, const Buffer& owner) {
  guard([&] { driver_.post_alone(stream, count, messages, owner); });
  transmit_soon();  // which starts the wait for an answer
}

void Session::post_ahead(std::uint32_t stream, std::span<std::byte> message, const Buffer& owner,
                         Bytes body) {
  guard([&] { driver_.post_ahead(stream, message, owner, body); });
  transmit_soon();
}

void Session::transmit(unsigned max_frames) {
  if (!handshake_.may_send_records()) return;
  guard([&] {
    channels_.reads.post();
    driver_.transmit(channels_.scheduler, max_frames);
  });
  const bool owed = driver_.protocol().awaits_peer() || first_rail_.busy();
  const TimePoint due = link_is_up() ? liveness_.handle_transmit(loop_.now(), owed) : kNever;
  if (due != kNever) loop_.start_no_later_than(liveness_check_, due);
  if (life_.state() > SessionLife::State::draining) [[unlikely]]
    loop_.schedule(review_);
}

void Session::check_liveness() {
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

void Session::replace_link() {
  if (link_is_up())
    guard([&] { lose_link({Cause::replaced, Errc::unreachable, "replace_link() was called"}); });
}

void Session::lose_link(Fault fault) {
  if (!handshake_.handle_link_lost()) return;
  liveness_check_.cancel();
  driver_.on_link_lost();
  channels_.reads.detach(first_rail_, fault.cause != Cause::replaced && !life_.close_reason());
  for (ExtraRail& rail : rails_) rail.retire();
  link_->retire();
  fault_ = std::move(fault);
  review_close();
  if (handshake_.established() && !ended()) note_outage(fault_);
}

void Session::note_outage(const Fault& fault) {
  if (recovery_.handle_link_lost(fault, handshake_, loop_.exact_now(), scheme_ != link_scheme_))
    loop_.start(deadline_, recovery_.deadline());
  if (!handshake_.link_was_up()) return;
  renewing_ ? loop_.start(renewal_overdue_, loop_.now() + config_.link_timeout) : report_outage(fault);
}

void Session::report_outage(const Fault& fault) {
  if (life_.reported_closed()) return;
  context_.log.write(fault.cause == Cause::replaced ? LogLevel::info : LogLevel::warning,
                     fmt::format("the link to {} broke: {}; recovering", peer_address(), fault.text),
                     fmt::format("link broke {}", static_cast<int>(fault.cause)));
  if (!life_.close_reason()) core_->report(State::recovering);
}

void Session::on_retired() {
  link_is_retired_ = true;
  finish_retiring();
}

// Only now may frames be rewritten, and Buffers that the peer could read be given back.
void Session::finish_retiring() noexcept {
  if (!rails_.empty() || !std::exchange(link_is_retired_, false)) return;
  link_.reset();
  handshake_.handle_link_retired();
  driver_.on_link_retired();
  guard([&] {
    channels_.reads.on_retired(first_rail_);
    channels_.on_link_retired();
    if (paged_) paged_->on_link_retired();
    if (!ended()) on_link_gone(Fault(std::move(fault_)));
  });
  conclude_once_unlinked();
}

}  // namespace verbline::VERBLINE_ABI::detail
