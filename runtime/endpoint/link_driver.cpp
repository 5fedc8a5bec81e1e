#include "runtime/endpoint/link_driver.hpp"

#include "base/probe.hpp"

namespace verbline::detail {
namespace {

constexpr Duration kWindowReviewPeriod = 500ms;

}  // namespace

// Frames for one doorbell.
class LinkDriver::Batch {
 public:
  explicit Batch(LinkDriver& pipe) : driver_(pipe) {}  // NOLINT(*-member-init): filled on use

  bool empty() const { return count_ == 0; }
  void add(const OutFrame& frame) {
    if (count_ == kBatchFrames) ring();
    std::construct_at(&slots_.frames[count_++], OutFrame{{frame.head.data, frame.head.size, frame.head.key},
                                                         {frame.tail.data(), frame.tail.size()}});
  }
  void flag_last(std::uint16_t flags) {
    std::byte* header = slots_.frames[count_ - 1].head.data;
    store(header, static_cast<std::uint16_t>(load<std::uint16_t>(header) | flags));
  }
  void ring() { driver_.ring({slots_.frames.data(), std::exchange(count_, 0)}); }

 private:
  // Clearing them all would cost more than sending one message.
  union Slots {
    Slots() {}  // NOLINT(modernize-use-equals-default): a union's would be deleted
    std::array<OutFrame, kBatchFrames> frames;
  };

  LinkDriver& driver_;
  std::size_t count_ = 0;
  Slots slots_;
};

[[gnu::always_inline]] inline void LinkDriver::ring(std::span<const OutFrame> frames) {
  try {
    link_->post(frames);
  } catch (const std::bad_alloc&) {
    link_ = nullptr;  // it may have sent half a frame, so not even an abort may follow
    throw;
  }
  loop_.counters.frames_sent.add(frames.size());
  loop_.counters.doorbells.add();
}

LinkDriver::LinkDriver(Worker& worker, SessionLink& carrier, EndpointCounters& counters)
    : loop_(worker.loop()),
      carrier_(carrier),
      counters_(counters),
      supply_(worker),
      ack_timer_([this] {
        status_wanted_ = true;
        carrier_.transmit_soon();
      }),
      window_timer_([this] { review_window(); }) {}

LinkDriver::~LinkDriver() {
  while (!log_.frames().empty()) supply_.give_back(take_front(log_.frames()));
}

void LinkDriver::equip(const Traits& traits, const std::shared_ptr<ProtectionDomain>& domain,
                       const FrameSizes& sizes) {
  supply_.equip(traits, domain, log_.frames());
  sizes_ = sizes;
}

bool LinkDriver::resume(Link& link, std::uint64_t peer_last_received) {
  link_ = &link;
  credit_ = {};
  posts_ = 0;
  status_posts_ = {};
  flags_ = 0;
  status_wanted_ = giving_back_ = transmitting_ = starved_ = false;
  return log_.resume_after(peer_last_received);
}

void LinkDriver::greet(Bytes greeting) {
  credit_.on_posted(supply_.replenish(*link_, credit_));
  const Frame& control = supply_.control();
  std::memcpy(control.data + sizeof(FrameHeader), greeting.data(), greeting.size());
  Batch batch(*this);
  post(batch,
       {{control.data, static_cast<std::uint32_t>(sizeof(FrameHeader) + greeting.size()), control.key}, {}});
  batch.flag_last(FrameHeader::kGreeting);
  batch.ring();
}

void LinkDriver::on_link_lost() {
  link_ = nullptr;
  ack_timer_.cancel();
}

void LinkDriver::on_link_retired() {
  supply_.on_link_retired();
  free_finished(UINT64_MAX);
}

LinkDriver::Heard LinkDriver::receive(Bytes frame) {
  const FrameHeader header = take_frame_header(frame);
  credit_.on_frame(header.credit);
  supply_.on_received();
  loop_.counters.frames_received.add();
  const bool ack_moved = log_.on_ack(header.ack);
  if (!frame.empty() && (header.flags & FrameHeader::kGreeting) == 0) {
    expect(header.sequence == static_cast<std::uint32_t>(++received_), "a frame out of sequence");
    loop_.note_traffic();
  }
  if (header.flags != 0) [[unlikely]] {
    status_wanted_ |= (header.flags & FrameHeader::kReplyWanted) != 0;
    giving_back_ |= (header.flags & FrameHeader::kGiveBack) != 0;
    if ((header.flags & FrameHeader::kMoreWanted) != 0) supply_.widen();
    if (supply_.borrows()) loop_.start_no_later_than(window_timer_, loop_.now() + kWindowReviewPeriod);
  }
  return {header.flags, frame, ack_moved};
}

void LinkDriver::transmit(ChannelMux& source, unsigned max_frames) {
  transmitting_ = true;
  free_finished(link_->completed());
  credit_.on_posted(supply_.replenish(*link_, credit_));
  Batch batch(*this);
  if (log_.replaying()) [[unlikely]]
    replay(batch);
  if (!log_.replaying()) send_new(batch, source, max_frames);

  const bool data_waits = log_.replaying() || source.has_records();
  const bool was_starved = std::exchange(starved_, data_waits && !credit_.may_send_data());
  if (starved_ && (!was_starved || !batch.empty())) {
    flags_ |= FrameHeader::kMoreWanted;
    counters_.credit_stalls.add();
    loop_.counters.link_credit_stalls.add();
  }
  if (batch.empty() && status_due() && may_post_status()) post_status(batch);
  if (giving_back_) [[unlikely]] {
    VERBLINE_PROBE("credit.given_back");
    while (credit_.available() > kReservedReceives && may_post_status()) post_status(batch);
    giving_back_ = credit_.available() > kReservedReceives;
  }
  if (!batch.empty()) {
    if (flags_ != 0) batch.flag_last(std::exchange(flags_, 0));
    status_wanted_ = false;
    batch.ring();
    // A link that releases frames within post() sends no event to say that there is room again.
    if ((giving_back_ && may_post_status()) ||
        (data_waits && max_frames == UINT32_MAX && may_post_data() && supply_.has_send_frame())) {
      carrier_.transmit_soon();
    }
  }
  transmitting_ = false;
  if (ack_sent_ == received_ || status_wanted_) return ack_timer_.cancel();
  loop_.start(ack_timer_);
}

[[gnu::noinline]] void LinkDriver::replay(Batch& batch) {
  while (log_.replaying() && may_post_data()) {
    VERBLINE_PROBE("recovery.frame_replayed");
    counters_.frames_replayed.add();
    loop_.counters.frames_replayed.add();
    post_sequenced(batch, log_.replay_next());
  }
}

void LinkDriver::send_new(Batch& batch, ChannelMux& source, unsigned max_frames) {
  while (max_frames != 0 && source.has_records() && may_post_data() && supply_.has_send_frame()) {
    Frame& frame = supply_.take_send_frame();
    FrameBuilder builder(frame, sizes_.frame_bytes, sizes_.wire_bytes);
    try {
      source.pack(builder);
    } catch (...) {
      supply_.give_back(frame);
      throw;
    }
    if (builder.empty()) {
      supply_.give_back(frame);
      break;
    }
    --max_frames;
    log_.append(frame);
    post_sequenced(batch, frame);
    // Only an ack can free the next frame.
    if (source.take_reply_wanted() || !supply_.has_send_frame()) flags_ |= FrameHeader::kReplyWanted;
  }
}

// Without a Batch, which would put some 40 instructions ahead of the post.
void LinkDriver::post_alone(std::uint32_t stream, Bytes message) {
  Frame& frame = supply_.take_send_frame();
  FrameBuilder(frame, sizes_.frame_bytes, sizes_.wire_bytes).add(Kind::messages, stream, 1, message);
  log_.append(frame);
  write_header(frame.data);
  const OutFrame out{{frame.data, frame.size, frame.key}, {}};
  ring({&out, 1});

  frame.post_number = posts_;
  loop_.note_traffic();
  status_wanted_ = flags_ != 0;  // the frame served as a status, but carried no flags
  if (!supply_.has_send_frame()) announce(FrameHeader::kReplyWanted);
}

void LinkDriver::post_sequenced(Batch& batch, Frame& frame) {
  // Two ends that both broke this would only stall until link_timeout, which a recovery then hides.
  VERBLINE_INVARIANT(credit_.available() > 1);
  post(batch, {{frame.data, frame.size, frame.key}, frame.tail});
  frame.post_number = posts_;
  loop_.note_traffic();
}

bool LinkDriver::may_post_status() const {
  return credit_.may_send_status() && link_has_room() &&
         status_posts_[statuses_ % kStatusSlots] <= link_->completed();
}

[[gnu::noinline]] void LinkDriver::post_status(Batch& batch) {
  const std::size_t slot = statuses_++ % kStatusSlots;
  const Frame& control = supply_.control();
  post(batch,
       {{control.data + kMaxGreetingFrameBytes + slot * kStatusSlotBytes, sizeof(FrameHeader), control.key},
        {}});
  status_posts_[slot] = posts_;
}

[[gnu::always_inline]] inline void LinkDriver::post(Batch& batch, const OutFrame& frame) {
  write_header(frame.head.data);
  batch.add(frame);
}

[[gnu::always_inline]] inline void LinkDriver::write_header(std::byte* frame) {
  store_header(frame, FrameHeader{0, credit_.spend(), static_cast<std::uint32_t>(log_.last_posted()),
                                  static_cast<std::uint32_t>(received_)});
  ack_sent_ = received_;
  ++posts_;
}

void LinkDriver::abort() {
  if (link_ == nullptr || posts_ == 0 || !may_post_status()) return;
  Batch batch(*this);
  post_status(batch);
  batch.flag_last(FrameHeader::kAbort);
  batch.ring();
}

void LinkDriver::free_finished(std::uint64_t completed) {
  while (Frame* frame = log_.take_finished(completed)) supply_.give_back(*frame);
}

void LinkDriver::review_window() {
  if (supply_.review_window() && link_ != nullptr) {
    announce(FrameHeader::kGiveBack);
    carrier_.transmit_soon();
  }
  if (supply_.borrows()) loop_.start(window_timer_, loop_.now() + kWindowReviewPeriod);
}

}  // namespace verbline::detail
