#include "runtime/link/dialling/dialled_links.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// What all RDMA paths together get after a broken link while TCP waits, and the least that one of them gets.
constexpr Duration kTimeBeforeTcp = 1s;
constexpr Duration kLeastAttemptTime = 100ms;

}  // namespace

void DialledLinks::start() {
  context_.platform->fill_random(id_);
  loop_.start(deadline_, after(loop_.exact_now(), config_.connect_timeout));
  dialler_.start();
}

// Before a deadline, the addresses that are left share the time, so that a silent one cannot hide the rest.
Duration DialledLinks::patience() const {
  if (const auto paths = static_cast<Duration::rep>(dialler_.paths().paths_before_tcp()); paths != 0)
    return std::min<Duration>(config_.link_timeout, std::max(kTimeBeforeTcp / paths, kLeastAttemptTime));
  const auto left = static_cast<Duration::rep>(dialler_.paths().untried() + 1);
  const bool has_deadline = !handshake_.established() || recovery_.state() == Recovery::State::last_round;
  if (!has_deadline || left == 1 || dialler_.held_up_by_others()) return config_.link_timeout;
  return std::clamp<Duration>((deadline_.due - loop_.now()) / left, config_.link_timeout / 4,
                              config_.link_timeout);
}

void DialledLinks::dial(const Path& path) {
  transport_ = find_transport(transports_, path.scheme);
  if (transport_ == nullptr)
    return on_attempt_failed({Cause::unusable, Errc::no_device, "this runtime has no such transport"});
  Target target = path.target;
  if (target.from.family() != AF_UNSPEC && target.from.family() != target.socket.family()) {
    return on_attempt_failed({Cause::unusable, Errc::bad_address,
                              "ConnectOptions::from has no address of the peer's IP version; add one"});
  }
  target.depth = path_.choose_depth();
  TransportWorker* worker = nullptr;
  ByteVector hello;
  try {
    hello = handshake_.make_hello(id_, transport_->traits(), path.listener_id,
                                  driver_.protocol().last_received());
    worker = &loop_.worker_of(*transport_);
  } catch (const Error& error) {
    return on_attempt_failed({Cause::no_resources, error.errc(), error.what()});
  }
  std::string address = path.to_string();
  adopt(worker->dial(target, hello, *this), path.scheme, std::move(address), patience());
}

void DialledLinks::on_answer(Bytes answer) {
  const Handshake::Verdict verdict = handshake_.handle_answer(answer, driver_.protocol().log());
  if (!goes_on(verdict)) return;
  // The listener came up in the middle of our round.
  const Path& path = dialler_.current();
  if (!handshake_.established() && path.chosen_for_user &&
      report_.missed_better(path.scheme, verdict.offers) && !std::exchange(id_is_final_, true)) {
    context_.platform->fill_random(id_);  // the listener drops this one, and any hello that has just named it
    dialler_.restart_round();
    return lose_link({Cause::replaced, Errc::unreachable, "a better transport was tried again"});
  }
  offers_ = verdict.offers;
  tcp_port_ = verdict.tcp_port;
  std::vector<Slice> receives;
  try {
    receives = equip(transport_->traits(), link()->domain());
  } catch (const Error& error) {
    VERBLINE_PROBE("dial.no_frames");
    const Cause cause = error.errc() == Errc::no_device ? Cause::device_removed : Cause::no_resources;
    return lose_link({cause, error.errc(), error.what()});
  }
  if (!receives.empty()) link()->post_receives(receives);
  id_is_final_ = true;  // the listener shows its application an endpoint that has greeted
  secure_link();
}

void DialledLinks::on_link_secured() {
  resume_link();
  greet();
  transmit_soon();
}

std::vector<std::string> DialledLinks::expected_names() const {
  return config_.tls ? dialler_.paths().plan().names_at(dialler_.current()) : std::vector<std::string>();
}

// Acts on any verdict but `accepted`.
bool DialledLinks::goes_on(const Handshake::Verdict& verdict) {
  using enum Handshake::Verdict::Kind;
  if (verdict.from_our_peer) recovery_.handle_peer_answered();
  switch (verdict.kind) {
    case accepted: return true;
    case try_next: lose_link(verdict.fault); break;
    case another_process:
      recovery_.handle_another_process(dialler_.paths().has_reached_peer(dialler_.current()));
      lose_link({Cause::foreign_peer, Errc::unreachable,
                 "another process answered at " + dialler_.current().to_string()});
      break;
    case refused:
      fail(errorf(verdict.fault.errc, "cannot connect to {}: {}", dialler_.current().to_string(),
                  verdict.fault.text));
      break;
    case peer_gave_up:
      VERBLINE_PROBE("recovery.peer_gave_up_first");
      fail(errorf(Errc::peer_lost,
                  "lost {}: it had given up on this endpoint before the link came back; its log says why{}",
                  peer_address(), recovery_.blackholed_words()));
  }
  return false;
}

// Acts on any action but `go_on`.
bool DialledLinks::goes_on(Recovery::Action action) {
  if (action == Recovery::Action::give_up) give_up();
  if (action == Recovery::Action::begin_last_round) {
    loop_.start(deadline_, recovery_.deadline());
    dialler_.restart_round();
    lose_link({Cause::replaced, Errc::unreachable, "the attempt made way for a last round"});
  }
  return action == Recovery::Action::go_on;
}

void DialledLinks::on_link_up(bool first) {
  const Path path = dialler_.current();
  dialler_.attempt_succeeded(offers_, tcp_port_);
  look_for_rdma();
  link_up_at_ = loop_.now();
  recovery_.begin_round();
  const DialReport report = std::exchange(report_, {});
  if (!first || !path.chosen_for_user) return;
  context_.log.write(report.better_one_broken(path.scheme) ? LogLevel::warning : LogLevel::info,
                     fmt::format("{} is reached over {}{}", asked_for_, scheme_name(path.scheme),
                                 report.passed_over(path.scheme)));
}

void DialledLinks::look_for_rdma() {
  Transport* rdma = find_transport(transports_, Scheme::rdma);
  if (rdma != nullptr && dialler_.paths().may_move_to(Scheme::rdma)) {
    if (!prober_) prober_ = std::make_unique<RdmaProber>(loop_, *rdma, dialler_, handshake_, *this, *this);
    prober_->start(recovery_.blackholed_links() >= Recovery::kBlackholedByChance);
  } else if (prober_) {
    prober_->stop();
  }
}

// The endpoint works without them, so a rail that cannot be dialled is no reason to fail it.
void DialledLinks::add_rails() try {
  if (!may_add_rails()) return;
  dialler_.refresh_sources();
  while (const auto next = dialler_.paths().next_rail(loop_.now())) {
    const auto& [rail, path] = *next;
    const std::size_t before = rails_.size();
    try {
      add_rail(rail, path.to_string()).dial(*transport_, path.target);
    } catch (const std::exception&) {
      if (rails_.size() != before) rails_.pop_back();
      on_rail_gone(rail, ExtraRail::Fate::not_reached);
    }
  }
} catch (const std::bad_alloc&) {
}

void DialledLinks::on_rail_gone(RailId rail, ExtraRail::Fate fate) noexcept {
  dialler_.paths().handle_rail_gone(rail, fate, loop_.now());
}

void DialledLinks::on_rdma_found(const Path& path) {
  dialler_.paths().try_first(path);
  renew_link();
}

void DialledLinks::on_renewing() { dialler_.paths().stay(); }

void DialledLinks::on_ending() noexcept {
  dialler_.stop();
  if (prober_) prober_->stop();
}

void DialledLinks::on_link_gone(const Fault& fault) {
  if (!handshake_.link_was_up()) {
    // What it replayed may have broken it before the acceptor's greeting came.
    if (handshake_.link_had_records()) dialler_.paths().handle_blackholed(recovery_.blackholed_links());
    return on_attempt_failed(fault);
  }
  if (!goes_on(recovery_.handle_link_retired(handshake_, loop_.now()))) return;
  const bool lasted = loop_.now() - link_up_at_ >= config_.link_timeout / 2;
  const bool meant = fault.cause == Cause::replaced;
  dialler_.redial(made_progress() || meant || lasted, meant ? 0 : recovery_.blackholed_links());
}

void DialledLinks::on_attempt_failed(const Fault& fault) {
  if (!handshake_.established()) report_.add(dialler_.current().describe(), dialler_.current().scheme, fault);
  dialler_.attempt_failed();
}

void DialledLinks::on_lookup_failed(const std::string& host, const Error& error) {
  if (!handshake_.established())
    report_.add(host, Scheme::best, {Cause::no_route, error.errc(), error.what()});
}

bool DialledLinks::on_round_failed() {
  if (handshake_.established()) {
    goes_on(recovery_.handle_round_failed());
    recovery_.begin_round();
  } else if (const std::optional<Error> error = report_.verdict(asked_for_)) {
    fail(*error);
  }
  return !ended();
}

void DialledLinks::on_deadline() {
  if (dialler_.held_up_by_others()) return loop_.start(deadline_, loop_.now() + config_.link_timeout);
  if (handshake_.established()) return (void)goes_on(recovery_.handle_deadline(handshake_, loop_.now()));
  VERBLINE_PROBE("dial.connect_timeout");
  if (link() != nullptr && report_.empty()) {
    report_.add(dialler_.current().describe(), dialler_.current().scheme,
                {Cause::silence, Errc::unreachable, "no answer. " + link()->explain_silence()});
  }
  fail(report_.timeout_error(asked_for_, config_.connect_timeout));
}

}  // namespace verbline::VERBLINE_ABI::detail
