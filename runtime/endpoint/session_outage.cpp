// The part of Session that judges a link dead, and keeps the outage clock.
#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/endpoint/session.hpp"

namespace verbline::detail {

void Session::expect_answer_if_owed() {
  if (!driver_.awaits_peer() && !probing_ && !channels_.reads().busy()) {
    owed_since_ = kNever;
  } else if (owed_since_ == kNever) {
    owed_since_ = loop_.now();
    loop_.start_no_later_than(liveness_, owed_since_ + std::min(config_.link_timeout, config_.heartbeat));
  }
}

void Session::check_liveness() {
  const TimePoint now = loop_.now();
  const bool up = phase_ == Phase::up;
  if (up && owed_since_ == kNever) {
    const std::uint64_t sequence = driver_.log().last_appended();
    if (std::exchange(seen_sequence_, sequence) == sequence &&
        std::exchange(trimmed_at_sequence_, sequence) != sequence)
      channels_.trim();
    if (const TimePoint due = after(last_heard_, config_.heartbeat); now < due)
      return loop_.start(liveness_, due);
    probing_ = true;
    driver_.announce(FrameHeader::kReplyWanted);
    transmit_soon();
    return expect_answer_if_owed();
  }
  if (const TimePoint due = std::max(up ? owed_since_ : kAtOnce, last_heard_) + config_.link_timeout;
      up && now < due) {
    return loop_.start(liveness_, std::min(due, after(now, config_.heartbeat)));
  }
  // The answer may be queued behind other links' work, after a stall of our own.
  if (!std::exchange(suspected_, true)) return loop_.start(liveness_, now + config_.link_timeout / 16);

  VERBLINE_PROBE("link.silent");
  const std::string hint = link_->explain_silence();
  lose_link({Cause::silence, Errc::unreachable,
             fmt::format("no answer for {}{}{}", duration_text(up ? config_.link_timeout : patience_),
                         hint.empty() ? "" : "; ", hint)});
}

void Session::note_outage(const Fault& fault, bool was_up) {
  const bool informative = fault.cause != Cause::replaced && fault.cause != Cause::disconnected;
  if (!std::exchange(in_outage_, true)) {
    outage_cause_ = fault.text;
    last_attempt_.clear();
    fruitless_links_ = 0;
    // A silent link was out before we judged it so.
    on_outage_began(loop_.exact_now() -
                    (fault.cause == Cause::silence ? config_.link_timeout / 2 : Duration::zero()));
  } else if (was_up) {
    VERBLINE_PROBE("recovery.link_died_without_progress");
    ++fruitless_links_;
    if (informative) outage_cause_ = fault.text;
  } else if (informative) {
    last_attempt_ = fault.text;
  }
  if (!was_up) return;
  recovering_from_ = fault.cause;
  if (closed_) return;
  context_.log.write(fault.cause == Cause::replaced ? LogLevel::info : LogLevel::warning,
                     fmt::format("the link to {} broke: {}; recovering", link_address_, fault.text),
                     fmt::format("link broke {}", static_cast<int>(fault.cause)));
  if (!closing_) report(State::recovering);
}

void Session::note_recovery() {
  VERBLINE_PROBE("recovery.resumed");
  core_->counters.recoveries.add();
  loop_.counters.recoveries[static_cast<std::size_t>(recovering_from_)].add();
  if (closing_) return;
  context_.log.write(LogLevel::info, fmt::format("the link to {} is back", link_address_), "link is back");
  report(State::connected);
}

void Session::stop_outage_clock() {
  if (std::exchange(in_outage_, false)) on_outage_over();
}

Error Session::lost_error() const {
  std::string words =
      fmt::format("lost {}: the link broke ({}) and did not recover within Config::recovery_timeout, {}",
                  peer_address(), outage_cause_, duration_text(config_.recovery_timeout));
  if (fruitless_links_ != 0) {
    words += fmt::format(
        "; {} new links came up but carried no data, as happens when the MTU differs between the two ends or "
        "a switch",
        fruitless_links_);
  }
  if (!last_attempt_.empty()) words += fmt::format("; the last attempt: {}", last_attempt_);
  return {Errc::peer_lost, words};
}

}  // namespace verbline::detail
