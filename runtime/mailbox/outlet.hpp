#pragma once
#include <atomic>
#include <boost/container/small_vector.hpp>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/mailbox/send_queue.hpp"
#include "runtime/progress/gate.hpp"
#include "runtime/progress/signal.hpp"
#include "runtime/protocol/records.hpp"
#include "verbline/mailbox.hpp"

namespace verbline::detail {

class Inlet;
class SendStream;

// A large message on its way out: the encoded body, then its attached Buffers.
struct LargeParcel {
  std::vector<Buffer> parts;
  std::uint64_t bytes = 0;
};
inline constexpr std::uint32_t kLargeMarker = UINT32_MAX;  // in the queue, in place of a length

// A message that has been encoded ahead, so that writers who share a lock hold it only for a copy.
struct EncodedMessage {
  Measure size;
  boost::container::small_vector<std::byte, 256> small{};
  LargeParcel large{};
};

// The application's side of a stream: an outbox, a caller's requests or a service's replies. One writer at a
// time fills it, and the endpoint's loop empties it through a SendStream.
class Outlet final : public OutboxCore, public std::enable_shared_from_this<Outlet> {
 public:
  struct Spec {
    std::string operation;  // begins its errors: send to "ticks"
    std::uint32_t stride = 0;
    std::uint32_t head_bytes = 0;  // before each body, and outside max_message_bytes
    std::size_t max_unconfirmed_bytes = OutboxOptions{}.max_bytes;
    bool never_full = false;  // replies cannot be turned away
  };

  // What other threads ask of the loop, as bits.
  enum Request : unsigned {
    kAnnounced = 1,
    kRoomWanted = 2,
    kFlushWanted = 4,
    kReleased = 8,
    kOutOfMemory = 16,  // a message that cannot be turned away was lost, so the endpoint must fail
    kNotify = 32,
  };

  Outlet(Loop&, Spec);

  // The writer.
  SendResult submit(const Draft& draft, WhenFull when_full) override { return put(draft, when_full); }
  // The head is 64-bit words, Spec::head_bytes in all.
  template <class... Words>
  SendResult put(const Draft& draft, WhenFull when_full, Words... head) {
    const std::size_t prefix = spec_.stride == 0 ? kLengthBytes : 0;
    const std::size_t length = sizeof...(head) * sizeof(std::uint64_t) + draft.size.body;
    if (draft.size.total() > lane.max_inline_bytes || !lane.has_room(prefix + length)) [[unlikely]] {
      if (const SendResult result = admit(draft.size, when_full); result != SendResult::sent) return result;
      if (draft.size.total() > kMaxPushedBytes) return put_large(make_parcel(draft), when_full, {head...});
      open_lane(prefix + length);
    }
    if (prefix != 0) store(lane.cursor, static_cast<std::uint32_t>(length));
    Encoder out{lane.cursor + prefix};
    (out.put(&head, sizeof head), ...);
    draft.write(draft, out);
    return lane.publish(out.cursor) ? attend(when_full) : SendResult::sent;
  }
  // A message that is not taken can be put again.
  template <class... Words>
  SendResult put(EncodedMessage& message, WhenFull when_full, Words... head) {
    if (message.size.total() <= kMaxPushedBytes) return put(copy_of(message), when_full, head...);
    if (const SendResult result = admit(message.size, when_full); result != SendResult::sent) return result;
    return put_large(std::move(message.large), when_full, {head...});
  }
  SendResult attend(WhenFull) override;
  void flush(Duration timeout) override;
  bool wait_for_room(Duration timeout);  // after put() reported `full`

  // Any thread.
  std::uint64_t confirmed() const override { return confirmed_.load(std::memory_order_acquire); }
  std::optional<Error> error() const override;
  std::optional<Error> why_closed() const override;
  // Whether writing it could take long, or run the application's code.
  bool is_slow(const Draft& draft) const {
    return (draft.runs_codec || draft.size.total() > kMaxPushedBytes) && !loop_->manual() &&
           draft.size.total() <= context_.config.max_message_bytes;
  }
  EncodedMessage encode(const Draft&) const;
  void ask(Request) noexcept;
  void on_writable(std::function<void()>) override;
  void on_confirmed(std::function<void(std::uint64_t)>) override;
  void release() noexcept override;
  void end_callbacks() noexcept;
  void refuse(const Error& why);  // further sends; the first reason stands
  bool refusing() const { return (lane.attention.load() & Lane::kRefusing) != 0; }
  Error refusal() const;
  Error error_for(const Error& cause) const noexcept;
  const Spec& spec() const { return spec_; }
  Loop& loop() const { return *loop_; }

  // The loop.
  void answer_to(std::weak_ptr<Inlet> requests) { requests_ = std::move(requests); }  // before any reply
  SendQueue& queue() { return queue_; }
  LargeParcel take_parcel();
  std::uint64_t
  seal();  // after refuse() and a fence: fixes how many messages count as sent, and returns that
  void set_terms(std::size_t window_bytes, std::size_t frame_room);
  void on_packed(std::size_t queue_bytes) {
    packed_bytes_.store(packed_bytes_.load(std::memory_order_relaxed) + queue_bytes,
                        std::memory_order_release);
  }
  void set_confirmed(std::uint64_t messages, std::uint64_t bytes);
  void mark_ended(const Error&);  // runs none of the application's code
  void end(const Error&);         // also drops what was not sent, and tells the application
  bool room_wanted() const { return room_wanted_.load(std::memory_order_relaxed); }
  bool waits_for_confirmation() const;
  bool has_paused_senders() const;
  void owe_writable() { writable_owed_ = true; }
  void notify();  // waiters, paused senders and callbacks

  SendStream* stream = nullptr;

 private:
  struct Position {
    std::uint64_t queued;   // bytes ever written to the queue
    std::uint64_t carried;  // and with large messages at their full size
  };

  Position position() const;
  std::uint64_t room_at(const Position&) const;
  SendResult admit(const Measure&, WhenFull);
  SendResult refused(WhenFull) const;
  bool pause_a_sender();
  void want_room();
  void open_lane(std::size_t need);
  static Draft copy_of(const EncodedMessage&);
  LargeParcel make_parcel(const Draft&) const;
  SendResult put_large(LargeParcel, WhenFull, std::initializer_list<std::uint64_t> head);
  void warn_if_past_max_bytes();
  void transmit_full_frames();
  void on_asked();
  void report_room();
  void report_confirmed();
  void drop_callbacks() noexcept;

  const std::shared_ptr<Loop> loop_;
  Context& context_;
  const Spec spec_;
  std::weak_ptr<Inlet> requests_;
  SendQueue queue_;
  std::uint64_t large_bytes_ = 0;  // the writer's
  bool warned_ = false;

  alignas(kCacheLine) std::atomic<std::uint64_t> packed_bytes_{0};
  std::atomic<std::uint64_t> confirmed_{0};
  std::atomic<std::uint64_t> confirmed_bytes_{0};
  std::atomic<std::size_t> window_bytes_{MailboxOptions{}.window_bytes};
  std::atomic<std::size_t> frame_room_{SIZE_MAX};
  std::atomic<bool> ended_{false};

  // Where the writer stood when it found no room.
  std::atomic<std::uint64_t> full_at_queued_{0};
  std::atomic<std::uint64_t> full_at_carried_{0};
  std::atomic<bool> room_wanted_{false};
  std::atomic<bool> writable_owed_{false};
  Signal changed_;
  std::atomic<unsigned> requests_for_loop_{0};
  Notice asked_{[this] { on_asked(); }};

  mutable std::mutex mutex_;
  std::optional<Error> error_;
  std::optional<std::uint64_t> sealed_at_;
  std::list<LargeParcel> parcels_;
  std::vector<std::shared_ptr<Inlet>> paused_;
  std::shared_ptr<std::function<void()>> on_writable_;
  std::shared_ptr<std::function<void(std::uint64_t)>> on_confirmed_;
  std::uint64_t reported_confirmed_ = 0;
  bool reported_end_ = false;
  Gate callbacks_;
};

}  // namespace verbline::detail
