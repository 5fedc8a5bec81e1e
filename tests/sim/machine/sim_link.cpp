#include "tests/sim/machine/sim_link.hpp"

#include <bit>

#include "tests/sim/machine/sim_transport.hpp"

namespace verbline::sim {
namespace {

// Scrambling this much shows a misuse as surely as scrambling a whole buffer, at a fraction of the cost.
constexpr std::size_t kScrambledBytes = 64;

void scramble(std::byte* data, std::size_t size) {
  std::fill_n(data, std::min(size, kScrambledBytes), std::byte{0xa7});
}

bool same(const std::byte* now, Bytes before) {
  return before.empty() || std::memcmp(now, before.data(), before.size()) == 0;
}

// Until the end of the full expression, allocations are the runtime's.
struct Exposed {
  LinkEvents* operator->() const { return &events; }

  LinkEvents& events;
  Shield lowered{false};
};

Errc errc_of(Cause cause) {
  if (cause == Cause::no_resources) return Errc::out_of_memory;
  return cause == Cause::unusable ? Errc::no_device : Errc::unreachable;
}

class KeptOpen final : public Interface {
 public:
  explicit KeptOpen(std::shared_ptr<Wire> wire) : wire_(std::move(wire)) { wire_->kept_open = true; }
  ~KeptOpen() override {
    const Shield shield;
    wire_->kept_open = false;
    if (wire_->dialler == nullptr && wire_->acceptor != nullptr) wire_->acceptor->peer_left();
  }

 private:
  std::shared_ptr<Wire> wire_;
};

}  // namespace

SimLink::SimLink(SimWorker& port, Role role, std::shared_ptr<Wire> wire, std::shared_ptr<SimDomain> domain,
                 unsigned depth, LinkEvents& events)
    : port_(port),
      network_(port.transport().network()),
      world_(network_.world()),
      role_(role),
      wire_(std::move(wire)),
      domain_(std::move(domain)),
      events_(events),
      id_(network_.enrol(*this)),
      depth_(domain_ ? std::min(depth, network_.fabric().max_depth) : kFirstDepth) {
  require(std::has_single_bit(depth) && depth >= kFirstDepth && depth <= kMaxDepth, "a depth of ", depth,
          " was asked for");
  (role_ == Role::dialler ? wire_->dialler : wire_->acceptor) = this;
  if (domain_) domain_->add_link();
  port_.add_link();
  world_.note(role_ == Role::dialler ? "dial" : "accept", id_, peer() != nullptr ? peer()->id_ : 0);
}

SimLink::~SimLink() {
  const Shield shield;
  require(destroyable_, "a link was destroyed before it was retired");
  network_.strike_off(id_);
  port_.drop_link();
}

std::shared_ptr<ProtectionDomain> SimLink::domain() const {
  return role_ == Role::acceptor || connected_ ? domain_ : nullptr;
}

unsigned SimLink::depth() const {
  require(heard_, "a link's depth was used before its first frame");
  return depth_;
}

std::uint64_t SimLink::path_digest() const {
  return Random::mix(wire_->proxy != nullptr && role_ == Role::acceptor ? ~wire_->number : wire_->number);
}

void SimLink::post_receives(std::span<const Slice> receives) {
  const Shield shield;
  require(receives.empty() || domain_ != nullptr, "receives were posted on a link without a domain");
  require(role_ == Role::acceptor || connected_, "the dialler posted receives before on_connected");
  require(!retiring_, "receives were posted after retire()");
  for (const Slice& memory : receives) {
    require(memory.size >= port_.transport().traits().frame_bytes, "a receive is smaller than a frame");
    if (domain_->alive()) domain_->check_local(memory, Access::frames, "a receive");
    const std::uint64_t stamp = Random::mix((id_ << 32U) + ++receives_posted_);
    store(memory.data, stamp);
    receives_.push_back({memory, stamp});
  }
  require(!domain_ || receives_posted_ - frames_delivered_ <= depth_, "receive queue overrun");
}

void SimLink::check_frame(const OutFrame& frame) const {
  const Traits traits = port_.transport().traits();
  require(frame.head.size != 0 && frame.head.size <= traits.frame_bytes, "a frame's head has a bad size");
  require(frame.head.size + frame.tail.size() <= traits.wire_frame_bytes, "a frame is too long");
  require(!domain_ || frame.tail.empty(), "a pinning transport was given a tail");
  if (domain_) domain_->check_local(frame.head, Access::frames, "a sent frame");
}

void SimLink::post(std::span<const OutFrame> frames) {
  const Shield shield;
  require(role_ == Role::dialler ? connected_ : heard_, "a frame was posted before the link was ready");
  require(!retiring_, "a frame was posted after retire()");
  require(posted_ + frames.size() - completed() <= depth_, "send queue overrun");
  const bool has_room = !domain_ && !world_.random().one_in(3);
  for (const OutFrame& frame : frames) {
    check_frame(frame);
    ByteVector copy(frame.head.data, frame.head.data + frame.head.size);
    copy.insert(copy.end(), frame.tail.begin(), frame.tail.end());
    world_.note("post", id_, copy.size());
    const bool copied_at_once = has_room || copy.size() <= network_.fabric().inline_bytes;
    const TimePoint arrives = put_on_wire(copy.size());
    outgoing_.push_back({frame, std::move(copy), arrives});
    if (++posted_ == completed() + 1 && copied_at_once) set_completed(unused_ = posted_);
  }
  // Judged now, as if the frames took no time to get there.
  if (const SimLink* to = peer(); to != nullptr && to->phase_ == Phase::working && !to->retiring_) {
    const std::uint64_t room = domain_ ? to->receives_posted_ : to->frames_delivered_ + kFirstDepth;
    require(posted_ <= room || wire_->tampered_with(), "RNR: a frame was sent with no receive posted for it");
  }
  start_transfer();
}

void SimLink::read(std::span<const Read> reads) {
  const Shield shield;
  require(can_read() && !retiring_, "a READ was posted on a link that cannot read");
  reads_outstanding_ += reads.size();
  network_.traffic.reads += reads.size();
  require(reads_outstanding_ <= kMaxPostedReads, "READ queue overrun");
  for (const Read& read : reads) {
    require(read.into.size <= kMaxReadBytes, "a READ is too long");
    domain_->check_local(read.into, Access::read_target, "the target of a READ");
    scramble(read.into.data, read.into.size);
    reads_.push_back({read, network_.fabric().gigabits_per_second == 0 ? kAtOnce : kNever});
  }
  network_.fabric().gigabits_per_second == 0 ? start_transfer() : ask_peer_for(reads.size());
}

void SimLink::bind(const std::shared_ptr<MemoryWindow>& any_window) {
  const Shield shield;
  const auto window = std::static_pointer_cast<SimWindow>(any_window);
  require(!retiring_ && !std::exchange(window->is_bound, true),
          "a window was bound twice, or after retire()");
  windows_.emplace(window->remote_key, window);
}

TimePoint SimLink::put_on_wire(std::size_t bytes) {
  const Fabric& fabric = network_.fabric();
  if (fabric.gigabits_per_second == 0) return kAtOnce;
  using Exact = decltype(wire_free_at_);
  wire_free_at_ = std::max<Exact>(wire_free_at_, world_.now().time_since_epoch()) +
                  Exact(static_cast<double>(8 * bytes) / fabric.gigabits_per_second /
                        port_.transport().host().devices[wire_->rail].speed);
  return TimePoint(std::chrono::ceil<Duration>(wire_free_at_)) + fabric.one_way;
}

// The bytes of a READ share the wire with the peer's frames, once the request has got there.
void SimLink::ask_peer_for(std::size_t reads) {
  world_.after(network_.fabric().one_way, scope_, [this, reads]() mutable {
    for (Fetch& fetch : reads_) {
      if (fetch.arrives != kNever || reads == 0) continue;
      fetch.arrives = peer() != nullptr ? peer()->put_on_wire(fetch.read.into.size) : kAtOnce;
      --reads;
    }
    start_transfer();
  });
}

TimePoint SimLink::next_arrival() const {
  return std::min(sent_ < posted_ ? outgoing_[sent_ - forgotten_].arrives : kNever,
                  reads_.empty() ? kNever : reads_.front().arrives);
}

void SimLink::start_transfer() {
  const TimePoint next = next_arrival();
  if (next == kAtOnce && transfer_due_ == kNever) start_transfer(network_.transit_time());
  if (next != kAtOnce && next != kNever)
    start_transfer(std::max(next - world_.now(), 200ns));  // a few at a time
}

void SimLink::start_transfer(Duration delay) {
  const TimePoint due = world_.now() + delay;
  if (due >= transfer_due_) return;
  world_.at(transfer_due_ = due, scope_, [this, due] {
    if (due != transfer_due_) return;
    transfer_due_ = kNever;
    transfer();
  });
}

// Moves some of what waits. Frames keep their order and so do READs, but either may overtake the other.
void SimLink::transfer() {
  if (phase_ != Phase::working || !path_is_open()) return;
  Random& random = world_.random();
  std::size_t steps = network_.fabric().gigabits_per_second == 0 ? random.spread(1, 64) : SIZE_MAX;
  for (; steps > 0 && next_arrival() <= world_.now(); --steps) {
    if (wire_->cut) return;
    if (network_.strikes(&Odds::break_link)) return sever();
    if (sent_ == 0 && network_.strikes(&Odds::break_first_send)) {
      return fail(Cause::transfer_error, "the first send failed");
    }
    const bool frame_is_due = sent_ < posted_ && outgoing_[sent_ - forgotten_].arrives <= world_.now();
    if (frame_is_due && (reads_.empty() || reads_.front().arrives > world_.now() || random.one_in(2))) {
      send_one(*peer());
    } else {
      read_one(*peer());
    }
  }
  start_transfer();
  if (!domain_ || unused_ >= sent_) return release_up_to(sent_);
  world_.after(network_.transit_time() + network_.fabric().one_way, scope_, [this, sent = sent_] {
    if (phase_ == Phase::working) release_up_to(sent);
  });
}

// Retries for as long as the budget lasts, as RC and TCP do.
bool SimLink::path_is_open() {
  if (wire_->cut) return false;
  if (peer() != nullptr && peer()->phase_ == Phase::working && !network_.blocked(*wire_)) {
    give_up_ = kNever;
    return true;
  }
  const Duration budget = network_.fabric().retry_budget;
  give_up_ = std::min(give_up_, world_.now() + budget);
  if (world_.now() < give_up_) {
    start_transfer(budget / 7);
  } else {
    fail(Cause::transfer_error, "the peer stopped acknowledging");
  }
  return false;
}

void SimLink::check_unchanged(const Outgoing& frame) const {
  check_frame(frame.source);
  const Bytes before = frame.as_posted;
  require(same(frame.source.head.data, before.first(frame.source.head.size)) &&
              same(frame.source.tail.data(), before.subspan(frame.source.head.size)),
          "a sent frame was changed or freed before its release or the link's retirement");
}

void SimLink::check_untouched(const Receive& receive) const {
  if (domain_->alive()) domain_->check_local(receive.memory, Access::frames, "a posted receive");
  require(load<std::uint64_t>(receive.memory.data) == receive.stamp,
          "a posted receive was reused or freed before a frame arrived or the link was retired");
}

bool SimLink::breaks_on_mtu(std::size_t bytes) {
  for (const Host* host : {wire_->dialling_host, wire_->accepting_host}) {
    if (bytes <= std::min(host->mtu, wire_->rdma ? host->rdma_mtu : SIZE_MAX)) continue;
    host->long_frames_fail ? sever() : cut();
    return true;
  }
  return false;
}

void SimLink::send_one(SimLink& to) {
  Outgoing& frame = outgoing_[sent_ - forgotten_];
  if (breaks_on_mtu(frame.as_posted.size())) return;
  if (sent_++ >= unused_) check_unchanged(frame);
  ++network_.traffic.frames;
  ByteVector bytes = sent_ > unused_ ? frame.as_posted : std::move(frame.as_posted);
  if (const auto& tamper = port_.transport().host().tamper) tamper(bytes);
  to.land(std::move(bytes));
}

void SimLink::land(ByteVector frame) {
  if (!domain_) return complete({.kind = Completion::Kind::frame, .bytes = std::move(frame)});
  if (receives_.empty() && (retiring_ || wire_->tampered_with())) return sever();
  require(!receives_.empty(), "RNR: a frame arrived with no receive posted for it");
  check_untouched(receives_.front());
  Slice memory = receives_.front().memory;
  receives_.pop_front();
  const std::size_t size = std::min<std::size_t>(frame.size(), memory.size);
  std::copy_n(frame.begin(), size, memory.data);
  scramble(memory.data + size, memory.size - size);
  memory.size = static_cast<std::uint32_t>(size);
  complete({.kind = Completion::Kind::frame, .landed = memory});
}

void SimLink::read_one(const SimLink& from) {
  const Read read = reads_.front().read;
  const auto found = from.windows_.find(read.remote_key);
  const SimWindow* window = found != from.windows_.end() ? found->second.get() : nullptr;
  const std::uint64_t offset =
      window != nullptr ? read.remote_address - reinterpret_cast<std::uintptr_t>(window->part.data()) : 0;
  const bool is_readable = window != nullptr ? lies_within(offset, read.into.size, window->part.size())
                                             : from.domain_->is_readable(read);
  if ((wire_->tampered_with() && !is_readable) || (window != nullptr && window->is_closed())) return sever();
  require(window == nullptr || is_readable, "the source of a READ lies outside its window");
  if (breaks_on_mtu(read.into.size)) return;
  reads_.pop_front();
  domain_->check_local(read.into, Access::read_target, "the target of a READ");
  const std::byte* source = window != nullptr ? &window->part[offset] : from.domain_->source_of(read);
  std::memcpy(read.into.data, source, read.into.size);
  world_.note("read", id_, read.into.size);
  if (has_completions() && completions_.back().kind == Completion::Kind::read) {
    ++completions_.back().count;
  } else {
    complete({.kind = Completion::Kind::read, .count = 1});
  }
}

void SimLink::release_up_to(std::uint64_t frames) {
  if (frames > unused_) complete({.kind = Completion::Kind::released, .count = frames});
  for (; unused_ < frames; ++unused_) check_unchanged(outgoing_[unused_ - forgotten_]);
  for (; forgotten_ < std::min(sent_, unused_); ++forgotten_) outgoing_.pop_front();
}

std::unique_ptr<Interface> SimLink::keep_open() {
  const Shield shield;
  require(role_ == Role::dialler && !retiring_, "an accepted or retired link was kept open");
  if (wire_->rdma || phase_ != Phase::working) return nullptr;
  return std::make_unique<KeptOpen>(wire_);
}

void SimLink::retire() {
  const Shield shield;
  if (std::exchange(retiring_, true)) return;
  world_.note("retire", id_);
  completions_.clear();
  world_.after(network_.transit_time() * 2, scope_, [this] { finish_retiring(); });
}

// The last moment at which the device may touch the link's memory, so it touches all of it.
void SimLink::finish_retiring() {
  if (network_.fabric().prompt_ends && sent_ < posted_) {
    while (phase_ == Phase::working && sent_ < posted_ && path_is_open()) send_one(*peer());
  }
  for (std::uint64_t frame = unused_; frame < posted_; ++frame)
    check_unchanged(outgoing_[frame - forgotten_]);
  for (const Receive& receive : receives_) {
    check_untouched(receive);
    scramble(receive.memory.data, receive.memory.size);
  }
  for (const auto& [read, arrives] : reads_) {
    domain_->check_local(read.into, Access::read_target, "the target of an unfinished READ");
    scramble(read.into.data, read.into.size);
  }
  const bool was_working = std::exchange(phase_, Phase::retired) == Phase::working;
  if (peer() != nullptr && !(wire_->kept_open && role_ == Role::dialler)) peer()->peer_left(was_working);
  (role_ == Role::dialler ? wire_->dialler : wire_->acceptor) = nullptr;
  if (domain_) domain_->drop_link();
  completions_.push_back({.kind = Completion::Kind::retired});
  port_.has_work(*this);
}

void SimLink::peer_left(bool in_good_order) {
  if (wire_->cut || network_.blocked(*wire_) || network_.strikes(&Odds::lose_handshake)) return;
  using enum Fault::Ending;
  fail_soon(Cause::disconnected, "the peer ended the link",
            wire_->rdma || !in_good_order ? other
            : outgoing_.empty()           ? closed
                                          : reset);
}

void SimLink::answered(ByteVector answer) {
  if (phase_ == Phase::working) complete({.kind = Completion::Kind::connected, .bytes = std::move(answer)});
}

void SimLink::rejected(ByteVector rejection) {
  if (phase_ != Phase::working) return;
  phase_ = Phase::broken;
  complete({.kind = Completion::Kind::rejected, .bytes = std::move(rejection)});
}

void SimLink::fail(Cause cause, std::string_view why, Fault::Ending ending) {
  if (phase_ != Phase::working) return;
  phase_ = Phase::broken;
  world_.note("broken", id_, static_cast<std::uint64_t>(cause));
  // The news of an error can overtake completions that still wait.
  if (!retiring_ && !network_.fabric().prompt_ends && world_.random().one_in(4)) completions_.clear();
  const Bytes words = bytes_of(why);
  complete({.kind = Completion::Kind::broken,
            .bytes = {words.begin(), words.end()},
            .cause = cause,
            .ending = ending});
}

void SimLink::fail_soon(Cause cause, std::string_view why, Fault::Ending ending) {
  world_.after(network_.transit_time(), scope_, [this, cause, why, ending] { fail(cause, why, ending); });
}

void SimLink::sever() {
  if (std::exchange(wire_->cut, true)) return;
  ++network_.traffic.breaks;
  world_.note("sever", id_);
  notice_sometime();
  if (peer() != nullptr) peer()->notice_sometime();
}

void SimLink::notice_sometime() {
  Random& random = world_.random();
  if (!network_.fabric().prompt_ends && random.one_in(8)) return;
  const Duration delay = random.one_in(4) ? random.spread(1us, network_.fabric().long_delay) : 0us;
  world_.after(delay, scope_, [this] { fail(Cause::transfer_error, "a transfer failed"); });
}

void SimLink::complete(Completion completion) {
  if (retiring_) return;
  completions_.push_back(std::move(completion));
  require(completions_.size() <= 2 * depth_ + kMaxPostedReads + 2, "CQ overrun");
  port_.has_work(*this);
}

void SimLink::complete_one() {
  Completion completion = std::move(completions_.front());
  completions_.pop_front();
  if (has_completions()) port_.has_work(*this);
  switch (completion.kind) {
    case Completion::Kind::connected:
      connected_ = true;
      return Exposed { events_ } -> on_connected(completion.bytes);
    case Completion::Kind::rejected: return Exposed { events_
        } -> on_rejected(completion.bytes);
    case Completion::Kind::frame: return deliver_frame(completion);
    case Completion::Kind::released:
      set_completed(completion.count);
      return Exposed { events_ } -> on_completed();
    case Completion::Kind::read:
      reads_outstanding_ -= completion.count;
      return Exposed { events_ } -> on_read(static_cast<unsigned>(completion.count));
    case Completion::Kind::broken: {
      Fault fault{completion.cause, errc_of(completion.cause), std::string(chars_of(completion.bytes)),
                  completion.ending};
      return Exposed { events_ } -> on_broken(std::move(fault));
    }
    case Completion::Kind::retired:
      world_.note("retired", id_);
      for (const auto& [key, window] : windows_) window->close();
      destroyable_ = true;
      return Exposed { events_ } -> on_retired();
  }
}

void SimLink::deliver_frame(Completion& completion) {
  heard_ = true;
  ++frames_delivered_;
  const Bytes frame =
      domain_ ? Bytes(completion.landed.data, completion.landed.size) : Bytes(completion.bytes);
  world_.note("frame", id_, frame.size());
  Exposed { events_ } -> on_frame(frame);
}

}  // namespace verbline::sim
