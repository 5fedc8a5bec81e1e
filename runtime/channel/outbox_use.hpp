#pragma once

#include "runtime/channel/channel_use.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The use of a channel that an Outbox opens. It ends the channel once every message is confirmed, and logs
// what is lost, since nothing else tells a sender that never looks at error().
class OutboxUse : public ChannelUse {
 public:
  explicit OutboxUse(std::shared_ptr<OutboxState> outbox) : outbox_(std::move(outbox)) {}

  void on_closed(const ClosedRecord&) override;
  void review() override;
  FinishRecord farewell() override;
  void begin_closing(const Error& why) override;
  bool settled() const override;
  void end(const Error& why) noexcept override;

 protected:
  // The messages from number `first` on will get no answer. Those below `reached` may have been handled.
  virtual void give_up(std::uint64_t /*first*/, std::uint64_t /*reached*/, const Error& /*cause*/) {}

  const std::shared_ptr<OutboxState> outbox_;
  bool is_quiet_ = false;  // its owner expects failures, and reports those that matter

 private:
  std::uint64_t unconfirmed() const;
  void warn_of(const Error& why) const noexcept;
};

}  // namespace verbline::VERBLINE_ABI::detail
