#include "runtime/link/dialling/dial_report.hpp"

#include <algorithm>

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr unsigned kRoundsForResources = 3;  // a shortage may pass, but is not worth the whole timeout
constexpr std::size_t kMaxReasons = 4;

}  // namespace

void DialReport::forget(const std::string& path) {
  std::erase_if(outcomes_, [&](const Outcome& outcome) { return outcome.path == path; });
}

void DialReport::forget_latest(Scheme scheme) {
  if (!outcomes_.empty() && outcomes_.back().scheme == scheme) outcomes_.pop_back();
}

void DialReport::add(const std::string& path, Scheme scheme, Fault fault) {
  forget(path);
  outcomes_.push_back({path, scheme, std::move(fault)});
}

std::optional<Error> DialReport::verdict(const std::string& peer) {
  short_rounds_ += any_of(outcomes_, is_shortage) ? 1 : 0;
  const Outcome* worst = nullptr;
  bool hope = outcomes_.empty();
  for (const Outcome& outcome : outcomes_) {
    const Fault& fault = outcome.fault;
    // Somebody is there and says no. Over shared memory that may concern only this path.
    const bool turned_away = fault.cause == Cause::foreign_peer || fault.errc == Errc::refused;
    if (turned_away && !is_another_listener(outcome) &&
        (outcome.scheme != Scheme::shm || outcomes_.size() == 1)) {
      return errorf(fault.errc, "cannot connect to {}: {}", outcome.path, fault.text);
    }
    hope |= is_shortage(outcome) ? short_rounds_ < kRoundsForResources
                                 : fault.cause != Cause::unusable && !turned_away;
    if (worst == nullptr || !(is_shortage(*worst) || is_another_listener(*worst))) worst = &outcome;
  }
  if (hope) return std::nullopt;
  return errorf(worst->fault.errc, "cannot connect to {}: {}", peer, reasons(false));
}

Errc DialReport::timeout_errc() const {
  if (!outcomes_.empty() && all_of(outcomes_, is_shortage)) return Errc::out_of_memory;
  Errc errc = Errc::unreachable;
  for (const Outcome& outcome : outcomes_) {
    if (outcome.fault.cause == Cause::unusable) continue;
    if (outcome.scheme != Scheme::best || outcome.fault.errc != Errc::bad_address) return Errc::unreachable;
    errc = Errc::bad_address;
  }
  return errc;
}

Error DialReport::timeout_error(const std::string& peer, Duration timeout) const {
  const std::string why = reasons(true);
  return {timeout_errc(), fmt::format("cannot connect to {} within Config::connect_timeout, {}: {}", peer,
                                      duration_text(timeout), why.empty() ? "no attempt was answered" : why)};
}

// The last ones, since the transport tried last is the one most likely to apply. Another listener's
// answer is the least expected, and so is never left out.
std::string DialReport::reasons(bool without_unusable) const {
  std::vector<const Outcome*> shown;
  for (const Outcome& outcome : outcomes_)
    if (!without_unusable || outcome.fault.cause != Cause::unusable) shown.push_back(&outcome);
  std::stable_partition(shown.begin(), shown.end(),
                        [](const Outcome* each) { return !is_another_listener(*each); });
  return joined(std::span(shown).last(std::min(shown.size(), kMaxReasons)), " | ", [&](const Outcome* each) {
    return (outcomes_.size() > 1 ? each->path + ": " : "") + each->fault.text;
  });
}

bool DialReport::missed_better(Scheme scheme, std::uint8_t offers) const {
  return any_of(outcomes_, [&](const Outcome& outcome) {
    return outcome.scheme < scheme && outcome.fault.cause == Cause::nobody_listening &&
           (offers >> static_cast<unsigned>(outcome.scheme) & 1) != 0;
  });
}

std::string DialReport::passed_over(Scheme scheme) const {
  std::string words;
  for (const Scheme better : {Scheme::shm, Scheme::rdma}) {
    const auto* outcome = find_if(outcomes_, [&](const Outcome& each) { return each.scheme == better; });
    if (better < scheme && outcome != nullptr)
      words += fmt::format("; not {}: {}", scheme_name(better), outcome->fault.text);
  }
  return words;
}

bool DialReport::better_one_broken(Scheme scheme) const {
  return any_of(outcomes_, [&](const Outcome& outcome) {
    return outcome.scheme < scheme && outcome.fault.cause != Cause::unusable &&
           outcome.fault.cause != Cause::nobody_listening && !is_another_listener(outcome);
  });
}

}  // namespace verbline::VERBLINE_ABI::detail
