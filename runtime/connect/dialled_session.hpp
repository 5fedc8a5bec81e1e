#pragma once
#include "runtime/connect/dial_report.hpp"
#include "runtime/connect/worker.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// A session that we dial, and dial again after each broken link. It belongs to one loop.
class DialledSession final : public Session, public Dialler::Client {
 public:
  DialledSession(Worker& worker, const Transports& transports, std::shared_ptr<EndpointCore> core,
                 const std::vector<Address>& addresses)
      : Session(worker, std::move(core), Role::dialler),
        transports_(transports),
        dialler_(loop_, worker.dial_queues(), *this, *this, addresses, asked_for_) {}

  void start() override;

 private:
  void dial(const Candidate&) override;
  void on_lookup_succeeded(const std::string& host) override { report_.forget(host); }
  void on_lookup_failed(const std::string& host, const Error&) override;
  bool on_round_failed() override;

  void on_answer(Bytes answer) override;
  void on_rejection(Bytes rejection) override { goes_on(handshake_.handle_rejection(rejection)); }
  void on_link_up(bool first) override;
  void on_link_gone(const Fault&) override;
  void on_deadline() override;
  void on_ending() noexcept override { dialler_.stop(); }

  Duration patience() const;
  bool goes_on(const Handshake::Verdict&);
  bool goes_on(Recovery::Action);
  void on_attempt_failed(const Fault&);

  const Transports& transports_;
  const std::string asked_for_ = peer_address();
  Dialler dialler_;
  DialReport report_;
  Token id_{};
  Transport* transport_ = nullptr;
  TimePoint link_up_at_{};
  bool retried_better_ = false;
};

}  // namespace verbline::detail
