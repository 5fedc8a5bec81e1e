#pragma once
#include <boost/container/static_vector.hpp>
#include <map>
#include <optional>
#include <string>

#include "runtime/channel/opened_channel.hpp"
#include "runtime/endpoint/observers.hpp"
#include "runtime/paged/share_state.hpp"
#include "runtime/paged/transfer_state.hpp"
#include "runtime/stream/stream_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Endpoint: what any thread may know of a peer. The work is done by its Session, on its loop.
class EndpointCore : public std::enable_shared_from_this<EndpointCore>, Immovable {
 public:
  struct Facts {
    State state = State::connecting;
    std::optional<Error> error{};
    std::string address;
    std::string name{};
    std::uint64_t instance = 0;
    bool was_connected = false;
    std::optional<Error> refusal{};  // why there can be no new sends
    // With transfers, on their way to the loop. Once sends are refused, no other can follow.
    std::size_t unplaced_channels = 0;
  };

  // What the handle asks of its Session, on the loop.
  class Control : public Interface {
   public:
    virtual void add_channel(const ChannelRequest&) = 0;
    virtual void add_transfer(const std::shared_ptr<TransferState>&, TransferState::Order) = 0;
    virtual void add_stream(const std::shared_ptr<StreamState>&, const ChannelType&) = 0;
    virtual void check_key() noexcept = 0;
    virtual void close(const Error& why, Linger) = 0;
    virtual void replace_link() = 0;
  };

  EndpointCore(Loop& loop, Observers& observers, std::uint64_t id, SharedKey key, std::string address)
      : loop_(loop.shared_from_this()),
        observers_(observers),
        id_(id),
        key_(std::move(key)),
        facts_{.address = std::move(address)} {}

  // Any thread.
  Loop& loop() const { return *loop_; }
  std::uint64_t id() const { return id_; }
  const SharedKey& key() const { return key_; }
  template <class Member>
  Member fact(Member Facts::*member) const {
    const std::lock_guard lock(mutex_);
    return facts_.*member;
  }
  void open_channel(ChannelRequest);
  void open_stream(const std::shared_ptr<StreamState>&, ChannelType);
  std::shared_ptr<ShareTable> shares();
  std::shared_ptr<TransferState> begin_transfer(Direction, Buffer, const ShareName&, std::span<const Extent>);
  void wait_connected(Duration timeout);
  bool is_connected() const;  // throws once it has ended
  std::shared_ptr<Alarm> make_alarm(Loop* home = nullptr) {
    return changed_.make_alarm(shared_from_this(), home != nullptr ? *home : changed_.here_or(*loop_));
  }
  void check_key() noexcept { key_check_asked_.post(shared_from_this()); }
  void close(Linger) noexcept;
  void replace_link();

  // The loop.
  void set_peer(std::string address, std::string name, std::uint64_t instance);
  void report(State);  // the observers hear of it once the protocol's work is done
  void refuse_sends(const Error& why);
  // Makes the state and every outbox's error final, in one step.
  void set_ended(State, const Error& why) noexcept;
  void on_channel_freed();
  void on_stream_freed();

  EndpointCounters counters;
  Control* session = nullptr;

 private:
  void place(const ChannelRequest&);
  void note_outbox(const std::shared_ptr<OutboxState>&);
  std::shared_ptr<Succession> succession_of(const std::string& mailbox);
  void note_placed();
  void on_close_asked();
  void tell_observers();
  void refuse_locked(const Error& why);
  Error refusal() const { return *fact(&Facts::refusal); }

  const std::shared_ptr<Loop> loop_;
  Observers& observers_;
  const std::uint64_t id_;
  const SharedKey key_;
  Condition changed_{loop_->context()};
  RemoteJob close_asked_{loop_->remote(), [this] { on_close_asked(); }};
  RemoteJob key_check_asked_{loop_->remote(), [this] { session != nullptr ? session->check_key() : void(); }};
  boost::container::static_vector<State, 8> untold_;  // of one pass
  Callback tell_{[this] { tell_observers(); }};

  mutable std::mutex mutex_;
  Facts facts_;
  std::vector<std::weak_ptr<OutboxState>> outboxes_;
  std::map<std::string, std::weak_ptr<Succession>> successions_;  // by mailbox
  std::shared_ptr<ShareTable> shares_;                            // made when first needed
  // The closes that the loop has yet to hear of: the shortest limit, and whether one had none.
  Linger linger_;
  bool closes_while_progress_ = false;
  std::size_t channels_ = 0;
  std::size_t streams_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
