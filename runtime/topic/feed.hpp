#pragma once
#include "runtime/stream/stream_use.hpp"
#include "runtime/topic/hold_up.hpp"
#include "runtime/topic/topic_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A subscription at its topic. It moves messages from the log into a stream's bounded outbox as that has
// room, and judges whether the subscriber is slow. It belongs to one loop.
class Feed final : public StreamUse {
 public:
  Feed(std::shared_ptr<StreamState> stream, std::shared_ptr<TopicState> topic)
      : StreamUse(std::move(stream)), topic_(std::move(topic)) {}
  ~Feed() override { leave(); }

 private:
  void attach(Channel*) override;
  void review() override;
  FinishRecord farewell() override;
  void begin_closing(const Error& why) override;
  void end(const Error& why) noexcept override;

  void pump_soon();
  void pump();
  bool send(const TopicState::Next&);
  bool announce_gap(std::uint64_t missed);
  void judge(const TopicState::Next&);
  void finish(const Error& why);
  void leave() noexcept;

  const std::shared_ptr<TopicState> topic_;
  OutboxState& out_ = *state().out;
  Loop& loop_ = out_.loop();
  TopicState::Reader reader_;
  bool is_joined_ = false;
  std::uint64_t next_number_ = 0;       // of the topic's message that the subscriber expects
  std::uint64_t stop_at_ = UINT64_MAX;  // where the log ended when the endpoint began to close
  std::uint64_t next_gap_after_ = 0;    // so many messages have been confirmed

  HoldUp hold_up_{topic_->patience};
  bool has_read_ = true;  // since it was last judged
  std::uint64_t credit_when_judged_ = 0;

  Job pump_{[this] { channel_->context.links.guard([this] { pump(); }); }};
  Timer verdict_{[this] { pump_soon(); }};
  RemoteWaker woken_{loop_, [this] { pump_soon(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail
