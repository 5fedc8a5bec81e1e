#pragma once
#include <list>
#include <memory>

#include "runtime/mailbox/channel_context.hpp"
#include "runtime/mailbox/outbox_state.hpp"
#include "runtime/mailbox/transfer.hpp"
#include "runtime/protocol/channel_credit.hpp"
#include "runtime/wire/frame_builder.hpp"

namespace verbline::detail {

// The sending end of a stream of messages, on its endpoint's loop: packs an OutboxState's queue into frames
// as credit allows, and serves pulls. Calls that take the peer's bytes throw Errc::malformed.
class SendStream final : public ListHook<>, public Watch {
 public:
  static constexpr std::size_t kSmallestFragmented = 512;  // a shorter message moves whole to the next frame

  // `review` is scheduled whenever the stream may have become settled().
  SendStream(ChannelContext&, std::shared_ptr<OutboxState>, Job& review);
  ~SendStream() override;

  void open(std::uint32_t id, std::size_t window_bytes);
  // Whether it has more for the next frame.
  bool pack(FrameBuilder&);
  void on_record(const Record&);
  void confirm(std::uint64_t messages);
  void on_link_up() {
    if (next_parcel_) make_ready();
  }

  // From the outbox.
  bool send_alone();  // the message just written, if it is the only one and may go at once
  void on_announced();
  void on_requests(unsigned) noexcept;  // of OutboxState::Request
  void transmit_now(unsigned max_frames);

  // Takes no new messages, and delivers those it has.
  void finish(const Error& why);
  bool settled() const { return last_ != kOpenEnded && confirmed_ == last_; }
  const std::optional<Error>& finish_reason() const { return finish_reason_; }
  // Drops what is left, and closes the outbox. The peer must no longer be able to read.
  void end(const Error& why);
  bool ended() const { return ended_; }

  std::uint64_t packed() const { return packed_; }
  OutboxState& outbox() const { return *outbox_; }

 private:
  static constexpr std::uint64_t kOpenEnded = UINT64_MAX;

  struct Large {
    std::uint64_t number;
    std::uint64_t position;  // among the stream's messages
    OutgoingLarge large;
    Transfer::Cursor sent{};
    bool pulled = false;
  };
  struct Span {
    std::size_t count = 0;
    std::size_t bytes = 0;
  };

  std::uint64_t unpacked() const { return std::min(outbox_->producer.published.load(), last_) - packed_; }
  void make_ready();
  bool pack_messages(FrameBuilder&);
  Span whole_messages(Bytes queue, std::uint64_t most, std::size_t room) const;
  void pop_run(Span);
  bool pack_single(FrameBuilder&, std::span<std::byte> queue);
  bool pack_piece(FrameBuilder&);
  void count_packed(std::size_t messages, std::uint64_t bytes, std::uint64_t cost) {
    packed_ += messages;
    packed_bytes_ += bytes;
    credit_.spend(cost);
    context_.pace.note_packed(messages);
    context_.counters.messages_sent.add(messages);
    context_.loop.counters.messages_sent.add(messages);
    context_.loop.counters.bytes_sent.add(bytes);
  }
  void set_remaining_times(std::span<std::byte> requests, std::size_t count) const;
  static void set_remaining_time(std::byte* head, TimePoint now);
  bool refuse_if_too_large(std::uint64_t bytes);
  void on_credit(const CreditRecord&);
  void on_recall(const RecallRecord&);
  void on_room_wanted();
  void on_flush_wanted();
  void seal();
  void warn_of_long_pause();

  void rest();
  void look() override;
  void ask_writer_to_announce() override;

  // In send_large.cpp.
  bool announce_large();
  std::optional<RendezvousRequest> describe(const OutgoingLarge&);
  void on_pull(const ChunkRequest&);
  bool pack_chunk(FrameBuilder&);

  ChannelContext& context_;
  const std::shared_ptr<OutboxState> outbox_;
  const std::uint32_t stride_;
  Job& review_;
  std::uint32_t id_ = 0;
  std::uint64_t longest_ = 0;  // that the peer takes, with the head

  ChannelCredit credit_;
  std::uint64_t packed_ = 0;
  std::uint64_t packed_bytes_ = 0;
  std::uint64_t confirmed_ = 0;
  std::uint64_t last_ = kOpenEnded;
  std::uint64_t flush_asked_ = 0;
  std::uint64_t stalled_at_limit_ = 0;
  std::optional<Error> finish_reason_;
  bool opened_ = false;
  bool ended_ = false;
  bool flush_on_open_ = false;
  bool halved_ = false;

  // A message or descriptor that spans frames.
  Bytes piece_;
  RecordHeader piece_of_{};
  ByteVector descriptor_;

  std::optional<OutgoingLarge> next_parcel_;  // waits for its pins, or for the link
  std::list<Large> announced_;
  std::list<Large*> pulls_;
  std::uint64_t larges_ = 0;

  Job notify_;
  Job seal_;
  Timer pause_timer_;
  RemoteWaker pinned_;
};

}  // namespace verbline::detail
