// The part of Connection that judges a link dead, and keeps the outage clock.
#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"
#include "runtime/endpoint/connection.hpp"

namespace verbline::detail {

void Connection::expect_answer_if_owed() {
  if (!pipe_.awaits_peer() && !probing_ && !channels_.reads().busy()) {
    owed_since_ = kNever;
  } else if (owed_since_ == kNever) {
    owed_since_ = loop_.now();
    loop_.start_no_later_than(liveness_, owed_since_ + std::min(config_.link_timeout, config_.heartbeat));
  }
}

void Connection::check_liveness() {
  const TimePoint now = loop_.now();
  const bool up = phase_ == Phase::up;
  if (up && owed_since_ == kNever) {
    const std::uint64_t sequence = pipe_.log().last_appended();
    if (std::exchange(seen_sequence_, sequence) == sequence &&
        std::exchange(trimmed_at_sequence_, sequence) != sequence)
      channels_.trim();
    if (const TimePoint due = after(last_heard_, config_.heartbeat); now < due)
      return loop_.start(liveness_, due);
    probing_ = true;
    pipe_.announce(FrameHeader::kReplyWanted);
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
             text("no answer for ", up ? config_.link_timeout : patience_, hint.empty() ? "" : "; ", hint)});
}

void Connection::note_outage(const Fault& fault, bool was_up) {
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
                     text("the link to ", link_address_, " broke: ", fault.text, "; recovering"),
                     text("link broke ", static_cast<int>(fault.cause)));
  if (!closing_) report(State::recovering);
}

void Connection::note_recovery() {
  VERBLINE_PROBE("recovery.resumed");
  core_->counters.recoveries.add();
  loop_.counters.recoveries[static_cast<std::size_t>(recovering_from_)].add();
  if (closing_) return;
  context_.log.write(LogLevel::info, text("the link to ", link_address_, " is back"), "link is back");
  report(State::connected);
}

void Connection::stop_outage_clock() {
  if (std::exchange(in_outage_, false)) on_outage_over();
}

Error Connection::lost_error() const {
  std::string words =
      text("lost ", peer_address(), ": the link broke (", outage_cause_,
           ") and did not recover within Config::recovery_timeout, ", config_.recovery_timeout);
  if (fruitless_links_ != 0) {
    words += text("; ", fruitless_links_,
                  " new links came up but carried no data, as happens when the MTU differs between the two "
                  "ends or a switch");
  }
  if (!last_attempt_.empty()) words += text("; the last attempt: ", last_attempt_);
  return {Errc::peer_lost, words};
}

}  // namespace verbline::detail
