#pragma once
#include <boost/container/static_vector.hpp>
#include <map>
#include <optional>
#include <string>

#include "runtime/bulk/paged/share_state.hpp"
#include "runtime/bulk/paged/transfer_state.hpp"
#include "runtime/channel/channel_table.hpp"
#include "runtime/context/settings.hpp"
#include "runtime/endpoint/observers.hpp"
#include "runtime/progress/routine.hpp"
#include "runtime/rpc/caller_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Session;

// Behind Endpoint: what any thread may know of a peer. The work is done by its Session, on its loop.
class EndpointCore : public std::enable_shared_from_this<EndpointCore>,
                     public ChannelTable::Owner,
                     public CallerHost {
 public:
  struct Facts {
    State state = State::connecting;
    std::optional<Error> error{};
    std::shared_ptr<const std::string> address;  // which each transfer keeps for its errors
    std::string name{};
    std::uint64_t instance = 0;
    bool was_connected = false;
    std::string identity{};  // of its certificate
    std::string binding{};
    bool encrypted = false;
    std::optional<Error> refusal{};  // why there can be no new sends
    // With transfers, on their way to the loop. Once sends are refused, no other can follow.
    std::size_t unplaced_channels = 0;
    std::optional<Error> winding_down{};  // why there can be no new calls or streams
    std::optional<std::string> last_outage{};
    std::uint64_t max_message_bytes = UINT64_MAX;  // the peer's
  };

  // What is fixed when an endpoint is made.
  struct Setup {
    std::string address;
    SharedKey key;
    OwnConfig config;
    bool is_dialled = false;
    std::weak_ptr<Routine> watcher{};  // is woken whenever the state changes, or it begins to wind down
  };

  // A channel on which this side sends.
  struct Listed {
    std::weak_ptr<OutboxState> outbox;
    std::string name;
    Carries carries;
    bool is_ours;  // this side opened it
  };

  EndpointCore(Loop& loop, Observers& observers, std::uint64_t id, Setup setup)
      : arena(std::make_shared<QueueArena>(loop.context().budget)),
        loop_(loop.shared_from_this()),
        observers_(observers),
        id_(id),
        setup_(std::move(setup)),
        facts_{.address = std::make_shared<const std::string>(setup_.address)} {}

  // Any thread.
  Loop& loop() const { return *loop_; }
  std::uint64_t id() const { return id_; }
  const SharedKey& key() const { return setup_.key; }
  const Config& config() const { return setup_.config ? *setup_.config : loop_->context().config; }
  bool is_dialled() const { return setup_.is_dialled; }
  bool is_listed() const;  // the application knows of it, and it has not ended
  bool takes_calls() const;
  std::optional<Error> why_no_calls() const {  // nor streams, for good
    const std::lock_guard lock(mutex_);
    return facts_.refusal ? facts_.refusal : facts_.winding_down;
  }
  std::vector<Listed> channels() const;
  template <class Member>
  Member fact(Member Facts::*member) const {
    const std::lock_guard lock(mutex_);
    return facts_.*member;
  }
  bool open_channel(const ChannelRequest&);  // false if the endpoint takes no more, and its outbox has ended

  std::shared_ptr<CallerState> open_caller(const std::string& service, const ChannelType&,
                                           CallerRole) override;
  void tell_of_end(std::weak_ptr<CallerState>) override;
  std::shared_ptr<ShareTable> shares();
  std::shared_ptr<TransferState> begin_transfer(Direction, Buffer, const ShareName&, std::span<const Extent>,
                                                const TransferOptions&);
  void wait_connected(Duration timeout);
  bool is_connected() const;  // throws once it has ended
  std::shared_ptr<Alarm> make_alarm(Loop* home = nullptr) {
    return changed_.make_alarm(shared_from_this(), home != nullptr ? *home : changed_.here_or(*loop_));
  }
  void check_key() noexcept { key_check_asked_.post(shared_from_this()); }
  void close(Linger) noexcept;
  void replace_link();
  // Takes no new calls or streams, and closes once the others are over.
  void wind_down(const Error& why) noexcept;
  void ask_peer_to_leave() noexcept { drain_asked_.post(shared_from_this()); }

  // The loop.
  void set_peer(std::string address, const Greeting&);
  void note_outage(std::string cause);
  void report(State);  // the observers hear of it once the protocol's work is done
  void set_protection(const Handshake&);
  void refuse_sends(const Error& why);
  // Makes the state and every outbox's error final, in one step.
  void set_ended(State, const Error& why) noexcept;
  void on_channel_freed(Carries) override;
  void on_channel_answered(const std::string& name, Carries, const std::shared_ptr<OutboxState>&) override;

  EndpointCounters counters;
  const std::shared_ptr<QueueArena> arena;
  Session* session = nullptr;

 private:
  void place(const ChannelRequest&);
  void place(const std::shared_ptr<TransferState>&, TransferState::Order);
  bool place_here(const std::shared_ptr<TransferState>&, TransferState::Order&);
  void post_transfer(const std::shared_ptr<TransferState>&, TransferState::Order);
  void on_key_check_asked() const;
  void on_wind_down_asked() const;
  void on_drain_asked() const;
  void note_change() noexcept;
  void list(Listed);
  std::shared_ptr<Succession> succession_of(const std::string& mailbox);
  void note_placed();
  void on_close_asked();
  void tell_observers();
  void refuse_locked(const Error& why);
  Error refusal() const { return *fact(&Facts::refusal); }

  const std::shared_ptr<Loop> loop_;
  Observers& observers_;
  const std::uint64_t id_;
  const Setup setup_;
  Condition changed_{loop_->context()};
  RemoteJob close_asked_{loop_->remote(), [this] { on_close_asked(); }};
  RemoteJob key_check_asked_{loop_->remote(), [this] { on_key_check_asked(); }};
  RemoteJob wind_down_asked_{loop_->remote(), [this] { on_wind_down_asked(); }};
  RemoteJob drain_asked_{loop_->remote(), [this] { on_drain_asked(); }};
  boost::container::static_vector<State, 8> untold_;  // of one pass
  Callback tell_{[this] { tell_observers(); }};

  mutable std::mutex mutex_;
  Facts facts_;
  std::vector<Listed> outboxes_;
  std::vector<std::weak_ptr<CallerState>> callers_to_tell_;
  std::map<std::string, std::weak_ptr<Succession>> successions_;  // by mailbox
  std::shared_ptr<ShareTable> shares_;                            // made when first needed
  // The closes that the loop has yet to hear of: the shortest limit, and whether one had none.
  Linger linger_;
  bool closes_while_progress_ = false;
  ChannelCounts channels_;
};

}  // namespace verbline::VERBLINE_ABI::detail
