#pragma once
#include "runtime/mailbox/directory.hpp"
#include "runtime/mailbox/read_queue.hpp"
#include "runtime/mailbox/send_pace.hpp"
#include "runtime/progress/loop.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::detail {

class ReceiveStream;
class SendStream;

// What an endpoint does for its channels. All on its loop.
class SessionLink : public Supervisor {
 public:
  virtual void transmit_soon() = 0;                    // at the end of this pass
  virtual void transmit_now(unsigned max_frames) = 0;  // with threads = 0, between polls
  // Whether one message could be posted this instant, even from inside a handler; and doing so.
  virtual bool may_post_alone() = 0;
  virtual void post_alone(std::uint32_t stream, Bytes message) = 0;
  virtual Link* reading_link() = 0;     // the link, if it is up and READs may be used on it
  virtual bool link_is_up() const = 0;  // both greetings have passed
  virtual std::uint32_t epoch() const = 0;
  virtual void on_channel_ended() = 0;  // one that this side opened no longer counts against max_channels
};

// What the peer's greeting said, and the link's frame size.
struct PeerTerms {
  std::uint64_t max_message_bytes = UINT64_MAX;
  std::uint32_t max_channels = 0;
  std::size_t frame_room = 0;  // for one record's payload
  Features features = 0;
};

// What the streams of one endpoint share.
struct ChannelContext : Immovable {
  ChannelContext(Loop& its_loop, SessionLink& its_carrier, Directory& its_directory, Endpoint handle,
                 EndpointCounters& its_counters);
  ~ChannelContext();

  template <class... Payload>
  void send_control(Kind kind, std::uint32_t stream, const Payload&... payload) {
    if constexpr ((std::is_convertible_v<Payload, Bytes> && ...)) {
      control.push(kind, stream, payload...);
    } else {
      control.push_plain(kind, stream, payload...);
    }
    carrier.transmit_soon();
  }
  void hurry_credit();  // everything in credit_owed is due
  bool has_records() const { return !ready.empty() || !credit_due.empty() || !control.empty(); }

  Loop& loop;
  Context& context;
  SessionLink& carrier;
  Directory& directory;
  const Endpoint endpoint;
  EndpointCounters& counters;
  PeerTerms terms;

  RecordQueue control;
  ReadQueue reads;
  List<SendStream> ready;           // they take turns by frame
  List<ReceiveStream> credit_due;   // goes with the next frame, and causes one
  List<ReceiveStream> credit_owed;  // may wait for credit_timer
  ShortTimer credit_timer;
  SendPace pace{loop};
  std::size_t calls_handled = 0;  // requests and replies, in the frame being read
  bool reply_wanted = false;
};

}  // namespace verbline::detail
