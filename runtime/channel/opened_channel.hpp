#pragma once
#include "runtime/channel/receive_stream.hpp"
#include "runtime/channel/send_stream.hpp"
#include "runtime/protocol/channel_life.hpp"

namespace verbline::VERBLINE_ABI::detail {

// On a two-way channel, whoever waits for the answers that come back. All on the channel's loop.
class TwoWayOpener : public Interface {
 public:
  class Channel : public Interface {
   public:
    virtual const SendWindow& window() const = 0;
    virtual void review_soon() = 0;  // it has become idle() after its outbox closed
    virtual void tell_of_cancel(const CancelRecord&) = 0;
  };

  virtual void attach(Channel&) = 0;
  virtual void detach() = 0;
  virtual void set_peer(const PeerTerms&) = 0;
  virtual std::shared_ptr<Inlet> make_answer_inlet() = 0;
  // The messages from number `first` on will get no answer. Those below `reached` may have been handled.
  virtual void give_up(std::uint64_t first, std::uint64_t reached, const Error& cause) = 0;
  virtual bool idle() const = 0;
};

// What a handle asks its endpoint for.
struct ChannelRequest {
  std::string mailbox;
  ChannelType type;
  std::shared_ptr<OutboxState> outbox;
  std::shared_ptr<TwoWayOpener> opener{};

  void turn_down(const Error& why) const {
    outbox->end(why);
    if (opener) opener->give_up(0, 0, why);
  }
};

// A channel that this side opened. It belongs to one loop.
class OpenedChannel final : TwoWayOpener::Channel {
 public:
  OpenedChannel(const ChannelContext&, std::uint32_t number, ChannelRequest);
  ~OpenedChannel() override;

  void open();  // once the peer's terms are known
  void on_accept(const AcceptRecord&, const Extension&);
  void on_closed(const ClosedRecord&);
  const OpenerLife& life() const { return life_; }
  SendStream* sending() { return &stream_; }
  ReceiveStream* receiving() { return answers_ ? &*answers_ : nullptr; }

  // For the session's close.
  void finish(const Error& why) { stream_.finish(why); }
  void give_up_answers(const Error& why);
  bool settled() const {
    return life_.state() == OpenerLife::State::unopened ? stream_.window().settled() : life_.end_sent();
  }
  // The session has ended, or the channel cannot open.
  void end(const Error& why) noexcept;

 private:
  const SendWindow& window() const override { return stream_.window(); }
  void review_soon() override { context_.loop.schedule(review_); }
  void tell_of_cancel(const CancelRecord&) override;
  void review();
  std::uint64_t unconfirmed() const;
  void warn_of(const Error& why) const noexcept;

  const ChannelContext& context_;
  const std::uint32_t number_;
  const ChannelRequest request_;
  TwoWayOpener* const opener_ = request_.opener.get();
  OpenerLife life_;
  Job review_{context_.link.guarded([this] { review(); })};
  SendStream stream_{context_, request_.outbox, review_};
  std::optional<ReceiveStream> answers_;
  bool gave_up_answers_ = false;
  bool told_of_cancel_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
