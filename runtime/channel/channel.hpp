#pragma once

#include "runtime/channel/channel_use.hpp"
#include "runtime/channel/mailbox_search.hpp"
#include "runtime/channel/receiving/channel_receiver.hpp"
#include "runtime/channel/sending/channel_sender.hpp"
#include "runtime/protocol/channel_life.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One end of a channel: a sender, a receiver or both, and the records that open and end them. Whatever
// differs between outboxes, callers and Streams is left to its ChannelUse. It belongs to one loop.
class Channel : Immovable {
 public:
  Channel(ChannelTable&, std::uint32_t id, Carries);
  ~Channel();

  // For the table. One of the first two comes first.
  void begin(const ChannelRequest&);
  void answer(OpenRecord, std::uint64_t opened_as);
  void open();                    // one that this side began, once the peer's terms are known
  void on_record(const Record&);  // throws Errc::malformed
  void begin_closing(const Error& why);
  void give_up_answers(const Error& why) { use_->give_up_answers(why); }
  bool settled() const { return use_->settled(); }
  bool loses_nothing() const { return use_->loses_nothing(); }
  void end(const Error& why) noexcept;  // the session has ended, or the channel cannot open

  // For its search.
  void on_found(MailboxState&, TypeMatch, OpenRecord&);
  void refuse(Errc, const std::string& reason);

  // For its use.
  const ChannelLife& life() const { return life_; }
  ChannelSender* sender() const { return sender_.get(); }
  ChannelReceiver* receiver() const { return receiver_.get(); }
  // Whether the peer has finished, and every message that it promised has been accepted.
  bool has_received_all() const;
  void review_soon() { context.loop.schedule(review_); }
  void send(Kind kind, Bytes payload = {}) { context.links.scheduler.send_control(kind, id, payload); }
  Error peer_error(Errc, std::string_view reason) const;

  const ChannelContext& context;
  const std::uint32_t id;
  const Carries carries;

 private:
  // What is needed only until the channel is accepted.
  struct Opening {
    std::string mailbox;  // these four are the opener's
    ChannelType type;
    Metadata metadata;
    Duration patience{};
    std::optional<MailboxSearch> search;  // the rest are the acceptor's
    std::uint64_t opened_as = 0;
    EarlyMessages early;
    std::uint64_t flush_until = 0;
  };

  void on_accept(const AcceptRecord&);
  void start_receiving(std::shared_ptr<Inlet>, std::optional<Translator>, std::uint32_t peer_stride);
  void to_receiver(const Record&);
  void on_finish(FinishRecord);
  void on_end();
  void review();
  void review_sending();
  void review_receiving();
  bool is_done() const;

  ChannelTable& table_;
  ChannelLife life_;
  Job review_{context.links.guarded([this] { review(); })};
  std::shared_ptr<ChannelUse> use_;
  std::unique_ptr<Opening> opening_;
  std::unique_ptr<ChannelSender> sender_;
  std::unique_ptr<ChannelReceiver> receiver_;
};

}  // namespace verbline::VERBLINE_ABI::detail
