// The simulated transport: listening, the handshake, and one completion queue for each progress thread.
#pragma once
#include <deque>
#include <memory>
#include <vector>

#include "tests/sim/machine/sim_link.hpp"
#include "tests/sim/machine/sim_platform.hpp"

namespace verbline::sim {

class SimAcceptor;

class SimTransport final : public Transport {
 public:
  SimTransport(Network&, Host&, SimPlatform&, std::shared_ptr<PinAccount>, const Traits&);
  ~SimTransport() override;

  Traits traits() const override { return traits_; }
  std::unique_ptr<Acceptor> listen(const Target&, OnRequest) override;
  std::vector<std::shared_ptr<ProtectionDomain>> domains() override;
  std::unique_ptr<TransportWorker> make_worker(Poller&) override;

  Network& network() const { return network_; }
  Host& host() const { return host_; }
  bool is_rdma() const { return traits_.pins_memory; }
  bool has_device(std::size_t rail) const {
    return host_.devices[rail].present && (host_.devices[rail].has_rdma || !is_rdma());
  }
  SimPlatform& platform() const { return platform_; }
  std::shared_ptr<SimDomain> domain(std::size_t rail);  // null if the fabric pins nothing
  SimAcceptor* acceptor_at(const SocketAddress&) const;
  bool listens() const { return !acceptors_.empty(); }
  void forget(const SimAcceptor* acceptor) { std::erase(acceptors_, acceptor); }

  void lose_device(std::size_t rail);
  // As if the process had died: nothing gets in or out any more. A kernel that lives on tells the peers.
  void unplug(bool tell_peers);
  bool unplugged() const { return unplugged_; }

  std::size_t dependants = 0;  // ports and requests, which must go first

 private:
  Network& network_;
  Host& host_;
  SimPlatform& platform_;
  std::shared_ptr<PinAccount> account_;
  const Traits traits_;
  std::vector<std::shared_ptr<SimDomain>> domains_;
  std::vector<SimAcceptor*> acceptors_;
  bool unplugged_ = false;
};

class SimWorker final : public TransportWorker {
 public:
  SimWorker(SimTransport&, Poller&);
  ~SimWorker() override;

  std::unique_ptr<Link> dial(const Target&, Bytes hello, LinkEvents&) override;
  std::unique_ptr<Link> accept(std::unique_ptr<ConnectRequest>, Bytes answer, std::span<const Slice> receives,
                               LinkEvents&) override;
  std::size_t poll() override;
  bool arm() override;

  SimTransport& transport() const { return transport_; }
  void has_work(SimLink&);
  void add_link() { ++links_; }
  void drop_link() { --links_; }

 private:
  SimTransport& transport_;
  Poller& poller_;
  std::deque<SimLink*> ready_;
  std::size_t links_ = 0;
  bool armed_ = false;
  bool polling_ = false;
};

}  // namespace verbline::sim
