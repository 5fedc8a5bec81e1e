#pragma once
#include "runtime/endpoint/dial_report.hpp"
#include "runtime/endpoint/dialler.hpp"
#include "runtime/endpoint/session.hpp"

namespace verbline::detail {

// An endpoint that we dial, and dial again after each broken link.
class DialledSession final : public Session, public Dialler::Client {
 public:
  DialledSession(EndpointTable&, Worker&, std::shared_ptr<EndpointCore>, const std::vector<Address>&);

  void start() override;

 private:
  void dial(const Candidate&) override;
  void on_lookup_succeeded(const std::string& host) override { report_.forget(host); }
  void on_lookup_failed(const std::string& host, const Error&) override;
  bool on_round_failed() override;

  void on_answer(Bytes answer) override;
  void on_rejection(Bytes rejection) override;
  void on_link_gone(const Fault&, bool was_up) override;
  void on_link_up() override;
  void on_outage_began(TimePoint since) override;
  void on_outage_over() override;
  void on_ending() noexcept override;

  Token id_for(Scheme) const;
  Duration patience() const;
  std::optional<Answer> check_answer(Bytes);
  bool from_another_process(std::uint64_t instance);
  bool peer_was_replaced() const { return stranger_in_its_place_ && !peer_answered_; }
  void give_up();
  void turned_away(Errc, const std::string& why);
  void on_connect_deadline();
  void on_recovery_deadline();
  void begin_last_round();

  const std::string asked_for_;
  Dialler dialler_;
  DialReport report_;
  Token id_{};
  Transport* transport_ = nullptr;
  Timer deadline_;
  TimePoint link_up_at_{};
  bool retried_better_ = false;

  // Who has answered in this round of a recovery.
  bool peer_answered_ = false;
  bool stranger_in_its_place_ = false;

  // Past recovery_timeout each address gets one more try, within a bound.
  enum class Overtime : std::uint8_t { none, due, running } overtime_ = Overtime::none;
};

}  // namespace verbline::detail
