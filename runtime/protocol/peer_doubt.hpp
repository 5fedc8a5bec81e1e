#pragma once
#include <algorithm>
#include <utility>

#include "base/time.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Weighs the signs that a peer is dead during an outage. One sign is seldom proof: a balancer may lead to
// another replica, and a firewall may refuse for a moment. So they must last for link_timeout, with no word
// from the peer.
class PeerDoubt {
 public:
  // Weakest first.
  enum class Sign : std::uint8_t {
    none,
    link_ended,  // the peer's host ended a direct link, which a living dialler does only once it has another
    refused,     // nobody listens where a direct link had reached the peer
    stranger,    // another process answers where the peer had been reached
  };

  explicit PeerDoubt(const Config& config) : config_(config) {}

  Sign sign() const { return sign_; }                  // that has held in every round so far
  bool is_raised() const { return since_ != kNever; }  // perhaps only in this round
  TimePoint due() const { return after(since_, config_.link_timeout); }
  bool has_lasted(TimePoint now) const { return sign_ != Sign::none && now >= due(); }

  void handle_link_ended(TimePoint now) {
    sign_ = Sign::link_ended;
    since_ = now;
  }
  void handle_peer_heard() {
    sign_ = of_round_ = Sign::none;
    since_ = kNever;
    round_is_unclear_ = true;
  }

  // A dialler's attempts at the paths on which it had reached the peer, and then the end of their round.
  void handle_sign(Sign sign, TimePoint now) {
    of_round_ = std::max(of_round_, sign);
    since_ = std::min(since_, now);
  }
  void handle_unclear_attempt() { round_is_unclear_ = true; }
  // True if the sign held in the round before too, and has lasted.
  bool handle_round_failed(TimePoint now) {
    const bool is_unclear = std::exchange(round_is_unclear_, false);
    const Sign earlier = std::exchange(sign_, is_unclear ? Sign::none : of_round_);
    of_round_ = Sign::none;
    if (sign_ == Sign::none) since_ = kNever;
    return earlier != Sign::none && has_lasted(now);
  }
  void begin_round() { round_is_unclear_ = false; }

 private:
  const Config& config_;
  Sign sign_ = Sign::none;
  Sign of_round_ = Sign::none;
  bool round_is_unclear_ = false;
  TimePoint since_ = kNever;
};

}  // namespace verbline::VERBLINE_ABI::detail
