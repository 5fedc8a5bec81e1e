#pragma once
#include "runtime/stream/stream_use.hpp"
#include "verbline/topic.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Subscription: a stream that only receives, and that marks the message after each gap. What it has as
// a ChannelUse belongs to one loop, and the rest is thread-safe.
class SubscriptionState final : public SubscriptionCore, public StreamUse {
 public:
  using StreamUse::StreamUse;

  std::shared_ptr<MailboxCore> inbox() const override { return state().in; }
  bool is_subscribed() const override;
  void wait_subscribed(Duration timeout) override;
  std::shared_ptr<Alarm> make_alarm() override { return state().in->make_alarm(); }
  void on_handle_destroyed() noexcept override { state().out->on_handle_destroyed(); }

 private:
  class GapMarker;

  std::shared_ptr<Inlet> on_accepted() override;
  void on_gap(const GapRecord&) override;

  std::atomic<bool> is_accepted_{false};
  GapMarker* inlet_ = nullptr;  // the channel's receiver keeps it
};

}  // namespace verbline::VERBLINE_ABI::detail
