#pragma once
#include <atomic>
#include <memory>

#include "runtime/mailbox/mailbox_state.hpp"
#include "runtime/progress/loop.hpp"

namespace verbline::detail {

class ReceiveStream;
class HandlerWaitQueue;

// Of a message that did not decode. The words follow its subject.
Errc errc_of(Decoded);
std::string why_undecoded(const Origin&, Decoded);

// Where one channel enters a mailbox. It outlives the channel for as long as its messages wait.
class MailboxSender : public std::enable_shared_from_this<MailboxSender>,
                      public MailboxRoom::Account,
                      public ListHook<HandlerWaitQueue>,
                      public Interface {
 public:
  MailboxSender(Loop& loop, std::shared_ptr<MailboxState> mailbox, Endpoint sender,
                Responder* responder = nullptr)
      : loop_(loop.shared_from_this()),
        mailbox_(std::move(mailbox)),
        origin_{std::move(sender), mailbox_->spec().name, loop.context().config.max_decoded_bytes,
                responder} {}

  // From any thread.
  Loop& loop() const { return *loop_; }
  MailboxState& mailbox() const { return *mailbox_; }
  const Origin& origin() const { return origin_; }
  std::uint32_t stride() const { return mailbox_->spec().type.stride; }
  bool carries_calls() const { return origin_.responder != nullptr; }
  MessageBatch run_of(const ReceivedBatch& arrival, const std::atomic<std::uint32_t>& interruptions) const {
    return {arrival.data,
            arrival.data + arrival.length,
            static_cast<std::uint32_t>(arrival.count),
            interruptions.load(),
            &interruptions,
            &origin_,
            arrival.large != nullptr ? &arrival.large->attachments : nullptr};
  }
  // The application has these messages, or never will: their credit and memory return.
  void settle(const ReceivedBatch&);
  void refund(std::uint64_t cost);
  // Has the loop look again at the backlog, the mailbox's state and the large messages that wait.
  void wake() noexcept { loop_->post(woken_, shared_from_this()); }

  // On the loop.
  // Around the handler, if it carries calls: those keep their credit until they are answered.
  virtual void prepare(const ReceivedBatch& /*arrival*/) {}
  virtual void on_handled(const ReceivedBatch& /*arrival*/) {}
  void drop_backlog();
  void detach_if_finished();
  // No more will come. What still waits counts against the mailbox until it is taken.
  void on_sender_left();
  std::uint64_t refunded() const { return refunded_here_ + refunded_elsewhere_.load(); }
  // Other threads report their refunds once the total reaches this, so that most cost the loop nothing.
  void report_refunds_from(std::uint64_t total);

  ReceiveStream* stream = nullptr;
  BatchQueue backlog;                      // what a handler could not take at once
  std::atomic<unsigned> full_outboxes{0};  // each pauses this channel; from any thread
  std::uint64_t accepted_cost = 0;         // of all that the mailbox has been given
  std::uint64_t number = 0;                // among its mailbox's senders

 private:
  static constexpr std::uint64_t kReported = UINT64_MAX;

  void report_refunds();
  void on_woken();
  void on_refunds_reported();

  const std::shared_ptr<Loop> loop_;
  const std::shared_ptr<MailboxState> mailbox_;
  const Origin origin_;
  std::uint64_t refunded_here_ = 0;
  std::atomic<std::uint64_t> refunded_elsewhere_{0};
  std::atomic<std::uint64_t> report_from_{1};
  bool sender_left_ = false;
  RemoteJob woken_{[this] { on_woken(); }};
  RemoteJob refunds_reported_{[this] { on_refunds_reported(); }};
};

// Says whose message the handler on this thread has, for Outbox::send to pause that sender.
class HandlerScope : Immovable {
 public:
  explicit HandlerScope(MailboxSender* inlet) : outer_(std::exchange(current, inlet)) {}
  ~HandlerScope() { current = outer_; }

  static inline constinit thread_local MailboxSender* current =
      nullptr;  // null in a callback that may not be paused

 private:
  MailboxSender* outer_;
};

}  // namespace verbline::detail
