#pragma once
#include "base/platform.hpp"
#include "runtime/link/dialling/dial_plan.hpp"
#include "runtime/link/rails/extra_rail.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Holds every path to one peer with its health. It alone decides in which order paths are tried, and when
// they are tried again. It does no I/O: its users dial what it names, and tell it what happened.
class PathTable {
 public:
  PathTable(const Config&, Platform&, DialPlan);

  const DialPlan& plan() const { return plan_; }
  void set_resolved(std::size_t entry_of_plan, std::vector<SocketAddress>);
  void set_other_sources(DialPlan::Sources);

  // The session's own link is dialled in rounds, and a round tries each path once.
  void begin_round();
  const Path& next(bool skip_to_tcp);
  const Path& current() const { return round_[tried_ - 1]; }
  std::size_t untried() const { return round_.size() - tried_; }
  // If TCP waits behind the current path, this is the number of paths that it waits for. Otherwise it is 0.
  std::size_t paths_before_tcp() const { return tried_ <= before_tcp_ ? before_tcp_ : 0; }
  bool fell_to_tcp() const { return before_tcp_ != 0 && tried_ > before_tcp_; }
  bool has_reached_peer(const Path&) const;  // some link came up at that address, from any source
  // Whether the last link on this very path was direct. None if there has been no link on it.
  std::optional<bool> was_direct(const Path&) const;
  // Leaves out of this round what else leads to the current path's address. False if nothing is left.
  bool skip_place();
  bool may_move_to(Scheme) const;
  void try_first(const Path&);  // applies to the next round only
  void stay();                  // puts the link's path first, unless try_first() has chosen another

  // The current RDMA path is followed by a knock at its TCP port, and that, if it is heard, by the path
  // again.
  void knock_next(Path::Step);
  void handle_knock_heard(std::uint16_t rdma_port);

  // The current path worked. `offers` has a bit for each Scheme that the peer's listener serves.
  void handle_link_up(std::uint8_t offers, std::uint16_t rdma_port);
  void set_rdma_port(std::uint16_t);
  void note_direct(bool direct) { std::ranges::find(rows_, links_, &Row::last_link)->direct = direct; }
  void hurry(bool wanted) { hurries_ = wanted; }  // keeps the pauses between rounds short
  void handle_blackholed(unsigned links) { blackholed_links_ = links; }  // lengthens this round's pause
  // These return the pause before the next round. After a lost link there may be none.
  std::optional<Duration> handle_link_lost(bool was_useful, unsigned blackholed_links);
  Duration handle_round_failed();

  // While the link is on TCP, the RDMA paths are probed in rounds of their own.
  void start_probing(TimePoint now, bool rdma_was_blackholed);
  void stop_probing(TimePoint now) noexcept;
  bool probing() const { return probing_since_.has_value(); }
  std::optional<Path> next_probe();  // returns nothing once, at the end of each round
  TimePoint end_of_probe_pause(TimePoint now) const noexcept;

  // Chooses a number and a path for one more extra rail. The path is in use until that rail is gone.
  std::optional<std::pair<RailId, Path>> next_rail(TimePoint now);
  // That rail leaves by a bond, so its path may carry one for each port, until the session's link is
  // replaced.
  void handle_bond(RailId, unsigned ports);
  void handle_rail_gone(RailId, ExtraRail::Fate, TimePoint now) noexcept;

 private:
  // How a path has served as a rail since the session's link came up. That link is rail 0.
  struct RailHealth {
    RailId id = 0;  // the latest rail on this path
    bool in_use = false;
    unsigned misses = 0;  // attempts in a row that did not reach the peer
    unsigned blackholed = 0;
    TimePoint retry_at = kAtOnce;
  };
  struct Row {
    Path path;
    bool in_plan = false;
    std::uint64_t last_link = 0;  // the number of the latest link that came up here, or 0
    RailHealth rail{};
    bool direct = false;
    bool is_further_port = false;  // it repeats the path of another row, for one more rail
  };

  void follow_plan();
  const Path& link_path() const { return std::ranges::find(rows_, links_, &Row::last_link)->path; }
  std::vector<Path> paths_to_stay() const;
  std::vector<Path> paths_to_move(Scheme) const;
  Duration jitter(Duration) const noexcept;

  const Config& config_;
  Platform& platform_;
  DialPlan plan_;
  std::vector<Row> rows_;    // in the plan's order, followed by those that have left it
  std::uint64_t links_ = 0;  // how many have come up
  std::uint8_t offers_ = 0;

  std::vector<Path> round_;
  std::size_t tried_ = 0;
  std::size_t before_tcp_ = 0;
  std::optional<Path> first_;
  bool avoids_rdma_ = false;
  bool hurries_ = false;
  bool link_was_up_ = false;  // since the last round began
  unsigned failed_rounds_ = 0;
  unsigned blackholed_links_ = 0;

  std::optional<TimePoint> probing_since_;
  TimePoint probing_stopped_at_{};
  TimePoint no_probe_before_{};
  std::size_t probed_ = 0;
  unsigned blackholed_stays_ = 0;  // how often in a row the endpoint left RDMA because it carried nothing

  unsigned rail_places_ = 0;
  std::uint32_t rails_made_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
