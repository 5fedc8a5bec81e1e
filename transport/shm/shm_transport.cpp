// A link is awake, and its ring polled on every pass, or asleep, and the peer rings a bell for it: one byte
// on the socket, which also tells of the peer's death.

#include <sys/resource.h>

#include <boost/container/static_vector.hpp>
#include <cerrno>

#include "transport/shm/abstract_socket.hpp"
#include "transport/shm/segment.hpp"
#include "transport/shm/slabs.hpp"
#include "transport/socket/accept_thread.hpp"
#include "transport/socket/active_set.hpp"
#include "transport/socket/socket_link.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// Time is counted in passes.
constexpr std::size_t kFewLinks = 8;          // so few are all polled, and spinning needs no system call
constexpr std::uint32_t kIdlePasses = 16384;  // among more, a link that is idle this long goes to sleep
constexpr std::size_t kCheckInterval = 1024;  // between looks at the bells of sleeping links
constexpr std::size_t kPassesPerEvent = 16;   // a pass that delivers is a long one

// After traffic on a thread's only busy link, an answer is likely.
constexpr std::uint32_t kPassesExpecting = 16;
constexpr unsigned kLooksWhenExpecting = 128;
// Of one link in one pass.
constexpr std::size_t kMaxFrames = 32;
constexpr std::size_t kMaxBytes = 128 << 10;
constexpr std::uint32_t kMaxCopiedBytes = 384 << 10;  // by READs; as much as TCP has ahead of a small message

// The read position is published after this much while frames keep coming, and when they pause.
constexpr std::size_t kPublishWhenBusy = 32 << 10;
constexpr std::size_t kPublishWhenIdle = 1 << 10;
constexpr std::uint32_t kSlotsWorthPublishing = 4;  // since it costs each side a cache miss
static_assert(kPublishWhenBusy < kLastSlotOffset, "a writer must have room once its reader has caught up");

// All of a short frame is about to be read.
constexpr std::size_t kShortFrameBytes = 3 * kLineBytes - sizeof(SlotHeader);
[[gnu::always_inline]] inline void fetch_rest(Bytes frame) {
  __builtin_prefetch(&frame[kLineBytes - sizeof(SlotHeader)]);
  __builtin_prefetch(&frame.back());
}

Fault broken_promise(std::string_view what) {
  return fault_or_out_of_memory([&] {
    return Fault{Cause::transfer_error, Errc::malformed, fmt::format("the peer {}", what)};
  });
}

class ShmLink;

class ShmWorker final : public SocketWorker {
 public:
  ShmWorker(Poller& poller, const TransportContext& context, const UserCheck& users)
      : SocketWorker(poller), config_(context.config), log_(context.log), users_(users) {}

  std::unique_ptr<Link> dial(const Target&, Bytes hello, LinkEvents&) override;
  std::unique_ptr<Link> accept(std::unique_ptr<ConnectRequest>, Bytes answer, std::span<const Slice>,
                               LinkEvents&) override;
  std::size_t poll() override;
  bool arm() override;
  void trim() override;

 private:
  friend ShmLink;

  ActiveSet<ShmLink> polled_;
  List<ShmLink, ShmWorker> with_slabs_;
  MappedSlabs mapped_slabs_;
  std::size_t since_check_ = 0;
  const Config& config_;
  Log& log_;
  const UserCheck& users_;
};

class ShmLink final : public SocketLink, public ListHook<ShmWorker> {
 public:
  ShmLink(ShmWorker& worker, LinkEvents& events) : SocketLink(worker, events), worker_(worker) {}
  ~ShmLink() override { worker_.polled_.remove(*this); }

  std::uint64_t path_digest() const override { return kAlwaysDirect; }

  // A slab shows more than the Buffer that is sent, so only our own user gets one.
  void note_peer(int socket) {
    reads_allowed_ =
        worker_.config_.remote_read && worker_.users_.same(peer_credentials(socket).uid, geteuid());
  }

  // False if it failed the link.
  bool attach(std::variant<MappedSegment, Fault> mapped, Ring ShmSegment::*in, Ring ShmSegment::*out) {
    if (auto* fault = std::get_if<Fault>(&mapped)) {
      fail(std::move(*fault));
      return false;
    }
    segment_ = std::get<MappedSegment>(std::move(mapped));
    reader_ = RingReader((*segment_).*in);
    writer_ = RingWriter((*segment_).*out);
    worker_.polled_.add(*this);
    return true;
  }

  void post(std::span<const OutFrame> frames) override try {
    if (!is_open()) return;
    note_traffic();  // an answer is likely
    if (!backlog_.write_or_keep(frames, [this](auto offered) { return write(offered); })) return;
    // No poll may come before the thread sleeps.
    if (worker_.armed()) {
      do writer_.sleep();
      while (write_backlog() && !backlog_.empty());
    }
  } catch (const std::bad_alloc&) {
    fail(out_of_memory_fault());  // some of the frames may have been written
  }

  // A frame that fills at most two lines is the one whose cost shows most.
  [[gnu::flatten]] void post_one(const OutFrame& frame) override {
    const bool is_short = frame.tail.empty() && slot_bytes(frame.head.size) <= 2 * kLineBytes;
    if (!is_short || !is_open() || !backlog_.empty() || !active ||
        !writer_.try_write_short(frame.head.data, frame.head.size))
      return post_in_full(frame);
    idle_passes_ = 0;
    finish_writing(1);
  }

  [[gnu::noinline]] void post_in_full(const OutFrame& frame) { post({&frame, 1}); }

  bool can_read() const override { return reads_allowed_; }

  std::uint32_t lend(const std::shared_ptr<const Descriptor>& slab) override {
    if (!is_open()) return 0;
    note_slabs();
    return lent_.lend(socket(), slab);
  }

  // True while any is lent or borrowed.
  bool trim_slabs() {
    if (!is_open()) return false;
    lent_.recall_freed(socket());
    return borrowed_.trim() || !lent_.empty();
  }

  // A slab is on the socket before the frame that names it is in the ring.
  bool reaches(std::uint32_t key, std::uint64_t address, std::uint64_t size) override {
    for (unsigned reads = 0; reads < 2 * kMaxSlabsOnLink && is_open() && !borrowed_.has_heard_of(key);
         ++reads) {
      if (!read_socket()) break;
    }
    return borrowed_.find(key, address, size) != nullptr;
  }

  void read(std::span<const Read> reads) override {
    if (!is_open()) return;
    reads_.insert(reads_.end(), reads.begin(), reads.end());
    note_traffic();
  }

  std::size_t poll() {
    if (asleep_ || !backlog_.empty() || !reads_.empty() || !reader_.has_slot()) return poll_in_full();
    const std::size_t count = receive();
    return reads_.empty() ? count : count + copy_some();
  }

  [[gnu::noinline]] std::size_t poll_in_full() {
    if (asleep_) [[unlikely]] {
      asleep_ = false;
      reader_.stay_awake();
    }
    std::size_t count = 0;
    if (!backlog_.empty() && write_backlog()) {
      idle_passes_ = 0;
      events().on_completed();
      ++count;
    }
    // Copies and frames take turns by pass, so that a small message is answered between two copies.
    if (!reads_.empty() && (copied_last_ = !copied_last_ || !reader_.has_slot())) [[unlikely]]
      return count + copy_some();
    if (reader_.has_slot_within(
            idle_passes_ < kPassesExpecting && worker_.polled_.size() == 1 ? kLooksWhenExpecting : 1)) {
      const bool was_copying = !reads_.empty();
      count += receive();
      return was_copying || reads_.empty() ? count : count + copy_some();
    }
    // A slot that starts the ring again leaves most of it unpublished, and the writer may need that.
    const bool many_slots = reader_.unpublished_slots() >= kSlotsWorthPublishing;
    if (reader_.unpublished() >= (many_slots ? kPublishWhenIdle : kPublishWhenBusy)) publish();
    if (hung_up_) fail(socket_fault(0));
    ++idle_passes_;
    return count;
  }

  bool long_idle() const { return idle_passes_ >= kIdlePasses; }

  // False if there is work after all.
  bool try_sleep() {
    if (reader_.unpublished() >= kPublishWhenIdle) publish();
    asleep_ = true;
    reader_.sleep();
    if (reader_.has_slot() || hung_up_ || !reads_.empty()) return false;
    if (backlog_.empty()) return true;
    writer_.sleep();
    return !writer_.has_room(backlog_.waiting().front());
  }

  bool active = false;

 private:
  void on_answer(PreambleReader& answer) override {
    if (answer.attachment_dropped()) return fail(socket_fault(EMFILE));
    attach(adopt_segment(answer.take_attached().get()), &ShmSegment::to_dialler, &ShmSegment::to_acceptor);
  }

  // What the peer wrote before it hung up is still delivered.
  std::size_t on_socket_ready(std::uint32_t /*ready*/) override {
    read_socket();
    return 0;
  }

  void note_slabs() {
    if (!ListHook<ShmWorker>::is_linked()) worker_.with_slabs_.push_back(*this);
  }

  // False if it held nothing.
  bool read_socket() {
    const ssize_t got = borrowed_.receive(socket(), reads_allowed_);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
      hung_up_ = true;
      watch(0);
    }
    if (const std::uint32_t key = borrowed_.take_newly_mapped()) {
      reader_.note_mapped(key);
      note_slabs();
    }
    asleep_ = true;  // whatever the flag says now, poll() clears it
    note_traffic();
    return got > 0;
  }

  [[gnu::noinline]] std::size_t copy_some() {
    idle_passes_ = 0;
    for (std::uint32_t left = kMaxCopiedBytes; left != 0 && !reads_.empty();) left -= copy_next(left);
    return 1;
  }

  // What was copied counts only if the peer still had the link afterwards: until then it leaves the bytes
  // alone.
  std::uint32_t copy_next(std::uint32_t most) {
    std::uint32_t left = most;
    unsigned whole = 0;
    bool in_reach = true;
    while (left != 0 && whole != reads_.size()) {
      Read& read = reads_[whole];
      const std::uint32_t bytes = std::min(read.into.size, left);
      const std::byte* from = borrowed_.find(read.remote_key, read.remote_address, bytes);
      in_reach = from != nullptr;
      if (!in_reach) break;
      std::memcpy(read.into.data, from, bytes);
      left -= bytes;
      if (bytes == read.into.size) {
        ++whole;
      } else {
        read = {
            {read.into.data + bytes, read.into.size - bytes}, read.remote_address + bytes, read.remote_key};
      }
    }
    store_load_fence();
    if (segment_->ended.load(std::memory_order_relaxed) != 0) {
      reads_.clear();  // the end itself follows the frames that are still in the ring
    } else if (!in_reach) {
      fail(broken_promise("took back memory that was being read"));
    } else if (whole != 0) {
      reads_.erase(reads_.begin(), reads_.begin() + whole);
      events().on_read(whole);
    }
    return most - left;
  }

  void on_closing() override {
    worker_.polled_.remove(*this);
    reads_.clear();
    if (segment_) segment_->ended = 1;
    store_load_fence();
    writer_.write_last();
  }

  void note_traffic() {
    idle_passes_ = 0;
    worker_.polled_.add(*this);
  }

  [[gnu::always_inline]] std::size_t receive() {
    idle_passes_ = 0;
    const bool is_overdue = reader_.unpublished() >= kPublishWhenBusy;
    std::size_t count = 0;
    std::size_t bytes = 0;
    while (is_open()) {
      Bytes frame;
      if (const RingReader::Found found = reader_.next(frame); found != RingReader::Found::frame)
          [[unlikely]] {
        bytes += receive_other(found, frame);
      } else if (frame.size() <= kLineBytes - sizeof(SlotHeader)) {
        events().on_frame(frame);
      } else {
        if (frame.size() <= kShortFrameBytes) fetch_rest(frame);
        events().on_frame(frame);
        bytes += frame.size();
        if (reader_.unpublished() >= kPublishWhenBusy) publish();
      }
      if (++count == kMaxFrames || !reader_.has_slot() || bytes >= kMaxBytes) break;
    }
    // After a lone frame, publishing is left to the next idle poll. A reader that never idles does it here.
    if ((count > 1 || is_overdue) && reader_.unpublished() >= kPublishWhenBusy) publish();
    return count;
  }

  [[gnu::noinline]] std::size_t receive_other(RingReader::Found found, Bytes slot) {
    if (found == RingReader::Found::frame_with_place) return receive_with_tail(slot);
    if (found == RingReader::Found::last) fail(socket_fault(0));
    if (found == RingReader::Found::malformed)
      fail(broken_promise("wrote an impossible frame size to shared memory"));
    return 0;
  }

  // Returns the frame's bytes.
  [[gnu::noinline]] std::size_t receive_with_tail(Bytes slot) {
    const std::size_t head_bytes = slot.size() - std::min(slot.size(), sizeof(TailPlace));
    const TailPlace place = head_bytes != 0 ? load<TailPlace>(&slot[head_bytes]) : TailPlace{};
    const std::byte* tail = borrowed_.find(place.key, place.offset, place.size);
    if (tail == nullptr || head_bytes + place.size > kRingFrameBytes) {
      fail(broken_promise("sent a frame from memory that it had not lent"));
      return 0;
    }
    const std::shared_ptr<const std::byte> mapped = borrowed_.hold(place.key);
    events().on_frame_with_tail(slot.first(head_bytes), {tail, place.size});
    if (reader_.unpublished() >= kPublishWhenBusy) publish();
    return head_bytes + place.size;
  }

  std::size_t write(std::span<const OutFrame> frames) {
    std::size_t count = 0;
    while (count < frames.size() && writer_.try_write(frames[count])) ++count;
    if (count == 0) return 0;
    if (frames.size() == 1 && frames.front().tail_key == 0)
      writer_.prepare_for_another(size_of(frames.front()));
    finish_writing(count);
    return count;
  }

  void finish_writing(std::size_t frames) {
    set_completed(completed() + frames);
    if (writer_.finish_batch()) ring_bell();
  }

  bool write_backlog() {
    const std::size_t count = write(backlog_.waiting());
    backlog_.pop(count);
    return count > 0;
  }

  void publish() {
    if (reader_.publish()) ring_bell();
  }

  // A full socket already holds a bell, and a closed one will be seen by reading it.
  [[gnu::noinline]] void ring_bell() {
    const std::byte bell{};
    if (is_open() && send(socket(), &bell, 1, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && is_exhaustion(errno))
      fail(socket_fault(errno));
  }

  bool asleep_ = true;  // the peer may think so
  bool hung_up_ = false;
  bool reads_allowed_ = false;
  bool copied_last_ = false;
  std::uint32_t idle_passes_ = 0;
  RingReader reader_;
  FrameQueue backlog_;
  RingWriter writer_;
  ShmWorker& worker_;
  MappedSegment segment_;
  boost::container::static_vector<Read, kMaxPostedReads> reads_;
  LentSlabs lent_;
  BorrowedSlabs borrowed_{worker_.mapped_slabs_};
};

std::unique_ptr<Link> ShmWorker::dial(const Target& target, Bytes hello, LinkEvents& events) {
  auto link = std::make_unique<ShmLink>(*this, events);
  auto dialled = dial_abstract_socket(target, users_, config_.shm_any_user);
  if (auto* socket = std::get_if<Descriptor>(&dialled)) {
    link->note_peer(socket->get());
    link->send_hello(std::move(*socket), hello);
  } else {
    link->fail(std::get<Fault>(std::move(dialled)));
  }
  return link;
}

std::unique_ptr<Link> ShmWorker::accept(std::unique_ptr<ConnectRequest> request, Bytes answer,
                                        std::span<const Slice> /*receives*/, LinkEvents& events) {
  auto link = std::make_unique<ShmLink>(*this, events);
  Descriptor socket = SocketRequest::socket_of(*request);
  link->note_peer(socket.get());
  Descriptor file;
  auto segment = create_segment(file);
  // The dialler sees only a closed socket, and is told to look at our log.
  if (const auto* fault = std::get_if<Fault>(&segment))
    log_.warn("no shared memory", "refused {}: {}", request->peer_text, fault->text);
  if (link->attach(std::move(segment), &ShmSegment::to_acceptor, &ShmSegment::to_dialler))
    link->send_answer(std::move(socket), answer, file.get());
  return link;
}

std::size_t ShmWorker::poll() {
  if (link_count() > polled_.size() && ++since_check_ >= kCheckInterval) {
    since_check_ = 0;
    check_sockets();
  }
  std::size_t events = serve_due();
  polled_.sweep([&](ShmLink& link) {
    events += link.poll();
    return !link.long_idle() || link_count() <= kFewLinks || polled_.size() == 1 || !link.try_sleep();
  });
  since_check_ += events * kPassesPerEvent;
  return events;
}

bool ShmWorker::arm() {
  bool quiet = true;
  polled_.sweep([&](ShmLink& link) {
    const bool sleeps = link.try_sleep();
    quiet = quiet && sleeps;
    return !sleeps || link_count() <= kFewLinks;
  });
  return quiet && arm_unless_due();
}

void ShmWorker::trim() {
  for (auto link = with_slabs_.begin(); link != with_slabs_.end();)
    link = link->trim_slabs() ? std::next(link) : with_slabs_.erase(link);
}

// A sixteenth of the host's descriptors. None under strict overcommit, where a file's page that cannot be had
// raises SIGBUS.
std::uint32_t slab_file_limit() {
  if (read_kernel_file("/proc/sys/vm/overcommit_memory").starts_with('2')) return 0;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return static_cast<std::uint32_t>(std::min<rlim_t>(files.rlim_cur / 16, kMaxSlabsOnLink));
}

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(const TransportContext& context)
      : context_(context), accept_thread_(context, "verbline-shm") {}

  Traits traits() const override {
    return {Scheme::shm, kSocketFrameBytes, kRingFrameBytes, false, 0, slab_files_, true};
  }

  std::unique_ptr<Acceptor> listen(const Target& target, OnRequest on_request) override {
    const std::string name = shm_address_text(target);
    if (const auto fault = memory_file_ban())
      throw errorf(fault->errc, "cannot listen on {}: {}", name, fault->text);
    auto on_hello = [this, name, on_request = std::move(on_request)](Descriptor socket, Bytes hello,
                                                                     const SocketAddress& /*peer*/) mutable {
      const ucred peer = peer_credentials(socket.get());
      if (!context_.config.shm_any_user && !users_.same(peer.uid, geteuid()))
        return turn_away(socket.get(), name, peer);
      on_request(std::make_unique<SocketRequest>(std::move(socket), hello,
                                                 *SocketAddress::numeric("127.0.0.1", 0),
                                                 fmt::format("shm://pid-{}", peer.pid)));
    };
    return accept_thread_.open(
        {listen_on_abstract_socket(target), name, target.socket, false, std::move(on_hello)});
  }

  std::unique_ptr<TransportWorker> make_worker(Poller& poller) override {
    return std::make_unique<ShmWorker>(poller, context_, users_);
  }

 private:
  void turn_away(int socket, const std::string& name, const ucred& peer) {
    context_.log.warn(fmt::format("other user on {}", name),
                      "{} refused process {} of {}; Config::shm_any_user admits other users", name, peer.pid,
                      users_.describe(peer.uid));
    (void)send_preamble(socket, PreambleKind::other_user, {});
  }

  const TransportContext context_;
  const UserCheck users_;
  const std::uint32_t slab_files_ = slab_file_limit();
  AcceptThread accept_thread_;
};

}  // namespace

std::unique_ptr<Transport> make_shm_transport(const TransportContext& context) {
  return std::make_unique<ShmTransport>(context);
}

}  // namespace verbline::VERBLINE_ABI::detail
