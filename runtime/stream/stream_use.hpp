#pragma once

#include "runtime/channel/channel.hpp"
#include "runtime/stream/stream_acceptor.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The use of a channel by a Stream, at either end. It decides how the stream ends: a direction is over once
// its receiver has said `closed`, which it does when it has all that was promised or takes no more. It
// belongs to one loop.
class StreamUse : public ChannelUse {
 public:
  // With an `acceptor`, the stream is offered to its handler.
  explicit StreamUse(std::shared_ptr<StreamState> state, std::shared_ptr<StreamAcceptor> acceptor = nullptr)
      : state_(std::move(state)), acceptor_(std::move(acceptor)) {}
  ~StreamUse() override;

 protected:
  StreamState& state() const { return *state_; }

  void attach(Channel*) override;
  std::shared_ptr<Inlet> on_accepted() override;
  void on_closed(const ClosedRecord&) override;
  void on_peer_ended() override;
  void review() override;
  FinishRecord farewell() override;
  bool may_say_closed(ClosedRecord&) override;
  bool may_end() const override;
  void begin_closing(const Error& why) override;
  bool settled() const override;
  void end(const Error& why) noexcept override;

 private:
  void offer();
  bool end_receiving_if_complete();

  const std::shared_ptr<StreamState> state_;
  bool closing_ = false;  // with the endpoint
  bool was_refused_ = false;

  // The rest is for the side that accepts.
  std::shared_ptr<StreamAcceptor> acceptor_;  // until the stream has been offered
  bool awaits_handler_ = false;
  Task withdraw_offer_;
  Callback offer_{[this] { channel_->context.links.guard([this] { offer(); }); }};
  RemoteWaker handed_over_{state_->out->loop(), [this] {
                             awaits_handler_ = false;
                             withdraw_offer_ = {};
                             channel_->review_soon();
                           }};
};

}  // namespace verbline::VERBLINE_ABI::detail
