#pragma once
#include "runtime/link/dialling/dial_report.hpp"
#include "runtime/link/dialling/rdma_prober.hpp"
#include "runtime/link/links.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A session that we dial, and dial again after each broken link. It belongs to one loop.
class DialledLinks final : public Links, public Dialler::Client, public RdmaProber::Client {
 public:
  DialledLinks(Parts parts, DialQueues& queues, const Transports& transports, DialPlan plan)
      : Links(std::move(parts), Role::dialler),
        transports_(transports),
        dialler_(loop_, config_, queues, *this, *this, std::move(plan), asked_for_) {}

  void start() override;

 private:
  void dial(const Path&) override;
  void on_lookup_succeeded(const std::string& host) override { report_.forget(host); }
  void on_lookup_failed(const std::string& host, const Error&) override;
  bool on_round_failed() override;
  void on_rdma_found(const Path&) override;
  void on_probe_retired() noexcept override { conclude_once_unlinked(); }

  void on_answer(Bytes answer) override;
  void on_rejection(Bytes rejection) override;
  void on_link_up(bool first) override;
  void on_link_secured() override;
  std::vector<std::string> expected_names() const override;
  void on_link_gone(const Fault&) override;
  void on_deadline() override;
  void on_renewing() override;
  void on_ending() noexcept override;
  void on_rails_wanted() override { loop_.schedule(add_rails_); }
  void on_rail_gone(RailId, ExtraRail::Fate) noexcept override;
  bool has_other_link() const override { return prober_ && prober_->has_link(); }

  Duration patience() const;
  bool goes_on(const Handshake::Verdict&);
  bool goes_on(Recovery::Action);
  void on_attempt_failed(const Fault&);
  void on_another_process(bool on_peers_host);
  void on_refused(const Fault&);
  bool doubts_rejection();
  void knock_if_it_may_help(const Fault&);
  void look_for_rdma();
  void add_rails();

  const Transports& transports_;
  const std::string asked_for_ = peer_address();
  Dialler dialler_;
  DialReport report_;
  std::optional<Error> refusal_;  // the first of a first connect, while other addresses are tried
  bool attempt_is_weighed_ = false;
  bool attempt_is_no_failure_ = false;  // it was a knock that was heard
  bool knock_is_asked_for_ = false;
  std::uint8_t rejections_ = 0;  // since the last answer
  std::unique_ptr<RdmaProber> prober_;
  Job add_rails_{[this] { add_rails(); }};
  std::uint8_t offers_ = 0;  // these two are from the last answer
  std::uint16_t rdma_port_ = 0;
  Token id_{};
  Transport* transport_ = nullptr;
  TimePoint link_up_at_{};
  bool id_is_final_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
