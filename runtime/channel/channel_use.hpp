#pragma once

#include "runtime/channel/sending/outbox_state.hpp"
#include "runtime/wire/channel_records.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Channel;

// What makes a channel an outbox, a caller, a service or a Stream. The channel calls all of this on its loop.
// This class itself is the use at a plain mailbox, which has nothing to decide.
class ChannelUse : public Interface {
 public:
  // With null when the channel is destroyed.
  virtual void attach(Channel* channel) { channel_ = channel; }

  // These two are for the opener only. The second returns where messages that come back are to go, if any do.
  virtual void on_opened() {}
  virtual std::shared_ptr<Inlet> on_accepted() { return nullptr; }
  // The peer takes no more messages. This must end the channel's sender.
  virtual void on_closed(const ClosedRecord&);
  virtual void on_cancel(const CancelRecord& /*record*/) { malformed("a cancel on a channel without calls"); }
  virtual void on_gap(const GapRecord& /*record*/) {
    malformed("a gap on a channel that is no subscription");
  }
  virtual void on_peer_ended() {}

  // After any change, and before the channel decides what to say.
  virtual void review() {}
  virtual FinishRecord farewell() { return {}; }  // the channel fills in the number of messages
  // May change the record that says why the receiver has stopped. False makes it wait for the next review.
  virtual bool may_say_closed(ClosedRecord& /*record*/) { return true; }
  virtual bool may_end() const { return true; }

  // The session closes: first it sends nothing new, then it stops waiting for answers, and once all its
  // channels are settled it says goodbye.
  virtual void begin_closing(const Error& /*why*/) {}
  virtual void give_up_answers(const Error& /*why*/) {}
  virtual bool settled() const { return true; }
  virtual bool loses_nothing() const { return settled(); }  // if the session were to end now
  // The session has ended, or the channel cannot open. There may never have been one.
  virtual void end(const Error& /*why*/) noexcept {}

 protected:
  Channel* channel_ = nullptr;
};

// What a handle asks its endpoint for.
struct ChannelRequest {
  std::string mailbox;
  ChannelType type;
  std::shared_ptr<OutboxState> outbox;
  std::shared_ptr<ChannelUse> use;
  Metadata metadata{};
  bool waits_for_mailbox = true;  // false: a missing one is no mistake, and is reported at once

  void turn_down(const Error& why) const {
    outbox->end(why);
    use->end(why);
  }
};

}  // namespace verbline::VERBLINE_ABI::detail
