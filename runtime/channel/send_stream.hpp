#pragma once
#include "runtime/channel/channel_context.hpp"
#include "runtime/protocol/flow/send_window.hpp"
#include "runtime/transfer/outgoing_transfers.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The sending end of a stream of messages: packs an outbox's queue into frames as its window allows. It
// belongs to one loop.
class SendStream final : public FrameScheduler::MessageSource, public OutboxState::Reader, public Watch {
 public:
  // `review` is scheduled whenever the stream may have become settled.
  SendStream(const ChannelContext&, std::shared_ptr<OutboxState>, Job& review);
  ~SendStream() override { outbox_->stream = nullptr; }

  void open(std::uint32_t id, const AcceptRecord&);
  void on_record(const Record&);  // these two throw Errc::malformed
  void confirm(std::uint64_t messages);
  void assume_credit(std::uint64_t limit) {
    window_.handle_credit({limit, 0, 0});
    make_ready();
  }
  void on_new_terms();
  void on_link_up() {
    if (next_large_ || !transfers_.empty()) make_ready();
  }

  void on_link_retired() {
    transfers_.on_link_retired();
    if (cancelled_) end_if_unreachable();
  }
  // Takes no new messages, and delivers those it has.
  void finish(const Error& why);
  // Its outbox was cancelled, so it packs no more. The owner tells the peer, and ends it once that reads no
  // more.
  bool cancelled() const { return cancelled_; }
  const std::optional<Error>& finish_reason() const { return finish_reason_; }
  // Drops what is left, and closes the outbox. The peer must no longer be able to read.
  void end(const Error& why);
  bool ended() const { return window_.state() == SendWindow::State::ended; }

  bool awaits_mailbox() const { return !ended() && !credited_ && published() != 0; }
  const SendWindow& window() const { return window_; }
  OutboxState& outbox() const { return *outbox_; }

 private:
  Left pack(FrameBuilder&, bool with_chunks) override;
  bool send_alone() override;
  bool send_ahead(std::span<std::byte> place, Bytes body) override;
  void send_batch() override;
  void send_batch_if_cheap() override;
  void on_announced() override;
  void on_turn() noexcept override { make_ready(); }
  void on_requests(unsigned) noexcept override;
  void transmit_now(unsigned max_frames) override;
  void look() override;
  void ask_writer_to_announce() override { outbox_->producer.attention.fetch_or(ProducerCursor::kIdle); }

  std::uint64_t published() const { return outbox_->producer.published.load(); }
  std::uint64_t unpacked() const { return window_.unpacked(published()); }
  // Ask it after unpacked(), since an outbox learns of its turn with its first send.
  bool may_pack() const { return window_.has_credit() && !outbox_->waits_for_turn(); }
  bool may_go_alone() const;
  bool post_now(std::uint64_t messages);
  void note_posted(SendWindow::Span);
  void make_ready();
  void flag_if_out_of_credit(FrameBuilder&) const;
  bool pack_messages(FrameBuilder&);
  bool pack_single(FrameBuilder&, std::span<std::byte> queue);
  bool announce_large(FrameBuilder&);
  bool pack_withdrawn(FrameBuilder&);
  bool pack_finish(FrameBuilder&);
  void on_loan_ended();
  bool pack_piece(FrameBuilder&);
  void pop_packed(SendWindow::Span);
  void count_packed(std::size_t messages, std::uint64_t bytes, std::uint64_t cost);
  bool refuse_if_too_large(std::uint64_t bytes);
  bool clock_is_due() const;
  bool pack_clock(FrameBuilder&);
  void cancel();
  void end_if_unreachable();
  void check_idle();
  void flush();
  void seal();
  void warn_of_long_pause();
  void rest();

  const ChannelContext& context_;
  const std::shared_ptr<OutboxState> outbox_;
  const OutboxState::Spec& spec_;
  Job& review_;
  std::uint32_t id_ = 0;
  SendWindow window_;
  std::optional<Error> finish_reason_;
  bool may_push_ = false;
  bool credited_ = false;
  bool cancelled_ = false;
  TimePoint clock_told_at_{};
  std::optional<Duration> clock_asked_at_;
  std::uint64_t confirmed_at_idle_check_ = 0;
  std::uint64_t withdrawn_bytes_ = 0;  // that the outbox took, and the peer will never confirm

  // A message or rendezvous request that spans frames.
  Bytes piece_;
  RecordHeader piece_of_{};
  ByteVector request_;

  std::optional<OutgoingLarge> next_large_;  // waits for its pins, or for the link
  OutgoingTransfers transfers_{context_.loop, context_.link, context_.reads, [this] { make_ready(); }};
  Job seal_{context_.link.guarded([this] { seal(); })};
  Job trim_{[this] { outbox_->trim(); }};
  Timer idle_check_{[this] { check_idle(); }};
  Timer long_pause_{[this] { warn_of_long_pause(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail
