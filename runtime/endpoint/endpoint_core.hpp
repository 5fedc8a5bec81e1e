#pragma once
#include <boost/container/static_vector.hpp>
#include <map>
#include <optional>
#include <string>

#include "runtime/bulk/paged/share_state.hpp"
#include "runtime/bulk/paged/transfer_state.hpp"
#include "runtime/channel/channel_table.hpp"
#include "runtime/endpoint/observers.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Session;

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
    std::string identity{};  // of its certificate
    bool encrypted = false;
    std::optional<Error> refusal{};  // why there can be no new sends
    // With transfers, on their way to the loop. Once sends are refused, no other can follow.
    std::size_t unplaced_channels = 0;
  };

  EndpointCore(Loop& loop, Observers& observers, std::uint64_t id, SharedKey key, std::string address)
      : arena(std::make_shared<QueueArena>(loop.context().budget)),
        loop_(loop.shared_from_this()),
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
  bool open_channel(const ChannelRequest&);  // false if the endpoint takes no more, and its outbox has ended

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
  void set_protection(std::string identity, bool encrypted);
  void refuse_sends(const Error& why);
  // Makes the state and every outbox's error final, in one step.
  void set_ended(State, const Error& why) noexcept;
  void on_channel_freed(Carries);

  EndpointCounters counters;
  const std::shared_ptr<QueueArena> arena;
  Session* session = nullptr;

 private:
  void place(const ChannelRequest&);
  void place(const std::shared_ptr<TransferState>&, TransferState::Order);
  void on_key_check_asked() const;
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
  RemoteJob key_check_asked_{loop_->remote(), [this] { on_key_check_asked(); }};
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
  ChannelCounts channels_;
};

}  // namespace verbline::VERBLINE_ABI::detail
