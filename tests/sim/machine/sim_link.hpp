// One end of a link. It takes every liberty that transport.hpp leaves it, and allows the runtime none.
#pragma once
#include <array>
#include <deque>
#include <memory>

#include "tests/sim/machine/network.hpp"
#include "tests/sim/machine/sim_domain.hpp"
#include "transport/transport.hpp"

namespace verbline::sim {

class SimWorker;

// What joins a dialler to its acceptor. An end is null before it is made and after it is retired.
struct Wire {
  SimLink* dialler = nullptr;
  SimLink* acceptor = nullptr;
  Host* dialling_host = nullptr;
  Host* accepting_host = nullptr;
  std::size_t rail = 0;
  bool rdma = false;
  bool cut = false;
  bool readable = true;  // both devices can READ
  Host* proxy = nullptr;
  std::uint64_t number = 0;  // stands for the addresses and ports that its dialler sees
  bool kept_open = false;    // by its dialler, whose end the acceptor does not see meanwhile

  // Then a missing receive or a bad key is not the runtime's fault, and only breaks the link.
  bool tampered_with() const { return dialling_host->tamper || accepting_host->tamper; }
};

class SimLink final : public Link {
 public:
  enum class Role : std::uint8_t { dialler, acceptor };

  SimLink(SimWorker&, Role, std::shared_ptr<Wire>, std::shared_ptr<SimDomain>, unsigned depth, LinkEvents&);
  ~SimLink() override;

  std::shared_ptr<ProtectionDomain> domain() const override;
  void post_receives(std::span<const Slice>) override;
  void post(std::span<const OutFrame>) override;
  unsigned depth() const override;
  bool can_read() const override { return domain_ != nullptr && heard_ && wire_->readable; }
  void read(std::span<const Read>) override;
  void bind(const std::shared_ptr<MemoryWindow>&) override;
  std::uint64_t path_digest() const override;
  std::unique_ptr<Interface> keep_open() override;
  void retire() override;

  // From the network.
  void answered(ByteVector answer);
  void rejected(ByteVector rejection);
  void fail(Cause, std::string_view why, Fault::Ending = {});
  void fail_soon(Cause, std::string_view why, Fault::Ending = {});
  void peer_left(bool in_good_order = true);  // else the link had already broken there
  void sever();                               // each end notices at once, late or never
  void cut() { wire_->cut = true; }

  // From the port: hands the oldest completion to the runtime, which may destroy the link.
  void complete_one();
  bool has_completions() const { return !completions_.empty(); }
  bool queued = false;  // in the port's list

  const SimWorker& port() const { return port_; }
  const Wire& wire() const { return *wire_; }
  SimLink* peer() const { return role_ == Role::dialler ? wire_->acceptor : wire_->dialler; }
  std::size_t posted_receives() const { return receives_.size(); }

 private:
  // A broken link does nothing more. One that is retiring goes on using memory until it is retired.
  enum class Phase : std::uint8_t { working, broken, retired };
  struct Completion {
    enum class Kind : std::uint8_t { connected, rejected, frame, released, read, broken, retired } kind;
    ByteVector bytes{};
    Slice landed{};
    std::uint64_t count = 0;
    Cause cause{};
    Fault::Ending ending{};
  };
  struct Outgoing {
    OutFrame source;
    ByteVector as_posted;
    TimePoint arrives;  // at the earliest
  };
  struct Fetch {
    Read read;
    TimePoint arrives;
  };
  struct Receive {
    Slice memory;
    std::uint64_t stamp;  // written at its start, to show any other use while it is posted
  };

  void check_frame(const OutFrame&) const;
  void check_unchanged(const Outgoing&) const;
  void check_untouched(const Receive&) const;
  TimePoint put_on_wire(std::size_t bytes);  // returns when they arrive
  void ask_peer_for(std::size_t reads);
  TimePoint next_arrival() const;
  void start_transfer();
  void start_transfer(Duration delay);
  void transfer();
  bool path_is_open();
  bool breaks_on_mtu(std::size_t bytes);
  void send_one(SimLink& to);
  void land(ByteVector frame);
  void read_one(const SimLink& from);
  void release_up_to(std::uint64_t frames);
  void finish_retiring();
  void complete(Completion);
  void deliver_frame(Completion&);
  void notice_sometime();

  SimWorker& port_;
  Network& network_;
  World& world_;
  Role role_;
  std::shared_ptr<Wire> wire_;
  std::shared_ptr<SimDomain> domain_;
  std::map<std::uint32_t, std::shared_ptr<SimWindow>> windows_;  // by key
  LinkEvents& events_;
  std::uint64_t id_;
  unsigned depth_;

  Phase phase_ = Phase::working;
  bool retiring_ = false;
  bool connected_ = false;
  bool heard_ = false;
  bool destroyable_ = false;
  TimePoint transfer_due_ = kNever;
  std::chrono::duration<double, std::nano> wire_free_at_{};  // since the epoch
  TimePoint give_up_ = kNever;

  std::deque<Outgoing> outgoing_;  // from frame number `forgotten_` on
  std::uint64_t posted_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t unused_ = 0;  // frames that are no longer read from; completed() follows it
  std::uint64_t forgotten_ = 0;
  std::deque<Receive> receives_;
  std::uint64_t receives_posted_ = 0;
  std::uint64_t frames_delivered_ = 0;
  std::deque<Fetch> reads_;
  std::size_t reads_outstanding_ = 0;
  std::deque<Completion> completions_;
  Scope scope_;
};

}  // namespace verbline::sim
