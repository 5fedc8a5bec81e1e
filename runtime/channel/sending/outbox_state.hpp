#pragma once
#include <list>
#include <stop_token>

#include "base/address.hpp"
#include "runtime/channel/receiving/paused_senders.hpp"
#include "runtime/channel/sending/message_encoder.hpp"
#include "runtime/channel/sending/outbox_queue.hpp"
#include "runtime/channel/sending/succession.hpp"
#include "runtime/channel/sending/writer_pace.hpp"
#include "runtime/progress/callback_gate.hpp"
#include "runtime/progress/condition.hpp"
#include "runtime/protocol/flow/channel_credit.hpp"
#include "runtime/protocol/flow/send_window.hpp"
#include "verbline/mailbox.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ChannelSender;

inline constexpr const char* kCancelledHere = "it was cancelled";
inline constexpr const char* kFinishedHere = "it was finished";

// The application's side of the direction of a channel that it sends in. One writer at a time fills it, and
// the endpoint's loop empties it through a ChannelSender.
class OutboxState final : public OutboxCore, public std::enable_shared_from_this<OutboxState> {
 public:
  class Stamper : public Interface {
   public:
    virtual void stamp(std::byte* first, std::size_t count, std::uint32_t stride, TimePoint now) = 0;
    std::atomic<TimePoint> last_began{};  // the latest time at which a request was begun
  };
  // A call reports its own end, and a reply cannot be turned away.
  enum class Kind : std::uint8_t { messages, stream, requests, replies };

  struct Spec {
    std::string operation;  // begins its errors: send to "ticks"
    std::uint64_t endpoint = 0;
    MessageFormat format;
    std::size_t max_unconfirmed_bytes = OutboxOptions{}.max_bytes;
    Kind kind = Kind::messages;
    // Writes the remaining time into each request just before it is sent.
    Stamper* stamper = nullptr;

    bool never_full() const { return kind == Kind::replies; }
  };

  // What other threads ask of the loop, as bits.
  enum Request : unsigned {
    kAnnounced = 1,
    kRoomWanted = 2,
    kFlushWanted = 4,
    kHandleDestroyed = 8,
    kOutOfMemory = 16,  // a message that cannot be turned away was lost, so the endpoint must fail
    kNotify = 32,
    kLoanEnded = 64,
    kCancelled = 128,
    kFinished = 256,
  };

  // Beside the work of so many requests or answers, that of a frame is small.
  static constexpr std::uint64_t kWorthAFrame = 32;

  OutboxState(Loop&, std::shared_ptr<QueueArena>, Spec);
  ~OutboxState() override;

  // The writer.
  SendResult submit(const ErasedValue& value, WhenFull when_full) override { return put(value, when_full); }
  // The head is 64-bit words, MessageFormat::head_bytes in all.
  template <class... Words>
  [[gnu::always_inline]] SendResult put(const ErasedValue& value, WhenFull when_full, Words... head) {
    const std::size_t prefix = spec_.format.stride == 0 ? kLengthBytes : 0;
    const std::size_t length = sizeof...(head) * sizeof(std::uint64_t) + value.size.body;
    const bool pads = sizeof...(head) == 0 && prefix != 0 && is_worth_padding(value);
    const std::size_t need = prefix + (pads ? kMostPadding : 0) + length;
    if (value.size.total() > longest_small_ || !producer.try_begin(need)) [[unlikely]] {
      if (const SendResult result = admit(value.size, when_full); result != SendResult::sent) return result;
      if (value.size.total() > kMaxEagerBytes) return put_large(make_large(value), when_full, {head...});
      open_cursor(need);
    }
    if (need >= kLongBytes) expect_more_of(need);
    const std::uint16_t padding = pads ? padding_for(value.source, producer.cursor + prefix) : 0;
    if (pads) std::memset(producer.cursor + prefix, 0, kMostPadding + 1);  // the message overwrites the rest
    if (prefix != 0)
      store(producer.cursor, LengthPrefix{static_cast<std::uint16_t>(padding + length), padding});
    Encoder out{producer.cursor + prefix + padding};
    (out.put(&head, sizeof head), ...);
    value.write(value, out);
    if (producer.publish(out.cursor)) return attend(when_full);
    if (sizeof...(head) != 0 && producer.count % kWorthAFrame == 0 && loop_->is_mine()) send_batch_if_cheap();
    return SendResult::sent;
  }
  // A message that is not taken can be put again.
  template <class... Words>
  SendResult put(EncodedMessage& message, WhenFull when_full, Words... head) {
    if (message.size.total() <= kMaxEagerBytes) return put(message.as_value(), when_full, head...);
    if (const SendResult result = admit(message.size, when_full); result != SendResult::sent) return result;
    return put_large(std::move(message.large), when_full, {head...});
  }

  // These three are for a writer that runs on the loop, and has messages that are encoded already. If they
  // find no room, on_writable follows.
  bool has_room() { return admit({}, WhenFull::report) == SendResult::sent; }
  SendWindow::Span put_batch(Bytes messages, std::size_t count);  // copies as many as there is room for
  bool put_shared(const OutgoingLarge&);
  // After a request with Buffers was put.
  std::shared_ptr<Loan> take_last_loan() { return std::move(last_loan_); }
  void join(std::shared_ptr<Succession>) noexcept;  // before there is a handle
  SendResult attend(WhenFull) override;
  void expect_more_of(std::size_t bytes) noexcept override;
  void flush(Duration timeout) override;
  void begin_flush() override { ask(kFlushWanted); }
  // After put() reported `full`. Whoever requests the stop calls wake_waiters().
  bool wait_for_room(Duration timeout, const std::stop_token& = {});
  void wake_waiters() { changed_.notify(); }
  std::shared_ptr<Alarm> make_alarm() override {
    const auto woken = spec_.kind == Kind::requests ? Condition::Woken::in_turn : Condition::Woken::with_all;
    return changed_.make_alarm(shared_from_this(), changed_.here_or(*loop_), woken);
  }

  // Any thread.
  std::uint64_t confirmed() const override { return confirmed_.load(std::memory_order_acquire); }
  std::optional<Error> error() const override;
  std::optional<Error> why_closed() const override;
  void cancel() noexcept override;
  void note_told_otherwise();              // of its end, so that no loss is reported for it
  std::atomic<bool> owes_delivery{false};  // for a stream that its opener has finished
  bool is_cancelled() const { return cancelled_; }
  bool has_ended() const { return ended_; }
  // Whether writing it could take long, or run the application's code.
  [[gnu::always_inline]] bool is_slow(const ErasedValue& value) const {
    return (value.runs_codec || (value.size.total() > kMaxEagerBytes && !encoder().takes_over(value))) &&
           !loop_->manual() && value.size.total() <= context_.config.max_message_bytes;
  }
  EncodedMessage encode(const ErasedValue& value) const { return encoder().encode(value); }
  void ask(Request) noexcept;
  void on_writable(PlainFunction<>) override;
  void on_confirmed(PlainFunction<std::uint64_t>) override;
  void on_handle_destroyed() noexcept override;
  void end_callbacks() noexcept;
  void refuse(const Error& why);  // further sends; the first reason stands
  bool refusing() const { return (producer.attention.load() & ProducerCursor::kRefusing) != 0; }
  Error refusal() const { return *why_closed(); }
  Error error_for(const Error& cause) const noexcept;
  const Spec& spec() const { return spec_; }
  Loop& loop() const { return *loop_; }

  // The loop.
  // Before any message: whom to pause, in place of the sender of the message being handled.
  void hold_back_when_full(std::weak_ptr<Inlet> inlet) { held_back_ = std::move(inlet); }
  OutboxQueue& queue() { return queue_; }
  bool waits_for_turn() const { return turn_.waits(); }
  bool holds_turn() const { return succession_ && !turn_is_over_; }
  void end_turn() noexcept;
  OutgoingLarge take_large();
  std::uint64_t seal();  // after refuse() and a fence: fixes and returns how many messages count as sent
  void set_window(std::size_t window_bytes) { window_bytes_ = window_bytes; }
  void set_link(std::size_t frame_room, Scheme);
  void note_flag_set();  // for which the loop's next fence has to reach the writer
  // An idle queue is freed in two steps, with a fence between them.
  void begin_trimming();
  void trim();
  // A window that has grown may have as much more waiting for it.
  void follow_window(std::uint64_t credit) {
    constexpr std::uint64_t kMostFollowed = 1 << 20;
    const std::uint64_t followed = std::min(credit, kMostFollowed);
    if (followed > window_bytes_.load(std::memory_order_relaxed)) window_bytes_ = followed;
    if (spec_.kind == Kind::stream && credit > max_unconfirmed_bytes_ / 2)
      max_unconfirmed_bytes_ = 2 * std::min(credit, kMaxWindowBytes);
  }
  void stamp(std::byte* first, std::size_t count, std::uint32_t stride) const {
    if (spec_.stamper != nullptr) spec_.stamper->stamp(first, count, stride, loop_->now());
  }
  void pop(std::size_t bytes) {
    queue_.pop(bytes);
    packed_bytes_.store(packed_bytes_.load(std::memory_order_relaxed) + bytes, std::memory_order_release);
  }
  void set_confirmed(std::uint64_t messages, std::uint64_t bytes);
  void mark_ended(const Error&);  // runs none of the application's code
  void end(const Error&);         // also drops what was not sent, and tells the application
  bool room_wanted() const { return room_wanted_.load(std::memory_order_relaxed); }
  bool waits_for_confirmation() const;
  bool has_paused_senders() const;
  void owe_writable() { writable_owed_ = true; }
  // Tells waiters, paused senders and callbacks. The last time, it also destroys the callbacks.
  void notify_soon() {
    notify_.is_internal = !has_callbacks_.load(std::memory_order_relaxed);
    loop_->defer(notify_, shared_from_this());
  }

  ChannelSender* sender = nullptr;

 private:
  struct Position {
    std::uint64_t queued;   // bytes ever written to the queue
    std::uint64_t carried;  // and with large messages at their full size
  };

  // A long copy is up to a third faster if its two ends lie at the same place in their cache lines. That
  // shows only where the copy is most of the work, which is where the peer reads the queue in place.
  static constexpr std::size_t kWorthPadding = 8 << 10;
  bool is_worth_padding(const ErasedValue& value) const {
    return value.size.body >= kWorthPadding && value.source != nullptr && queue_.is_read_in_place();
  }
  static std::uint16_t padding_for(const std::byte* from, const std::byte* to) {
    return (reinterpret_cast<std::uintptr_t>(from) - reinterpret_cast<std::uintptr_t>(to)) %
           (kMostPadding + 1);
  }

  Position position() const;
  std::uint64_t room_at(const Position&) const;
  SendResult admit(const Measure&, WhenFull);
  SendResult refused(WhenFull) const;
  bool pause_a_sender();
  void want_room();
  std::span<std::byte> room_in_queue(std::size_t need);
  void open_cursor(std::size_t need);
  MessageEncoder encoder() const;
  OutgoingLarge make_large(const ErasedValue&) const;
  SendResult put_large(OutgoingLarge, WhenFull, std::initializer_list<std::uint64_t> head);
  void let_loop_catch_up();
  void warn_if_past_max_bytes();
  std::size_t full_frame_bytes() const { return std::min(frame_room_.load(), queue_.longest_run()); }
  void transmit_full_frames(const Measure& next, WhenFull);
  void send_batch_if_cheap();
  bool send_on_borrowed_loop();
  SendResult attend_slowly(WhenFull);
  void on_turn() noexcept;
  void on_asked();
  void note_told() const;
  bool is_loss(const Error& why) const;
  void publish_confirmed();
  void notify();
  void report_room();
  void report_confirmed();
  void drop_callbacks() noexcept;
  template <class Held>
  void replace(std::shared_ptr<Held>&, Held callback);

  const std::shared_ptr<Loop> loop_;
  Context& context_;
  const Spec spec_;
  const std::size_t longest_small_ = std::min(kMaxEagerBytes, context_.config.max_message_bytes);
  std::weak_ptr<Inlet> held_back_;
  OutboxQueue queue_;
  std::uint64_t large_bytes_ = 0;  // the writer's
  std::shared_ptr<Loan> last_loan_;
  WriterPace pace_;
  bool warned_ = false;

  std::shared_ptr<Succession> succession_;
  Succession::Member turn_{[this] { on_turn(); }};
  bool turn_is_over_ = false;

  alignas(kCacheLine) std::atomic<std::uint64_t> packed_bytes_{0};
  std::pair<std::uint64_t, std::uint64_t> latest_confirmed_;  // the loop's, of the next two
  std::atomic<std::uint64_t> confirmed_{0};
  std::atomic<std::uint64_t> confirmed_bytes_{0};
  std::atomic<std::size_t> window_bytes_{kDefaultWindowBytes};
  std::atomic<std::size_t> frame_room_{SIZE_MAX};
  std::atomic<std::size_t> max_unconfirmed_bytes_{spec_.max_unconfirmed_bytes};
  std::atomic<Scheme> scheme_{Scheme::shm};  // until the link is known, the one that needs most care
  std::atomic<bool> has_callbacks_{false};   // or has had
  std::atomic<bool> cancelled_{false};
  std::atomic<bool> ended_{false};

  // Where the writer stood when it found no room.
  std::atomic<std::uint64_t> full_at_queued_{0};
  std::atomic<std::uint64_t> full_at_carried_{0};
  std::atomic<bool> room_wanted_{false};
  std::atomic<bool> writable_owed_{false};
  Condition changed_;
  std::atomic<unsigned> requests_for_loop_{0};
  RemoteJob asked_{loop_->remote(), [this] { on_asked(); }};
  Callback notify_{[this] { notify(); }};

  mutable std::mutex mutex_;
  std::optional<Error> error_;
  mutable std::optional<Errc> told_;  // the last error that the application was given
  bool was_told_otherwise_ = false;
  mutable LossLedger::Entry loss_;
  std::optional<std::uint64_t> sealed_at_;
  std::list<OutgoingLarge> larges_;
  PausedSenders paused_;
  std::shared_ptr<PlainFunction<>> on_writable_;
  std::shared_ptr<PlainFunction<std::uint64_t>> on_confirmed_;
  std::uint64_t reported_confirmed_ = 0;
  bool reported_end_ = false;
  CallbackGate callbacks_;
  // The inline path looks at this flag anyway, so it needs no check of its own.
  ForkHook on_fork_{[this] { producer.attention |= ProducerCursor::kRefusing; }};
};

}  // namespace verbline::VERBLINE_ABI::detail
