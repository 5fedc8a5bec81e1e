#pragma once
#include "runtime/channel/receiving/mailbox_state.hpp"
#include "runtime/wire/evolution.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Of a message that did not decode. The words follow its subject.
Errc errc_of(Decoded);
std::string why_undecoded(const Origin&, Decoded);

class ChannelReceiver;

// One channel's place in a mailbox, shared by its loop and by whoever reads there. It outlives the channel
// for as long as its messages wait.
class Inlet : public MailboxState::Member, public std::enable_shared_from_this<Inlet> {
 public:
  Inlet(Loop&, std::shared_ptr<MailboxState>, Endpoint sender, Responder* = nullptr);

  // Any thread.
  Loop& loop() const { return *loop_; }
  MailboxState& mailbox() const { return *mailbox_; }
  const Origin& origin() const { return origin_; }
  const MessageFormat& format() const { return format_; }  // as the peer sends
  // Before any message, for a peer with another version of the type.
  void translate_with(Translator, std::uint32_t peer_stride);
  [[gnu::always_inline]] void consume(MessageBatch& batch, Consumer& consumer) {
    if (translator_) [[unlikely]]
      return consume_translated(batch, consumer);
    consumer(batch);
  }
  MessageBatch view_of(const ReceivedBatch& batch, const std::atomic<std::uint32_t>& interruptions) const {
    const ReceivedLarge* const large = batch.large;
    const auto* attachments = large != nullptr ? &large->attachments : nullptr;
    const Origin* origin = large != nullptr && large->origin ? large->origin.get() : &origin_;
    const auto count = static_cast<std::uint32_t>(batch.count);
    return {batch.data, batch.data + batch.length, count, interruptions, &interruptions, origin, attachments};
  }
  // The application has these messages, or never will: their credit and memory return.
  void settle(const ReceivedBatch&);
  void refund(std::uint64_t cost);
  void wake() noexcept final { woken_.post(shared_from_this()); }
  std::atomic<unsigned> full_outboxes{0};  // each pauses this channel

  // The loop. accept() may call the application, and empties the batch unless the mailbox is closed.
  virtual void accept(ReceivedBatch&) = 0;
  virtual void detach_if_finished() {
    if (receiver == nullptr) mailbox_->detach(*this);
  }
  // Of the messages that the application has begun to work on, if none waits behind them.
  virtual std::uint64_t cost_in_progress() const { return 0; }
  // No more will come. What still waits counts against the mailbox until it is taken.
  void on_sender_left();
  std::uint64_t refunded() const { return refunded_here_ + refunded_elsewhere_.load(); }
  // Other threads report their refunds once the total reaches this, so that most cost the loop nothing.
  void report_refunds_from(std::uint64_t total);

  ChannelReceiver* receiver = nullptr;
  std::uint64_t opened_as = 0;  // its channel's place in the order in which its endpoint opened them
  bool sealed = false;  // its outbox is gone, so a later one of the same endpoint must not overtake it
  std::uint64_t accepted_cost = 0;  // of all that the mailbox has been given

 protected:
  // As refund(), from inside accept(), after which the receiver returns credit anyway.
  void refund_while_accepting(std::uint64_t cost) { refunded_here_ += cost; }

  // Of each message that is about to be translated: whether all after its head is a value of the type.
  enum class Content : std::uint8_t { value, something_else, nothing_to_hand_on };
  virtual Content inspect(Decoder /*message*/, const MessageBatch& /*its_batch*/) { return Content::value; }
  bool translates() const { return translator_ != nullptr; }
  virtual void on_woken();

 private:
  static constexpr std::uint64_t kReported = UINT64_MAX;

  void consume_translated(MessageBatch&, Consumer&);
  void settle_large(const ReceivedLarge&);
  void report_refunds();
  void on_refunds_reported();

  const std::shared_ptr<Loop> loop_;
  const std::shared_ptr<MailboxState> mailbox_;
  const Origin origin_;
  MessageFormat format_ = mailbox_->spec().format;
  std::unique_ptr<const Translator> translator_;
  std::uint64_t refunded_here_ = 0;
  std::atomic<std::uint64_t> refunded_elsewhere_{0};
  std::atomic<std::uint64_t> report_from_{1};
  bool sender_left_ = false;
  RemoteJob woken_{loop_->remote(), [this] { on_woken(); }};
  RemoteJob refunds_reported_{loop_->remote(), [this] { on_refunds_reported(); }};
};

// Says whose message the handler on this thread has, for Outbox::send to pause that sender.
class HandlerScope : Immovable {
 public:
  explicit HandlerScope(Inlet* sender) : outer_(std::exchange(current, sender)) {}
  ~HandlerScope() { current = outer_; }

  static inline constinit thread_local Inlet* current = nullptr;  // null where none may be paused

 private:
  Inlet* outer_;
};

}  // namespace verbline::VERBLINE_ABI::detail
