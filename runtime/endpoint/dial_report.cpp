#include "runtime/endpoint/dial_report.hpp"

#include <algorithm>

#include "runtime/base/text.hpp"

namespace verbline::detail {
namespace {

constexpr unsigned kRoundsForResources = 3;  // a shortage may pass, but is not worth the whole timeout
constexpr std::size_t kMaxReasons = 4;

}  // namespace

void DialReport::add(const std::string& way, Scheme scheme, Fault fault) {
  std::erase_if(outcomes_, [&](const Outcome& outcome) { return outcome.way == way; });
  outcomes_.push_back({way, scheme, std::move(fault)});
}

std::optional<Error> DialReport::verdict(const std::string& peer) {
  short_rounds_ += std::any_of(outcomes_.begin(), outcomes_.end(), is_shortage) ? 1 : 0;
  const Outcome* worst = nullptr;
  bool hope = outcomes_.empty();
  for (const Outcome& outcome : outcomes_) {
    const Fault& fault = outcome.fault;
    // Somebody is there and says no. Over shared memory that may concern only this way in.
    const bool turned_away = fault.cause == Cause::foreign_peer || fault.errc == Errc::refused;
    if (turned_away && (outcome.scheme != Scheme::shm || outcomes_.size() == 1)) {
      return Error(fault.errc, text("cannot connect to ", outcome.way, ": ", fault.text));
    }
    hope |= is_shortage(outcome) ? short_rounds_ < kRoundsForResources
                                 : fault.cause != Cause::unusable && !turned_away;
    if (worst == nullptr || !is_shortage(*worst)) worst = &outcome;
  }
  if (hope) return std::nullopt;
  return Error(worst->fault.errc, text("cannot connect to ", peer, ": ", reasons(false)));
}

Error DialReport::timeout_error(const std::string& peer, Duration timeout) const {
  const bool only_scarce = !outcomes_.empty() && std::all_of(outcomes_.begin(), outcomes_.end(), is_shortage);
  const std::string why = reasons(true);
  return {only_scarce ? Errc::out_of_memory : Errc::unreachable,
          text("cannot connect to ", peer, " within Config::connect_timeout, ", timeout, ": ",
               why.empty() ? "no attempt was answered" : why)};
}

// The last ones, since the transport tried last is the one most likely to apply.
std::string DialReport::reasons(bool without_unusable) const {
  std::vector<const Outcome*> shown;
  for (const Outcome& outcome : outcomes_) {
    if (!without_unusable || outcome.fault.cause != Cause::unusable) shown.push_back(&outcome);
  }
  std::string words;
  for (const Outcome* outcome : std::span(shown).last(std::min(shown.size(), kMaxReasons))) {
    words += text(words.empty() ? "" : " | ", outcomes_.size() > 1 ? outcome->way + ": " : "",
                  outcome->fault.text);
  }
  return words;
}

bool DialReport::missed_better(Scheme scheme, std::uint8_t offers) const {
  return std::any_of(outcomes_.begin(), outcomes_.end(), [&](const Outcome& outcome) {
    return outcome.scheme < scheme && outcome.fault.cause == Cause::nobody_listening &&
           (offers >> static_cast<unsigned>(outcome.scheme) & 1) != 0;
  });
}

std::string DialReport::passed_over(Scheme scheme) const {
  std::string words;
  for (const Scheme better : {Scheme::shm, Scheme::rdma}) {
    const auto outcome = std::find_if(outcomes_.begin(), outcomes_.end(),
                                      [&](const Outcome& each) { return each.scheme == better; });
    if (better < scheme && outcome != outcomes_.end())
      words += text("; not ", scheme_name(better), ": ", outcome->fault.text);
  }
  return words;
}

bool DialReport::better_one_broken(Scheme scheme) const {
  return std::any_of(outcomes_.begin(), outcomes_.end(), [&](const Outcome& outcome) {
    return outcome.scheme < scheme && outcome.fault.cause != Cause::unusable &&
           outcome.fault.cause != Cause::nobody_listening;
  });
}

}  // namespace verbline::detail
