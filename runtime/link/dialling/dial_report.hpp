#pragma once

#include "runtime/link/dialling/dial_plan.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Records how each path to a peer failed during a first connect, and decides what to tell the user.
class DialReport {
 public:
  void add(const std::string& path, Scheme, Fault);
  void forget_latest(Scheme);
  void forget(const std::string& path);
  bool empty() const { return outcomes_.empty(); }
  // Ends a round. An error if another round cannot help.
  std::optional<Error> verdict(const std::string& peer);
  Error timeout_error(const std::string& peer, Duration timeout) const;

  // Whether a transport in `offers` that is better than `scheme` failed only because nobody listened yet.
  bool missed_better(Scheme scheme, std::uint8_t offers) const;
  // Why the transports better than `scheme` were passed over, and whether one of them looks broken.
  std::string passed_over(Scheme scheme) const;
  bool better_one_broken(Scheme scheme) const;

 private:
  struct Outcome {
    std::string path;
    Scheme scheme;  // `best` for the look-up of a name
    Fault fault;
  };

  static bool is_shortage(const Outcome& outcome) { return outcome.fault.cause == Cause::no_resources; }
  static bool is_another_listener(const Outcome& outcome) {
    return outcome.fault.cause == Cause::foreign_peer && outcome.fault.errc == Errc::unreachable;
  }
  Errc timeout_errc() const;
  std::string reasons(bool without_unusable) const;

  std::vector<Outcome> outcomes_;
  unsigned short_rounds_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
