#pragma once
#include "runtime/link/dialling/dialler.hpp"
#include "runtime/protocol/handshake.hpp"

namespace verbline::VERBLINE_ABI::detail {

// While an endpoint is on TCP, this probes the RDMA paths that the PathTable names, over links of its own.
// It belongs to one loop.
class RdmaProber final : LinkEvents {
 public:
  class Client : public Interface {
   public:
    virtual void on_rdma_found(const Path&) = 0;
    virtual void on_probe_retired() noexcept = 0;  // has_link() has become false
  };

  RdmaProber(Loop&, Transport& rdma, Dialler&, const Handshake&, Client&, Supervisor&);

  void start(bool rdma_was_blackholed);  // does nothing if it is already probing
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
  void rest() noexcept { loop_.start(timer_, paths_.end_of_probe_pause(loop_.now())); }

  Loop& loop_;
  Transport& rdma_;
  Dialler& dialler_;
  const Handshake& handshake_;
  Client& client_;
  Supervisor& supervisor_;
  PathTable& paths_ = dialler_.paths();

  std::optional<Path> path_;  // the one that link_ probes
  std::unique_ptr<Link> link_;
  bool answered_ = false;
  Timer timer_{[this] { on_timer(); }};  // gives up on a silent probe, or starts the next
};

}  // namespace verbline::VERBLINE_ABI::detail
