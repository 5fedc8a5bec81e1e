#include "runtime/endpoint/dialled_session.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"
#include "runtime/endpoint/endpoint_table.hpp"

namespace verbline::detail {
namespace {

constexpr std::string_view kNotVerbline = "what answered there is not verbline; check the port";

}  // namespace

DialledSession::DialledSession(EndpointTable& endpoints, Worker& worker, std::shared_ptr<EndpointCore> core,
                               const std::vector<Address>& addresses)
    : Session(endpoints, worker, std::move(core), true),
      asked_for_(peer_address()),
      dialler_(worker, *this, *this, addresses, asked_for_),
      deadline_(guarded([this] { established() ? on_recovery_deadline() : on_connect_deadline(); })) {}

void DialledSession::start() {
  context_.platform->fill_random(id_);
  loop_.start(deadline_, after(loop_.exact_now(), config_.connect_timeout));
  dialler_.start();
}

// An endpoint keeps its transport, so a first connect that falls back presents itself as another.
Token DialledSession::id_for(Scheme scheme) const {
  Token id = id_;
  id.back() ^= static_cast<std::byte>(scheme);
  return id;
}

// Before a deadline, the addresses that are left share the time, so that a silent one cannot hide the rest.
Duration DialledSession::patience() const {
  if ((established() && overtime_ != Overtime::running) || dialler_.held_up_by_others())
    return config_.link_timeout;
  const auto others = static_cast<Duration::rep>(dialler_.attempts_left());
  if (others == 1) return config_.link_timeout;
  return std::clamp((deadline_.due - loop_.now()) / others, config_.link_timeout / 4, config_.link_timeout);
}

void DialledSession::dial(const Candidate& candidate) {
  transport_ = endpoints_.transport(candidate.scheme);
  TransportWorker* port = nullptr;
  Fault fault{Cause::unusable, Errc::no_device, "this runtime has no such transport"};
  ByteVector hello_bytes;
  try {
    if (transport_ != nullptr) {
      const Traits traits = transport_->traits();
      Hello hello;
      hello.features = kOurFeatures;
      hello.id = id_for(candidate.scheme);
      hello.epoch = ++epoch_;
      hello.resume = established();
      hello.sizes = {traits.frame_bytes, traits.wire_frame_bytes};
      hello.last_received = driver_.last_received();
      hello_bytes = hello.encode(config_.secret);
      port = &loop_.port(*transport_);
    }
  } catch (const Error& error) {
    fault = {Cause::no_resources, error.errc(), error.what()};
  }
  if (port == nullptr) return on_link_gone(fault, false);
  std::string address = candidate.to_string();
  adopt(port->dial(candidate.target, hello_bytes, *this), std::move(address), patience());
}

std::optional<Answer> DialledSession::check_answer(Bytes bytes) {
  const std::optional<Answer> answer = Answer::parse(bytes);
  if (!answer || answer->version < kOldestVersion || answer->version > kNewestVersion) {
    lose_link({Cause::foreign_peer, Errc::version_mismatch, std::string(kNotVerbline)});
    return std::nullopt;
  }
  if (from_another_process(answer->instance)) return std::nullopt;
  if (const std::uint64_t wanted = dialler_.current().list_digest;
      !established() && wanted != 0 && answer->list_digest != wanted) {
    lose_link(another_listener_answered());
    return std::nullopt;
  }
  if (!config_.secret.empty() && !Answer::authentic(bytes, config_.secret)) {
    turned_away(Errc::refused, "the listener did not prove that it holds our Config::secret");
    return std::nullopt;
  }
  const Traits traits = transport_->traits();
  const FrameSizes ours = established()
                              ? driver_.sizes()
                              : answer->sizes.shared_with({traits.frame_bytes, traits.wire_frame_bytes});
  const Features shared = established() ? features_ : answer->features & kOurFeatures;
  if (answer->features != shared || answer->id != id_for(traits.scheme) || answer->epoch != epoch_ ||
      !ours.usable() || answer->sizes != ours || !driver_.log().can_resume_after(answer->last_received)) {
    lose_link({Cause::foreign_peer, Errc::malformed, "the listener's answer does not fit our hello"});
    return std::nullopt;
  }
  return answer;
}

void DialledSession::on_answer(Bytes answer_bytes) {
  const std::optional<Answer> answer = check_answer(answer_bytes);
  if (!answer) return;
  // The listener came up in the middle of our round.
  const Candidate& candidate = dialler_.current();
  if (!established() && candidate.chosen_for_user &&
      report_.missed_better(candidate.scheme, answer->offers) && !std::exchange(retried_better_, true)) {
    dialler_.restart_round();
    return lose_link({Cause::replaced, Errc::unreachable, "a better transport was tried again"});
  }
  try {
    driver_.equip(transport_->traits(), link()->domain(), answer->sizes);
  } catch (const Error& error) {
    VERBLINE_PROBE("dial.no_frames");
    const Cause cause = error.errc() == Errc::no_device ? Cause::device_removed : Cause::no_resources;
    return lose_link({cause, error.errc(), error.what()});
  }
  if (const std::vector<Slice> receives = driver_.first_receives(); !receives.empty())
    link()->post_receives(receives);
  features_ = answer->features;
  begin_frames(answer->nonce, answer->last_received);
}

void DialledSession::on_rejection(Bytes bytes) {
  using Reason = Rejection::Reason;
  const std::optional<Rejection> rejection = Rejection::parse(bytes);
  if (!rejection) return lose_link({Cause::foreign_peer, Errc::version_mismatch, std::string(kNotVerbline)});
  const std::string detail = printable(rejection->detail);
  if (from_another_process(rejection->instance)) return;
  if (established() && rejection->reason == Reason::unknown_endpoint) {
    VERBLINE_PROBE("recovery.peer_gave_up_first");
    return fail(Error(
        Errc::peer_lost,
        fmt::format("lost {}: it had given up on this endpoint before the link came back; its log says why",
                    peer_address())));
  }
  switch (rejection->reason) {
    case Reason::version:
      return turned_away(Errc::version_mismatch,
                         fmt::format("we speak protocol versions {} to {}, and {}; upgrade the older side",
                                     kOldestVersion, kNewestVersion, detail));
    case Reason::secret: return turned_away(Errc::refused, fmt::format("refused: {}", detail));
    case Reason::not_listening:
      return lose_link(
          {Cause::nobody_listening, Errc::unreachable, "its listener is closed, or not open yet"});
    case Reason::no_room:
      return lose_link({Cause::no_resources, Errc::out_of_memory, fmt::format("refused: {}", detail)});
    case Reason::unknown_endpoint:
    case Reason::stale_epoch:
      return lose_link({Cause::disconnected, Errc::unreachable, "the listener has seen a newer attempt"});
    default: return lose_link({Cause::foreign_peer, Errc::refused, fmt::format("refused: {}", detail)});
  }
}

// If so the attempt has failed, whatever that process says: our peer may be at one of the other addresses.
bool DialledSession::from_another_process(std::uint64_t instance) {
  if (!established()) return false;
  if (instance == peer_instance()) {
    peer_answered_ = true;
    return false;
  }
  stranger_in_its_place_ |= dialler_.current_has_worked();
  lose_link({Cause::foreign_peer, Errc::unreachable,
             fmt::format("another process answered at {}", dialler_.current().to_string())});
  return true;
}

void DialledSession::give_up() {
  if (!peer_was_replaced()) return fail(lost_error());
  VERBLINE_PROBE("recovery.peer_restarted");
  fail(Error(Errc::peer_restarted,
             fmt::format("lost {}: another process now answers in its place; connect again, and resend all "
                         "that the old one did not acknowledge having processed, by a reply or otherwise",
                         peer_address())));
}

// No other address or transport will change this peer's mind. On a listener's own list, though, it may not be
// the peer that spoke.
void DialledSession::turned_away(Errc errc, const std::string& why) {
  if (established() || dialler_.current().list_digest != 0)
    return lose_link({Cause::foreign_peer, errc, why});
  fail(Error(errc, fmt::format("cannot connect to {}: {}", dialler_.current().to_string(), why)));
}

void DialledSession::on_link_up() {
  const Candidate candidate = dialler_.current();
  dialler_.attempt_succeeded();
  link_up_at_ = loop_.now();
  peer_answered_ = stranger_in_its_place_ = false;
  if (established()) return;
  deadline_.cancel();
  const DialReport report = std::exchange(report_, {});
  if (!candidate.chosen_for_user) return;
  context_.log.write(report.better_one_broken(candidate.scheme) ? LogLevel::warning : LogLevel::info,
                     fmt::format("{} is reached over {}{}", asked_for_, scheme_name(candidate.scheme),
                                 report.passed_over(candidate.scheme)));
}

void DialledSession::on_link_gone(const Fault& fault, bool was_up) {
  if (!was_up) {
    if (!established()) report_.add(dialler_.current().to_string(), dialler_.current().scheme, fault);
    return dialler_.attempt_failed();
  }
  if (overtime_ == Overtime::running) return fail(lost_error());
  if (overtime_ == Overtime::due) return begin_last_round();
  dialler_.redial(made_progress() || fault.cause == Cause::replaced ||
                  loop_.now() - link_up_at_ >= config_.link_timeout / 2);
}

void DialledSession::on_lookup_failed(const std::string& host, const Error& error) {
  if (!established()) report_.add(host, Scheme::best, {Cause::no_route, error.errc(), error.what()});
}

bool DialledSession::on_round_failed() {
  if (peer_was_replaced()) {
    give_up();
  } else if (overtime_ == Overtime::running) {
    VERBLINE_PROBE("recovery.dialler_gave_up");
    fail(lost_error());
  } else if (const auto error = established() ? std::nullopt : report_.verdict(asked_for_)) {
    fail(*error);
  }
  peer_answered_ = stranger_in_its_place_ = false;
  return !ending();
}

void DialledSession::on_connect_deadline() {
  if (dialler_.held_up_by_others()) return loop_.start(deadline_, loop_.now() + config_.link_timeout);
  VERBLINE_PROBE("dial.connect_timeout");
  if (link() != nullptr && report_.empty()) {
    report_.add(dialler_.current().to_string(), dialler_.current().scheme,
                {Cause::silence, Errc::unreachable, fmt::format("no answer. {}", link()->explain_silence())});
  }
  fail(report_.timeout_error(asked_for_, config_.connect_timeout));
}

void DialledSession::on_outage_began(TimePoint since) {
  loop_.start(deadline_, after(since, config_.recovery_timeout));
}

void DialledSession::on_outage_over() {
  deadline_.cancel();
  overtime_ = Overtime::none;
}

void DialledSession::on_recovery_deadline() {
  if (dialler_.held_up_by_others()) return loop_.start(deadline_, loop_.now() + config_.link_timeout);
  if (overtime_ == Overtime::running) {
    if (!link_is_up()) give_up();
    return;
  }
  // A link that is up has until it dies to carry something; one that is being retired gets here next.
  if (link_is_up() || retiring_link_was_up()) {
    VERBLINE_PROBE("recovery.dialler_deadline_on_live_link");
    overtime_ = Overtime::due;
    return;
  }
  begin_last_round();
}

void DialledSession::begin_last_round() {
  VERBLINE_PROBE("recovery.last_round");
  overtime_ = Overtime::running;
  loop_.start(deadline_,
              loop_.now() + config_.link_timeout + std::min(config_.heartbeat, 4 * config_.link_timeout));
  dialler_.restart_round();
  lose_link({Cause::replaced, Errc::unreachable, "the attempt made way for a last round"});
}

void DialledSession::on_ending() noexcept {
  deadline_.cancel();
  dialler_.stop();
}

}  // namespace verbline::detail
