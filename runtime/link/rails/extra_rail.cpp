#include "runtime/link/rails/extra_rail.hpp"

#include "base/probe.hpp"
#include "runtime/link/links.hpp"
#include "runtime/link/sealing/sealed_link.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

struct RailGreeting {
  Token proof;
  // The dialler's: the rails that leave from the same device. The acceptor's: those that also arrive at the
  // same.
  RailPlaces twins;
  std::uint32_t ports;  // of the sender's device. A bond has room for that many rails between two devices
};

}  // namespace

ExtraRail::ExtraRail(Links& links, RailId id, std::string peer)
    : links_(links),
      loop_(links.loop()),
      role_(links.handshake().role()),
      link_timeout_(links.config_.link_timeout),
      silence_(links.guarded([this] { check_silence(); })) {
  rail_.id = id;
  rail_.peer = std::move(peer);
}

ExtraRail::~ExtraRail() {
  rail_.sealed.reset();
  for (Frame* frame : {receive_, greeting_})
    if (frame != nullptr) FramePool::give_back(*frame);
  if (store_ != nullptr) --store_->users;
}

// The endpoint works without it, so a rail that cannot be set up is no reason to fail that.
template <class Work>
void ExtraRail::or_give_up(Work work) try {
  work();
} catch (const std::exception&) {
  retire();
}

void ExtraRail::dial(Transport& transport, Target target) {
  target.tenant = links_.link_tenant();
  frame_bytes_ = transport.traits().frame_bytes;
  const ByteVector hello = links_.handshake().make_rail_hello(id(), transport.traits());
  link_ = loop_.worker_of(transport).dial(target, hello, *this);
  loop_.start(silence_, loop_.exact_now() + link_timeout_);
}

void ExtraRail::accept(Transport& transport, std::unique_ptr<ConnectRequest> request, const Hello& hello) {
  frame_bytes_ = transport.traits().frame_bytes;
  const Slice receive = take_frames(request->domain);
  loop_.context().platform->fill_random(nonce_);
  start_sealing();
  const ByteVector answer = links_.handshake().make_rail_answer(hello, nonce_);
  link_ = loop_.worker_of(transport).accept(std::move(request), answer, {&receive, 1}, *this);
  if (sealed_) sealed_->attach(*link_);
  loop_.start(silence_, loop_.exact_now() + link_timeout_);
}

Slice ExtraRail::take_frames(const std::shared_ptr<ProtectionDomain>& domain) {
  store_ = &links_.frames_.get(domain, frame_bytes_);
  ++store_->users;
  receive_ = &store_->reserved.take();
  greeting_ = &store_->control.take();
  if (links_.seals_reads()) {
    sealed_ = std::make_unique<SealedLink>(links_.frames_, domain, frame_bytes_, links_.handshake().sizes());
    rail_.sealed = std::make_unique<ReadsInFrames>(links_, id(), *sealed_, *store_, *receive_);
  }
  return {receive_->data, frame_bytes_, receive_->key};
}

void ExtraRail::start_sealing() {
  if (!sealed_) return;
  sealed_->start_sealing(links_.handshake().rail_secrets(id(), nonce_));
  if (link_) sealed_->attach(*link_);
}

// The acceptor may ask for keys as soon as it has our greeting, before we have its own.
void ExtraRail::on_connected(Bytes answer) {
  or_give_up([&] {
    const std::optional<Token> nonce = links_.handshake().nonce_of_rail_answer(answer, id());
    if (!nonce) return retire();
    nonce_ = *nonce;
    const Slice receive = take_frames(link_->domain());
    link_->post_receives({&receive, 1});
    start_sealing();
    greet(rails_on_same_device());
    rail_.link = link_.get();
    links_.reads.attach(rail_);
  });
}

void ExtraRail::on_rejected(Bytes rejection) {
  or_give_up([&] {
    const std::optional<Rejection> said = Rejection::parse(rejection);
    if (said && said->reason == Rejection::Reason::no_room) fate_ = Fate::no_place;
    retire();
  });
}

RailPlaces ExtraRail::rails_on_same_device() const {
  RailPlaces places = 0;
  for (unsigned place = 0; place < kMaxRails; ++place) {
    const Rail* other = links_.reads.rail_at(place);
    if (other != nullptr && other != &rail_ && other->domain == link_->domain()) places |= 1U << place;
  }
  return places;
}

void ExtraRail::greet(RailPlaces twins) {
  store(greeting_->data,
        RailGreeting{links_.handshake().rail_proof(nonce_, role_), twins, link_->domain()->ports()});
  const OutFrame frame{{greeting_->data, sizeof(RailGreeting), greeting_->key}, {}};
  (sealed_ ? *sealed_ : *link_).post({&frame, 1});
}

void ExtraRail::on_frame(Bytes frame) {
  if (!sealed_) return on_greeting(frame);
  links_.guard([&] {
    if (sealed_->open(
            frame, [&](Bytes plain) { state_ == State::up ? on_sealed_bytes(plain) : on_greeting(plain); }))
      return;
    loop_.counters.bad_tags.add();
    fail({Cause::transfer_error, Errc::unreachable, std::string(kBadTagWords)});
  });
}

void ExtraRail::on_sealed_bytes(Bytes bytes) {
  VERBLINE_PROBE("seal.read_on_extra_rail");
  suspected_ = false;
  loop_.note_traffic();
  const bool landed = sealed_reads().on_bytes(bytes);
  sealed_reads().on_received();
  if (landed) on_read(1);
}

void ExtraRail::on_completed() {
  if (!sealed_) return;
  links_.guard([&] {
    sealed_->on_completed();
    sealed_reads().serve();
  });
}

void ExtraRail::on_greeting(Bytes frame) {
  or_give_up([&] {
    RailGreeting greeting = parse_plain<RailGreeting>(frame);
    const Role other = role_ == Role::dialler ? Role::acceptor : Role::dialler;
    if (!same_token(greeting.proof, links_.handshake().rail_proof(nonce_, other))) return retire();
    if (role_ == Role::acceptor) greet(greeting.twins &= rails_on_same_device());
    const auto twins = static_cast<unsigned>(std::popcount(greeting.twins));
    if (twins >= std::max(greeting.ports, link_->domain()->ports()) || !link_->can_read()) {
      fate_ = Fate::unwanted;
      return role_ == Role::dialler ? retire() : void();  // the greeting has to get there first
    }
    rail_.link = link_.get();
    if (role_ == Role::acceptor) links_.reads.attach(rail_);
    links_.reads.start_reading(rail_);
    silence_.cancel();
    state_ = State::up;
    VERBLINE_PROBE("rail.up");
  });
  if (state_ == State::up) links_.guard([&] { links_.owner_.on_rail_up(); });
}

void ExtraRail::on_read(unsigned count) {
  suspected_ = false;
  links_.guard([&] { links_.on_rail_read(links_.reads.on_read(rail_, count)); });
}

void ExtraRail::watch() {
  if (state_ == State::up && rail_.busy())
    loop_.start_no_later_than(silence_, rail_.heard_at + link_timeout_);
}

void ExtraRail::check_silence() {
  if (state_ != State::up) {
    if (fate_ == Fate::not_reached) report_not_reached(link_->explain_silence());
    return retire();
  }
  if (!rail_.busy() || loop_.now() < rail_.heard_at + link_timeout_) return watch();
  // What has landed may be queued behind other links' work, after a stall of our own.
  if (!std::exchange(suspected_, true)) return loop_.start(silence_, loop_.now() + link_timeout_ / 16);
  const std::string hint = link_->explain_silence();
  fail({Cause::silence, Errc::unreachable,
        "no answer for " + duration_text(link_timeout_) + (hint.empty() ? "" : "; " + hint)});
}

// Not every pair of addresses has a path between them, so this is no warning.
void ExtraRail::report_not_reached(const std::string& why) const noexcept {
  if_memory_allows([&] {
    links_.context_.log.write(
        LogLevel::info,
        fmt::format("a rail to {} did not come up: {}", peer(), why.empty() ? "no answer" : why),
        "rail not reached");
  });
}

void ExtraRail::on_broken(Fault fault) {
  links_.guard([&] { fail(fault); });
}

void ExtraRail::fail(const Fault& fault) {
  const bool was_up = state_ == State::up;
  if (!was_up && role_ == Role::dialler && fate_ == Fate::not_reached) report_not_reached(fault.text);
  if (was_up) fate_ = rail_.busy() && !rail_.carried ? Fate::blackholed : Fate::broke;
  retire(was_up);
  if (was_up) links_.on_rail_broken(*this, fault);
}

void ExtraRail::retire(bool failed) noexcept {
  if (std::exchange(state_, State::retiring) == State::retiring) return;
  silence_.cancel();
  links_.reads.detach(rail_, failed);
  link_->retire();
}

void ExtraRail::on_retired() {
  link_.reset();
  links_.guard([&] { links_.reads.on_retired(rail_); });
  links_.on_rail_retired(*this);
}

}  // namespace verbline::VERBLINE_ABI::detail
