#pragma once
#include "runtime/channel/mailbox_search.hpp"
#include "runtime/channel/receive_stream.hpp"
#include "runtime/channel/send_stream.hpp"
#include "runtime/stream/stream_acceptor.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One end of a Stream. Each direction ends alike: its sender says `finish` after its last message, and its
// receiver says `closed` when it has them all or takes no more. The stream is over when `closed` has
// gone both ways. It belongs to one loop.
class BidiStream final : MailboxSearch::Outcome {
 public:
  // What each side may send before it has been given credit.
  static constexpr std::uint64_t kFirstCredit = 4 << 10;

  BidiStream(const ChannelContext& context, std::uint32_t id, Task on_over)
      : context_(context), id_(id), on_over_(std::move(on_over)) {}
  ~BidiStream() override;

  // One of these two comes first.
  void begin(std::shared_ptr<StreamState>, ChannelType);
  void answer(OpenRecord, Extension);

  void open();  // one that this side began, once the peer's terms are known
  void on_accept(const AcceptRecord&, const Extension&);
  void on_record(const Record&);  // throws Errc::malformed
  bool is_over() const { return closed_sent_ && closed_heard_; }
  SendStream* sending() { return send_ ? &*send_ : nullptr; }
  ReceiveStream* receiving() { return receive_ ? &*receive_ : nullptr; }

  // For the session's close.
  void finish(const Error& why);
  bool has_nothing_to_say() const {
    return !opened_ && (state_->out->producer.published == 0 || send_->cancelled());
  }
  void end(const Error& why) noexcept;

  // With no state of its own, for a stream that is turned away at once.
  static void refuse(FrameScheduler&, std::uint32_t id, Errc, const std::string& reason);

 private:
  void on_found(MailboxState&, TypeMatch) override;
  void on_refused(Errc, const std::string& reason) override;
  void keep_for_later(const Record&);
  void start_sending(const AcceptRecord&);
  void start_receiving(std::optional<Translator>, std::uint32_t peer_stride);
  void on_closed(const ClosedRecord&);
  void on_finish(FinishRecord);
  bool peer_has_cancelled() const { return peer_finish_ && peer_finish_->failure == Errc::cancelled; }
  Error peer_error(Errc, std::string_view reason) const;
  void offer();
  void review();
  void review_sending();
  void review_receiving();
  bool end_receiving_if_complete();

  const ChannelContext& context_;
  const std::uint32_t id_;  // in our records
  Task on_over_;            // destroys this
  std::shared_ptr<StreamState> state_;
  Job review_{context_.link.guarded([this] { review(); })};

  // The opener's.
  ChannelType type_;
  bool opened_ = false;
  // The acceptor's.
  std::optional<MailboxSearch> search_;
  Metadata metadata_;
  ByteVector early_;                        // records that came before the handler was found
  std::optional<FlushRecord> early_flush_;  // the last of those, since flushes need no credit
  std::shared_ptr<StreamAcceptor> acceptor_;
  Task withdraw_offer_;
  bool awaits_handler_ = false;
  Callback offer_{context_.link.guarded([this] { offer(); })};
  RemoteWaker handed_over_{context_.loop, [this] {
                             awaits_handler_ = false;
                             withdraw_offer_ = {};
                             context_.loop.schedule(review_);
                           }};

  std::optional<SendStream> send_;
  std::optional<ReceiveStream> receive_;
  std::optional<FinishRecord> peer_finish_;
  bool closing_ = false;                 // with the endpoint
  std::uint64_t promised_ = UINT64_MAX;  // messages, by our last `finish`
  bool closed_sent_ = false;
  bool closed_heard_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
