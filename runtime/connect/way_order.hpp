#pragma once
#include "runtime/connect/dial_plan.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Remembers which ways to a peer have worked, and puts the ways of the next round in order.
class WayOrder {
 public:
  struct Round {
    std::vector<Candidate> ways;
    std::size_t ways_before_tcp = 0;  // the first so many are RDMA, and TCP waits behind them
  };

  // `offers` has a bit for each Scheme that the peer could go on over.
  void handle_link_up(const Candidate&, std::uint8_t offers);
  void stay() { first_ = good_.back(); }  // these three are for the next round only
  void try_first(const Candidate& way) { first_ = way; }
  void try_tcp_first() { shuns_rdma_ = true; }
  bool has_first_choice() const { return first_.has_value(); }

  bool may_move_to(Scheme) const;
  bool leads_to_peer(const Candidate&) const;  // or did, so that another process there has taken its place
  Round next_round(const DialPlan&);
  std::vector<Candidate> ways_to_move(const DialPlan&, Scheme) const;

 private:
  std::vector<Candidate> ways_to_stay(const DialPlan&) const;

  std::vector<Candidate> good_;  // where links came up, the latest last; at most kMaxAddresses
  std::uint8_t offers_ = 0;
  std::optional<Candidate> first_;
  bool shuns_rdma_ = false;
  bool link_was_up_ = false;  // since the last round began
};

}  // namespace verbline::VERBLINE_ABI::detail
