#pragma once
#include "runtime/channel/accepted_channel.hpp"
#include "runtime/channel/opened_channel.hpp"
#include "runtime/wire/handshake_messages.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A session's Streams, for the events that they share with its channels.
class StreamSet : public Interface {
 public:
  virtual void for_each(Function<void(SendStream*, ReceiveStream*)>) = 0;
  virtual void start() = 0;
  virtual void finish(const Error& why) = 0;
  virtual bool settled() const = 0;
  virtual void end(const Error& why) noexcept = 0;
};

// All the channels of one session, and the sorting of arriving records to them. It belongs to one loop.
class ChannelMux : Immovable {
 public:
  // `changed` is scheduled when settled() or peer_said_goodbye() may have changed.
  ChannelMux(Loop& loop, SessionLink& link, Directory& directory, Endpoint endpoint,
             EndpointCounters& counters, const BulkWindow& bulk, const PathMeter& path, Job& changed)
      : scheduler(loop, link, bulk), reads(loop, link, path), context_{loop,      link,   directory,
                                                                       scheduler, reads,  delivery,
                                                                       terms_,    path,   std::move(endpoint),
                                                                       counters,  changed} {}

  void add(const ChannelRequest&);
  const ChannelContext& context() const { return context_; }
  const PeerTerms& terms() const { return terms_; }
  void set_terms(const PeerTerms&);  // before a link carries records
  void start(const Greeting& first);
  void on_records(Bytes);  // throws Errc::malformed
  void on_link_up();
  void on_rail_up();
  void on_link_retired();
  bool started() const { return started_; }
  const std::optional<Error>& finish_reason() const { return finish_reason_; }
  Extension take_extension() { return Extension::parse(std::exchange(extension_, {})); }
  void expect_room_for_answers() const;

  // Closing: no new sends; then no more waiting for answers; then goodbye once settled().
  void finish(const Error& why);
  void give_up_answers();
  bool settled() const;
  bool awaits_mailbox() const;  // messages wait for one that has given no credit yet
  bool peer_said_goodbye() const { return peer_said_goodbye_; }
  // The session has ended, and no link can read any more.
  void end(const Error& why) noexcept;

  FrameScheduler scheduler;
  ReadQueue reads;
  FrameDelivery delivery;
  StreamSet* streams = nullptr;  // once there has been one

 private:
  template <class Visit>
  void for_each(Visit) const;
  template <class Visit>
  void for_each_pair(Visit) const;
  void to_streams(const Record&);
  void to_receiver(const Record&);
  void to_sender(const Record&);
  void dispatch_control(const Record&, std::uint32_t number);
  void on_open(std::uint32_t number, Bytes);
  void open_or_drop(std::uint32_t number);
  void free_opened(std::uint32_t number);

  PeerTerms terms_;
  const ChannelContext context_;
  ByteVector extension_;
  std::vector<std::unique_ptr<OpenedChannel>> opened_;
  std::vector<std::unique_ptr<AcceptedChannel>> accepted_;
  std::uint64_t opens_heard_ = 0;
  std::size_t first_free_ = 0;  // in opened_, at the earliest
  std::optional<Error> finish_reason_;
  bool started_ = false;
  bool gave_up_answers_ = false;
  bool peer_said_goodbye_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
