#pragma once
#include "runtime/protocol/handshake.hpp"
#include "runtime/protocol/peer_doubt.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The outage clock of an established session, and the verdict when it runs out. It stops only when a link
// carries something, so one that dies on every first frame still ends in peer_lost.
class Recovery {
 public:
  // `overdue`: past the deadline, but a link was up, and has until it dies. In its `last_round` a dialler
  // tries each address once more.
  enum class State : std::uint8_t { healthy, recovering, overdue, last_round };
  enum class Action : std::uint8_t { go_on, begin_last_round, give_up };

  static constexpr unsigned kBlackholedByChance = 2;  // so many links in a row may die unused on a sound path

  explicit Recovery(const Config& config) : doubt(config), config_(config) {}

  State state() const { return state_; }
  Cause cause() const { return cause_; }  // that broke the last link that was up
  TimePoint deadline() const { return deadline_; }
  bool is_fresh(TimePoint now) const { return now < began_ + config_.link_timeout; }  // the outage

  unsigned blackholed_links() const { return blackholed_links_; }  // of the latest outage

  // True if that starts the clock. `as_fallback`: the link had another transport than the last one that was
  // up.
  bool handle_link_lost(const Fault&, const Handshake&, TimePoint now, bool as_fallback = false);
  // True if that stops it. Our own frames arriving is not enough while the peer's are overdue.
  bool handle_progress() {
    return !peer_owes_frames_ && std::exchange(state_, State::healthy) != State::healthy;
  }
  void handle_greeting(bool peer_replays) { peer_owes_frames_ = peer_replays; }
  void handle_records() { peer_owes_frames_ = false; }
  Action handle_deadline(const Handshake&, TimePoint now);
  Action handle_link_retired(const Handshake&, TimePoint now);

  Action handle_round_failed(TimePoint now);

  // Whether the peer is dead. Each handle_ call is followed by giving up.
  PeerDoubt doubt;
  void handle_mark_gone() { end_ = End::process_ended; }
  void handle_successor() { end_ = End::replaced; }  // another process holds the peer's own port
  void handle_doubt_lasted();

  Error verdict(const std::string& peer) const;  // after give_up
  std::string blackholed_words() const;          // to append to an error; empty if no link was blackholed

 private:
  enum class End : std::uint8_t { outage, process_ended, link_ended, refused, replaced };

  Action begin_last_round(TimePoint now);

  const Config& config_;
  State state_ = State::healthy;
  TimePoint began_{};
  TimePoint deadline_ = kNever;
  Cause cause_{};
  std::string why_broken_;
  std::string last_attempt_;
  unsigned blackholed_links_ = 0;
  bool peer_owes_frames_ = false;
  End end_ = End::outage;
};

}  // namespace verbline::VERBLINE_ABI::detail
