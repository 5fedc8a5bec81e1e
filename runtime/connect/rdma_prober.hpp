#pragma once
#include "runtime/connect/dialler.hpp"
#include "runtime/protocol/handshake.hpp"

namespace verbline::VERBLINE_ABI::detail {

// While an endpoint is on TCP, this now and then probes its peer's RDMA addresses, over links of its own. The
// longer the endpoint has been there, the less often. It belongs to one loop.
class RdmaProber final : LinkEvents {
 public:
  class Client : public Interface {
   public:
    virtual void on_rdma_found(const Candidate&) = 0;
    virtual void on_probe_retired() noexcept = 0;  // has_link() has become false
  };

  RdmaProber(Loop&, Transport& rdma, Dialler&, const Handshake&, Client&, Supervisor&);

  // Does nothing if it is already looking. An RDMA path that connected and carried nothing is left alone for
  // longer each time, since a probe cannot tell it from one that works.
  void start(bool rdma_was_blackholed);
  void stop() noexcept;
  bool has_link() const { return link_ != nullptr; }

 private:
  void on_connected(Bytes /*answer*/) override { link_->retire(); }
  void on_rejected(Bytes rejection) override;
  void on_frame(Bytes /*frame*/) override {}
  void on_completed() override {}
  void on_read(unsigned /*count*/) override {}
  void on_broken(Fault /*fault*/) override { link_->retire(); }
  void on_retired() override;

  void on_timer();
  void probe_path();
  void rest(Duration at_least) noexcept;

  Loop& loop_;
  Transport& rdma_;
  Dialler& dialler_;
  const Handshake& handshake_;
  Client& client_;
  Supervisor& supervisor_;
  const Duration link_timeout_ = loop_.context().config.link_timeout;

  std::optional<TimePoint> since_;  // while it is looking
  TimePoint stopped_at_{};
  unsigned blackholed_stays_ = 0;  // on RDMA, in a row
  std::vector<Candidate> ways_;    // that are left of this round, the next last
  std::unique_ptr<Link> link_;
  bool answered_ = false;
  Timer timer_{[this] { on_timer(); }};  // for the link's patience, or the next round
};

}  // namespace verbline::VERBLINE_ABI::detail
