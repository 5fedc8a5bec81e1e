#pragma once

#include "runtime/channel/channel_context.hpp"
#include "runtime/channel/receiving/early_messages.hpp"
#include "runtime/channel/receiving/incoming_larges.hpp"
#include "runtime/protocol/flow/receive_window.hpp"
#include "runtime/protocol/peer_clock.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The receiving end of one direction of a channel. It puts messages together, hands them to the mailbox in
// order, and returns credit. It belongs to one loop.
class ChannelReceiver final : public FrameScheduler::CreditSource {
 public:
  // `review` is scheduled when it stops, and afterwards whenever the channel may be able to end.
  ChannelReceiver(const ChannelContext&, std::uint32_t id, std::shared_ptr<Inlet>, EarlyMessages,
                  Job& review);
  ~ChannelReceiver() override;

  // These two throw Errc::malformed, and may call the application.
  void on_messages(Bytes, std::uint32_t count, std::uint8_t flags);
  void on_record(const Record&);
  void on_rail_up() {
    if (larges_ && taking()) larges_->advance();
  }
  // Confirms without delay until so many messages have been accepted, and then `review` follows.
  void await(std::uint64_t messages);
  void on_finish(std::uint64_t messages);
  // No more credit is sent, and `review` follows each refund.
  void on_sender_ended();
  // Takes no more messages. The first reason stands.
  void stop(Errc, std::string reason);

  const std::optional<ClosedRecord>& stopped() const { return stopped_; }
  std::uint64_t window_bytes() const { return window_.granted(); }
  std::uint64_t accepted() const { return window_.accepted(); }
  bool reads_in_flight() const { return larges_ && larges_->reads_in_flight(); }
  bool messages_wait() const { return !stopped_ && !window_.all_taken(inlet_->refunded()); }

 private:
  friend Inlet;
  friend IncomingLarges;

  // The inlet calls these three.
  void on_refund();
  void on_refunds_reported();
  void on_wake() noexcept;

  void pack_credit(FrameBuilder&) override;
  bool taking() const { return window_.state() != ReceiveWindow::State::closed; }
  void note_pause(std::uint8_t flags);
  bool prepare_for(Bytes, std::uint32_t count, std::uint8_t flags);
  void extend_credit();
  ReceivedBatch book(Bytes, std::uint32_t count);
  void on_piece(const Record&);
  void on_large(Bytes announcement);
  void refund_unused(std::uint64_t credit);  // that no message in the mailbox holds
  void deliver_early();
  void deliver_larges();
  void hand_over(ReceivedBatch&);
  void finish_hand_over(std::size_t count, std::uint64_t bytes, bool all);
  void count_accepted(std::size_t count, std::uint64_t bytes);
  void return_credit(bool urgent);
  bool update_window();
  void watch_use();
  void review_use();
  void stop_taking();
  void on_clock(const ClockRecord&);
  void check_idle();

  const ChannelContext& context_;
  const std::uint32_t id_;
  const std::shared_ptr<Inlet> inlet_;
  MailboxState& mailbox_;
  const MessageFormat format_;
  const std::uint64_t longest_;  // message, with its head
  const std::uint64_t longest_eager_;
  Job& review_;
  ReceiveWindow window_;
  std::optional<ClosedRecord> stopped_;
  bool sender_ended_ = false;
  bool gave_credit_lately_ = false;
  RecordHeader partial_of_{};
  ByteVector partial_;  // a message or rendezvous request that spans frames
  EarlyMessages early_;
  PeerClock peer_clock_;
  std::unique_ptr<IncomingLarges> larges_;  // once there has been one

  Callback deliver_{context_.links.guarded([this] {
    deliver_early();
    deliver_larges();
  })};
  Timer idle_check_{[this] { check_idle(); }};
  Timer use_review_{context_.links.guarded([this] { review_use(); })};
};

}  // namespace verbline::VERBLINE_ABI::detail
