// The part of Session that runs a link: greetings, frames in and frames out.
#include "runtime/endpoint/session.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/endpoint/endpoint_table.hpp"

namespace verbline::detail {

Session::Session(EndpointTable& endpoints, Worker& worker, std::shared_ptr<EndpointCore> core, bool dials)
    : endpoints_(endpoints),
      worker_(worker),
      loop_(worker.loop()),
      context_(loop_.context()),
      config_(context_.config),
      core_(std::move(core)),
      driver_(worker, *this, core_->counters),
      dials_(dials),
      transmit_([this] { transmit(UINT32_MAX); }),
      review_(guarded([this] { review_close(); })),
      channels_(loop_, *this, endpoints.directory, Endpoint(core_), core_->counters, review_),
      liveness_(guarded([this] { check_liveness(); })),
      linger_(guarded([this] { on_linger_over(); })),
      call_grace_([this] { channels_.give_up_calls(); }) {
  core_->session = this;
}

Session::~Session() { core_->session = nullptr; }

void Session::add_channel(const ChannelRequest& order) {
  try {
    channels_.add(order);
  } catch (const std::bad_alloc&) {
    on_exception();
    order.turn_down(bare_error(Errc::out_of_memory));
  }
  if (closing_) loop_.schedule(review_);
}

void Session::report(State state) {
  if (state != State::closed && state != State::failed) core_->set_state(state);
  endpoints_.observers.tell(context_, Endpoint(core_), state);
}

void Session::adopt(std::unique_ptr<Link> link, std::string peer_address, Duration patience) {
  VERBLINE_INVARIANT(!link_ && !ending_);
  link_ = std::move(link);
  link_address_ = std::move(peer_address);
  phase_ = Phase::handshake;
  made_progress_ = probing_ = suspected_ = false;
  patience_ = patience;
  loop_.start(liveness_, after(loop_.exact_now(), patience));
}

void Session::begin_frames(const Token& nonce, std::uint64_t peer_last_received) {
  nonce_ = nonce;
  peer_last_received_ = peer_last_received;
  phase_ = Phase::greeting;
  // An answer repeats our id and epoch, so it is fresh. A hello may be a replay, and waits for its greeting.
  if (!dials_) return;
  resume_pipe();
  greet();
  transmit_soon();
}

void Session::resume_pipe() {
  if (!driver_.resume(*link_, peer_last_received_)) return;
  VERBLINE_PROBE("recovery.handshake_acks");
  made_progress_ = true;
  stop_outage_clock();
}

void Session::greet() {
  driver_.greet(Greeting{greeting_proof(nonce_, dials_, config_.secret), context_.instance,
                         config_.max_message_bytes, config_.max_channels, config_.name}
                    .encode());
}

// Whatever goes wrong with one peer's bytes, or for want of memory, fails that endpoint alone.
void Session::on_exception() noexcept try { fail_from_exception(); } catch (...) {
  fail(bare_error(Errc::out_of_memory));
}

void Session::fail_from_exception() {
  try {
    throw;
  } catch (const Error& error) {
    if (error.errc() != Errc::malformed)
      return fail(Error(error.errc(), fmt::format("{}: {}", peer_address(), error.what())));
    const std::string words = fmt::format("{} broke the protocol: it sent {}", link_address_, error.what());
    // Until it has greeted, the link has not shown that it speaks for the peer.
    phase_ == Phase::greeting ? lose_link({Cause::foreign_peer, Errc::malformed, words})
                              : fail(Error(Errc::malformed, words));
  } catch (const std::exception& error) {
    fail(Error(Errc::out_of_memory,
               fmt::format("cannot go on with {}: an allocation failed ({}); check free memory and ulimit -v",
                           peer_address(), error.what())));
  }
}

void Session::on_frame(Bytes frame) {
  guard([&] { phase_ == Phase::up ? receive(frame, nullptr) : receive_first(frame); });
}

// Nothing in the frame counts until its greeting has answered the nonce.
[[gnu::noinline]] void Session::receive_first(Bytes lent) {
  std::array<std::byte, kMaxGreetingFrameBytes> copy{};  // the peer could change what we have checked
  const Bytes frame = Bytes(copy).first(std::min(lent.size(), copy.size()));
  std::copy_n(lent.begin(), frame.size(), copy.begin());
  Bytes payload = frame;
  expect(phase_ == Phase::greeting && (take_frame_header(payload).flags & FrameHeader::kGreeting) != 0,
         "a frame before its greeting");
  const std::optional<Greeting> greeting = Greeting::parse(payload);
  expect(greeting.has_value(), "a bad greeting");
  expect(same_token(greeting->proof, greeting_proof(nonce_, !dials_, config_.secret)),
         "a greeting that does not answer the nonce");
  expect(!established_ || greeting->instance == peer_instance_, "the greeting of another process");
  if (!dials_) resume_pipe();
  receive(frame, &*greeting);
}

void Session::receive(Bytes frame, const Greeting* proved) {
  const LinkDriver::Heard heard = driver_.receive(frame);
  last_heard_ = loop_.now();
  probing_ = suspected_ = false;
  transmit_soon();
  if ((heard.flags & FrameHeader::kGreeting) != 0) [[unlikely]] {
    expect(proved != nullptr, "a greeting out of turn");
    on_greeting(*proved);
  } else if (!heard.payload.empty()) {
    made_progress_ = true;
    if (channels_.on_records(heard.payload)) transmit(UINT32_MAX);
  }
  made_progress_ |= heard.ack_moved;
  if (in_outage_ && phase_ == Phase::up && (heard.ack_moved || driver_.log().all_acked())) [[unlikely]]
    stop_outage_clock();

  if (heard.flags < FrameHeader::kDone) [[likely]]
    return;
  peer_done_ = (heard.flags & FrameHeader::kDone) != 0;
  review_close();
  if ((heard.flags & FrameHeader::kAbort) != 0) {
    VERBLINE_PROBE("close.peer_aborted");
    fail(Error(
        Errc::peer_closed,
        fmt::format("{} gave up on the endpoint before a clean close; its log says why", peer_address())));
  }
}

void Session::on_greeting(const Greeting& greeting) {
  if (!dials_) greet();
  phase_ = Phase::up;
  owed_since_ = kNever;
  loop_.start(liveness_, after(loop_.now(), config_.heartbeat));
  peer_instance_ = greeting.instance;
  core_->set_peer(link_address_, greeting.name, greeting.instance);
  on_link_up();
  channels_.on_link_up();
  if (std::exchange(established_, true)) return note_recovery();

  channels_.start({greeting.max_message_bytes, greeting.max_channels,
                   driver_.sizes().frame_bytes - sizeof(FrameHeader) - sizeof(RecordHeader), features_});
  report(State::connected);
  if (closing_) {
    report(State::closing);
    loop_.schedule(review_);
  }
}

void Session::on_read(unsigned count) {
  last_heard_ = loop_.now();
  suspected_ = false;
  made_progress_ = true;
  loop_.note_traffic();
  transmit_soon();
  guard([&] { channels_.reads().on_read(count, *link_); });
}

Link* Session::reading_link() {
  return phase_ == Phase::up && config_.remote_read && link_->can_read() ? link_.get() : nullptr;
}

void Session::transmit_now(unsigned max_frames) {
  {
    const Loop::Inside inside(loop_);
    loop_.tick();
    transmit(max_frames);
    if (channels_.has_records()) transmit_soon();
  }
  loop_.on_worked_between_polls();
}

// Not if the transmit that must follow would cost the host's own loop a wake-up.
bool Session::may_post_alone() {
  return phase_ == Phase::up && !loop_.new_work_wakes_host() && driver_.may_post_alone();
}

void Session::post_alone(std::uint32_t stream, Bytes message) {
  guard([&] { driver_.post_alone(stream, message); });
  transmit_soon();  // which starts the wait for an answer
}

void Session::transmit(unsigned max_frames) {
  // A resuming dialler does not wait for the acceptor's greeting, which would add a round trip to the gap.
  if (phase_ != Phase::up && !(phase_ == Phase::greeting && dials_ && established_)) return;
  guard([&] {
    channels_.reads().post(*link_);
    driver_.transmit(channels_, max_frames);
  });
  if (phase_ == Phase::up) expect_answer_if_owed();
  if (goodbye_queued_) [[unlikely]]
    loop_.schedule(review_);
}

void Session::replace_link() {
  if (phase_ == Phase::up)
    guard([&] { lose_link({Cause::replaced, Errc::unreachable, "replace_link() was called"}); });
}

void Session::lose_link(Fault fault) {
  if (phase_ == Phase::none || phase_ == Phase::retiring) return;
  link_was_up_ = phase_ == Phase::up;
  phase_ = Phase::retiring;
  liveness_.cancel();
  driver_.on_link_lost();
  link_->retire();
  fault_ = std::move(fault);
  if (ending_) return;
  if (closing_ || channels_.peer_said_goodbye()) review_close();
  if (established_ && !ending_) note_outage(*fault_, link_was_up_);
}

// Only now may frames be rewritten, and Buffers that the peer could read be given back.
void Session::on_retired() {
  link_.reset();
  phase_ = Phase::none;
  driver_.on_link_retired();
  guard([&] {
    channels_.on_link_retired();
    if (!ending_) on_link_gone(*std::exchange(fault_, std::nullopt), link_was_up_);
  });
  if (ending_ && phase_ == Phase::none) loop_.schedule(conclude_);
}

}  // namespace verbline::detail
