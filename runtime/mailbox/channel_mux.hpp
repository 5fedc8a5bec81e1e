#pragma once
#include <memory>
#include <vector>

#include "runtime/mailbox/accepted_channel.hpp"
#include "runtime/mailbox/opened_channel.hpp"

namespace verbline::detail {

// All the channels of one endpoint, on its loop: sorts arriving records to them, and fills frames from them.
class ChannelMux : Immovable {
 public:
  // `changed` is scheduled when settled() or peer_said_goodbye() may have changed.
  ChannelMux(Loop&, SessionLink&, Directory&, Endpoint, EndpointCounters&, Job& changed);

  void add(const ChannelRequest&);
  void start(const PeerTerms&);  // at the first greeting

  // True if they held so many calls that what those led to should not wait for the end of the pass.
  // Throws Errc::malformed.
  bool on_records(Bytes);
  bool has_records() const { return context_.has_records(); }
  void pack(FrameBuilder&);
  bool take_reply_wanted() { return std::exchange(context_.reply_wanted, false); }

  ReadQueue& reads() { return context_.reads; }
  void on_link_up();
  void on_link_retired();
  void trim();  // gives back what a burst left

  // Closing: no new sends; then no more waiting for replies; then goodbye once settled().
  void finish(const Error& why);
  void give_up_calls();
  bool settled() const;
  bool nothing_sent() const;  // before any was opened, and for good
  void say_goodbye() { context_.send_control(Kind::goodbye, 0); }
  bool goodbye_is_packed() const { return goodbye_is_packed_; }
  bool peer_said_goodbye() const { return peer_said_goodbye_; }
  // The endpoint has ended, and no link can read any more.
  void end(const Error& why) noexcept;

 private:
  void dispatch(const Record&);
  void to_receiver(const Record&);
  void to_sender(const Record&);
  void dispatch_control(const Record&, std::uint32_t number);
  void on_open(std::uint32_t number, Bytes);
  void remove_local(std::uint32_t number);
  void open_or_drop(std::uint32_t number);
  OpenedChannel& local(std::uint32_t number) const;
  AcceptedChannel& remote(std::uint32_t number) const;

  ChannelContext context_;
  Job& changed_;
  std::vector<std::unique_ptr<OpenedChannel>> local_;
  std::vector<std::unique_ptr<AcceptedChannel>> remote_;
  std::size_t first_free_ = 0;  // in local_, at the earliest
  std::optional<Error> finish_reason_;
  bool started_ = false;
  bool gave_up_calls_ = false;
  bool goodbye_is_packed_ = false;
  bool peer_said_goodbye_ = false;
};

}  // namespace verbline::detail
