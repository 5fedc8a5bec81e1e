#pragma once

#include "runtime/channel/channel.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Outboxes and callers count against Config::max_channels, and Streams and Subscriptions against
// Config::max_streams.
class ChannelCounts {
 public:
  std::size_t& of(Carries carries) { return is_stream(carries) ? streams_ : others_; }
  // `limits` is a Config or the PeerTerms.
  static std::size_t limit(Carries carries, const auto& limits) {
    return is_stream(carries) ? limits.max_streams : limits.max_channels;
  }

 private:
  std::size_t others_ = 0;
  std::size_t streams_ = 0;
};

// All the channels of one session, whichever side opened them. It belongs to one loop.
class ChannelTable : Immovable {
 public:
  // The endpoint, which lies in a later layer.
  class Owner : public Interface {
   public:
    virtual void on_channel_freed(Carries) = 0;  // one that this side opened
    // One that the peer opened, and on which this side sends too.
    virtual void on_channel_answered(const std::string& name, Carries,
                                     const std::shared_ptr<OutboxState>&) = 0;
  };

  ChannelTable(ChannelContext its_context, Owner& its_owner)
      : context(std::move(its_context)), owner(its_owner) {}

  void add(const ChannelRequest&);
  void start();  // the peer has greeted, so channels can open
  // Null for a record of another kind, and for a channel that has no receiver yet.
  ChannelReceiver* receiver_of_messages(const RecordHeader& header) const {
    const std::uint32_t id = our_id(header);
    return header.kind == Kind::messages && id < channels_.size() && channels_[id] ? channels_[id]->receiver()
                                                                                   : nullptr;
  }
  void on_record(const Record&);  // for all others; throws Errc::malformed
  void on_new_terms();
  void on_link_up();
  void on_rail_up();
  void on_link_retired();
  void remove(Channel&);  // one that is over

  // Our callers take no new calls. `changed` is then scheduled whenever a channel has ended.
  void wind_down(const Error& why);
  bool is_wound_down() const;  // our callers have ended since then, and so have all streams

  // These follow the session's close, as those of ChannelUse do.
  void begin_closing(const Error& why);
  void give_up_answers();
  const std::optional<Error>& close_reason() const { return close_reason_; }
  bool settled() const;
  bool loses_nothing() const;
  bool awaits_mailbox() const;  // messages wait for one that has given no credit yet
  void end(const Error& why) noexcept;

  const ChannelContext context;
  Owner& owner;
  const std::shared_ptr<ChannelUse> plain_use = std::make_shared<ChannelUse>();
  bool peer_said_goodbye = false;

 private:
  template <class Visit>
  void for_each(Visit) const;
  Channel& make(std::uint32_t id, Carries);
  void open_or_drop(Channel&);
  void on_open(std::uint32_t id, OpenRecord);

  std::vector<std::unique_ptr<Channel>> channels_;  // by id
  std::vector<std::uint32_t> free_ids_;             // of ours, below next_id_; it has room for them all
  std::uint32_t next_id_ = 0;
  ChannelCounts opened_;
  ChannelCounts answered_;
  std::uint64_t opens_heard_ = 0;
  ByteVector parts_;  // of the next open or accept record
  std::optional<Error> close_reason_;
  std::optional<Error> wind_down_reason_;
  bool started_ = false;
  bool gave_up_answers_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
