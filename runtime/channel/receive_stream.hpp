#pragma once
#include "runtime/channel/channel_context.hpp"
#include "runtime/protocol/flow/receive_window.hpp"
#include "runtime/protocol/peer_clock.hpp"
#include "runtime/transfer/incoming_transfers.hpp"
#include "runtime/wire/service_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The receiving end of a stream of messages: puts them together, hands them to the mailbox in order, and
// returns credit. It belongs to one loop.
class ReceiveStream final : public FrameScheduler::CreditSource,
                            public Inlet::Events,
                            public IncomingTransfers::Stream {
 public:
  // `review` is scheduled when the stream stops, and afterwards whenever its owner may be able to finish.
  ReceiveStream(const ChannelContext&, std::uint32_t id, std::shared_ptr<Inlet>, Job& review);
  ~ReceiveStream() override;

  void on_record(const Record&);  // throws Errc::malformed
  void on_rail_up() {
    if (taking()) transfers_.advance();
  }
  void on_link_retired() { transfers_.on_link_retired(); }
  void assume_granted(std::uint64_t limit) { window_.assume_granted(limit); }
  // `review` follows once so many messages have been accepted.
  void await(std::uint64_t messages) { window_.handle_flush({messages}); }
  std::uint64_t window_bytes() const { return window_.granted(); }
  std::uint64_t accepted() const { return window_.accepted(); }
  // Takes no more messages. The first reason stands.
  void stop(Errc, std::string reason);
  const std::optional<ClosedRecord>& stopped() const { return stopped_; }
  bool reads_in_flight() const { return transfers_.reads_in_flight(); }
  // No more credit is sent, and `review` follows each refund.
  void on_sender_finished();
  bool messages_wait() const { return !stopped_ && !window_.all_taken(inlet_->refunded()); }

 private:
  void pack_credit(FrameBuilder&) override;
  void on_refund() override;
  void on_refunds_reported() override;
  void on_wake() noexcept override;
  void request_chunks(const ChunkRequest&) override;
  void request_keys(const KeyRequest&) override;
  void on_transfer_ended() override { taking() ? deliver_soon() : context_.loop.schedule(review_); }
  void report_fetched(const FetchedRecord&) override;
  void report_progress() override;
  void refund_push(std::uint64_t bytes) override { refund_unused(bytes); }
  void on_no_memory(std::uint64_t bytes) override;

  bool taking() const { return window_.state() != ReceiveWindow::State::closed; }
  void note_pause(const RecordHeader&);
  bool on_batch(Bytes, std::uint32_t count);
  void on_piece(const Record&);
  void on_large(Bytes announcement, bool pushed);
  void refund_unused(std::uint64_t credit);  // that no message in the mailbox holds
  void deliver_soon();
  void deliver();
  void hand_over(ReceivedBatch);
  void return_credit(bool urgent);
  bool update_window();
  void watch_use();
  void review_use();
  void stop_taking();
  void on_clock(const ClockRecord&);
  void on_finish(const FinishRecord&);
  void follow(IncomingLarge& ahead, const ReceivedBatch&) const;
  void check_idle();

  const ChannelContext& context_;
  const std::uint32_t id_;
  const std::shared_ptr<Inlet> inlet_;
  MailboxState& mailbox_;
  const StreamFormat format_;
  const std::uint64_t longest_;  // of a message with its head
  const std::uint64_t longest_pushed_;
  Job& review_;
  ReceiveWindow window_;
  std::optional<ClosedRecord> stopped_;
  bool sender_finished_ = false;
  PeerClock peer_clock_;
  bool gave_credit_lately_ = false;

  ByteVector partial_;  // a message or rendezvous request that spans frames
  RecordHeader partial_of_{};
  std::vector<ReceivedBatch> arrived_;  // with the frame being read; their bytes lie there or in assembled_
  std::vector<ByteVector> assembled_;
  std::size_t assembled_in_use_ = 0;
  IncomingTransfers transfers_{*this, *inlet_, context_.link, context_.reads};
  Callback deliver_{[this] { deliver(); }};
  Timer idle_check_{[this] { check_idle(); }};
  Timer use_review_{context_.link.guarded([this] { review_use(); })};
};

}  // namespace verbline::VERBLINE_ABI::detail
