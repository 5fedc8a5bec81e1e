#pragma once
#include <list>
#include <memory>

#include "runtime/mailbox/channel_context.hpp"
#include "runtime/mailbox/mailbox_sender.hpp"
#include "runtime/wire/frame_builder.hpp"

namespace verbline::detail {

// The receiving end of a stream of messages, on its endpoint's loop: puts them together, hands them to the
// mailbox in order, and returns credit. Calls that take the peer's bytes throw Errc::malformed.
class ReceiveStream : public ListHook<>, Immovable {
 public:
  // `review` is scheduled when the stream stops, and afterwards whenever its owner may be able to finish.
  ReceiveStream(ChannelContext&, std::uint32_t id, std::shared_ptr<MailboxSender>, std::uint32_t head_bytes,
                Job& review);
  ~ReceiveStream();

  void on_record(const Record&);
  void pack_credit(FrameBuilder&);

  void on_refund();
  void on_refunds_reported();
  void on_wake() noexcept;
  void on_read(Transfer&, std::size_t bytes);
  void on_link_retired();

  // Takes no more messages. The first reason stands.
  void stop(Errc, std::string reason);
  const std::optional<ClosedRecord>& stopped() const { return stopped_; }
  bool reads_in_flight() const;
  // The sender has finished: no more credit is sent, and `review` follows each refund.
  void on_sender_finished();
  bool all_taken() const { return sender_->refunded() >= credit_.spent(); }

  bool credit_is_due = false;  // which of the context's lists it is in

 private:
  bool taking() const { return !stopped_ && !sender_finished_; }
  void on_run(Bytes, std::uint32_t count);
  void on_piece(const Record&);
  void accept_run(Bytes, std::uint32_t count, TimePoint arrived);
  void accept(ReceivedBatch&);
  void stop_taking();

  // In receive_credit.cpp.
  void owe_credit();
  void hurry_credit();
  void update_window();
  void watch_use();
  void review_use();
  void on_yield(const YieldRecord&);

  // In receive_large.cpp.
  void on_descriptor(Bytes);
  void on_chunk(Bytes);
  void begin_transfers();
  void resume_transfers();  // those that waited for a pin, too
  bool make_room_for(Transfer&);
  Buffer landing_place(std::size_t bytes, bool attached);
  void choose_route(const std::shared_ptr<Transfer>&);
  void pull(Transfer&);
  void deliver_complete();
  void abandon_transfers();

  ChannelContext& context_;
  const std::uint32_t id_;
  const std::shared_ptr<MailboxSender> sender_;
  MailboxState& mailbox_;
  const std::uint32_t stride_;
  const std::uint64_t longest_;  // of a message with its head
  const std::uint64_t longest_pushed_;
  const bool carries_calls_;
  Job& review_;

  ChannelCredit credit_;
  std::uint64_t window_ = 0;
  std::uint64_t wanted_window_ = 0;
  std::uint64_t spent_when_granted_ = 0;
  std::uint64_t spent_when_watched_ = 0;
  bool room_is_scarce_ = false;
  Timer use_review_;
  std::uint64_t refunded_when_granted_ = 0;
  std::uint64_t accepted_ = 0;
  std::uint64_t accepted_bytes_ = 0;
  std::uint64_t flush_until_ = 0;
  std::optional<ClosedRecord> stopped_;
  bool sender_finished_ = false;

  ByteVector partial_;  // a message or descriptor that spans frames
  RecordHeader partial_of_{};
  std::list<std::shared_ptr<Transfer>> transfers_;
  decltype(transfers_)::iterator first_waiting_ = transfers_.end();
  std::uint64_t bytes_in_transit_ = 0;  // still to come of the transfers before that one
  std::uint64_t transfers_announced_ = 0;
};

}  // namespace verbline::detail
