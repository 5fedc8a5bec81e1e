#pragma once
#include "runtime/connect/dial_plan.hpp"
#include "runtime/endpoint/extra_rail.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Decides where to dial extra rails beside one link, and when to try a failed way again.
class RailChoice {
 public:
  RailChoice(const Config& config, Candidate first_rail)
      : link_timeout_(config.link_timeout), places_(config.max_rails), first_rail_(std::move(first_rail)) {}

  struct Next {
    RailId rail;
    Candidate way;
  };
  void learn(const DialPlan&);
  std::optional<Next> next(TimePoint now);  // which counts as in use until it is gone
  void handle_gone(RailId, ExtraRail::Fate, TimePoint now) noexcept;

 private:
  struct Way {
    Candidate candidate;
    RailId rail = 0;  // its latest
    bool in_use = false;
    unsigned misses = 0;  // in a row
    unsigned blackholed = 0;
    TimePoint retry_at = kAtOnce;
  };

  unsigned overlap(const Candidate&) const;

  const Duration link_timeout_;
  unsigned places_;
  const Candidate first_rail_;
  std::vector<Way> ways_;
  std::uint32_t made_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
