#pragma once

#include "runtime/channel/sending/outgoing_larges.hpp"
#include "runtime/protocol/flow/send_window.hpp"
#include "runtime/wire/channel_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The sending end of one direction of a channel. It packs an outbox's queue into frames as its window allows.
// It belongs to one loop.
class ChannelSender final : public FrameScheduler::RecordSource, public Watch {
 public:
  // `review` is scheduled whenever the channel may have something to say about its end.
  ChannelSender(const ChannelContext&, std::uint32_t id, std::shared_ptr<OutboxState>, Job& review);
  ~ChannelSender() override { outbox_->sender = nullptr; }

  // For the channel.
  void open();  // once the peer's terms are known
  void on_accepted(std::uint64_t window_bytes, bool takes_pushes);
  void on_record(const Record&);  // these two throw Errc::malformed
  void confirm(std::uint64_t messages);
  void on_new_terms();
  void on_link_up() {
    if (larges_) make_ready();
  }
  void on_link_retired();
  // Takes no new messages, and delivers those that it has.
  void finish(const Error& why);
  // Takes no new messages, and sends none of those that have not begun to leave.
  void drop_unsent(const Error& why);
  // Lets the outboxes behind this one begin, if nothing that they send can overtake its messages any more.
  void end_turn_if_clear();
  // Drops what is left, and closes the outbox. The peer must no longer be able to read.
  void end(const Error& why);

  // Its outbox was cancelled, so it packs no more. The channel tells the peer, and ends it once that reads no
  // more.
  bool cancelled() const { return cancelled_; }
  const std::optional<Error>& finish_reason() const { return finish_reason_; }
  bool ended() const { return window_.state() == SendWindow::State::ended; }
  bool awaits_mailbox() const { return !ended() && !window_.was_credited() && published() != 0; }
  const SendWindow& window() const { return window_; }
  OutboxState& outbox() const { return *outbox_; }

  // For the outbox. Messages leave in one of two ways: a frame of their own is posted this instant, or they
  // are packed with everything else when the session next transmits.
  bool send_alone();  // the small message that was just written; false if that cannot be done now
  void send_batch();  // all that wait, if that can be done now
  void make_ready();
  void on_announced();
  void transmit_now(unsigned max_frames);  // with threads = 0, between polls
  void on_requests(unsigned) noexcept;
  bool take_borrowed_send(std::size_t bytes) { return links_.scheduler.pace.take_borrowed_send(bytes); }
  bool posts_are_cheap() const { return links_.terms().posts_by_copy; }

 private:
  Left pack(FrameBuilder&) override;
  void look() override;
  void ask_writer_to_announce() override {
    outbox_->producer.attention.fetch_or(ProducerCursor::kIdle);
    outbox_->note_flag_set();
  }

  std::uint64_t published() const { return outbox_->producer.published.load(); }
  std::uint64_t unpacked() const { return window_.unpacked(published()); }
  // Ask it after unpacked(), since an outbox learns of its turn with its first send.
  bool may_pack() const { return window_.has_credit() && !outbox_->waits_for_turn(); }
  std::size_t room_in_frame() const { return std::max(links_.terms().frame_room, links_.terms().tail_room); }
  bool post_now(std::span<std::byte> messages, std::size_t count);
  bool stamp_in_time(std::span<std::byte> requests, std::size_t count);
  void flag_if_out_of_credit(FrameBuilder&) const;
  bool pack_messages(FrameBuilder&);
  bool pack_early(FrameBuilder&);
  bool pack_single(FrameBuilder&, std::span<std::byte> queue);
  bool announce_large(FrameBuilder&);
  bool pack_withdrawn(FrameBuilder&);
  bool pack_piece(FrameBuilder&);
  void pop_packed(SendWindow::Span);
  void count_packed(std::size_t messages, std::uint64_t bytes, std::uint64_t cost);
  bool refuse_if_too_large(std::uint64_t bytes);
  bool clock_is_due_at(TimePoint) const;
  bool clock_is_due() const;
  bool pack_clock(FrameBuilder&);
  void on_credit(const CreditRecord&);
  void cancel();
  void end_if_unreachable();
  void check_idle();
  void flush();
  void seal();
  void warn_of_long_pause();
  void rest();

  const ChannelContext& context_;
  Links& links_ = context_.links;
  const std::shared_ptr<OutboxState> outbox_;
  const OutboxState::Spec& spec_;
  Job& review_;
  const std::uint32_t id_;
  bool may_push_ = false;
  bool cancelled_ = false;
  SendWindow window_;
  std::uint64_t longest_alone_ = 0;
  std::optional<Error> finish_reason_;
  TimePoint clock_told_at_{};
  std::optional<Duration> clock_asked_at_;
  std::uint64_t confirmed_at_idle_check_ = 0;
  std::uint64_t withdrawn_bytes_ = 0;  // that the outbox took, and the peer will never confirm

  // What is left of a message or rendezvous request that spans frames.
  Bytes piece_;
  RecordHeader piece_of_{};
  std::unique_ptr<OutgoingLarges> larges_;  // once there has been one

  Job seal_{links_.guarded([this] { seal(); })};
  Job trim_{[this] { outbox_->trim(); }};
  Timer idle_check_{[this] { check_idle(); }};
  Timer long_pause_{[this] { warn_of_long_pause(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail
