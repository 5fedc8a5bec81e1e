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
  if (dialler_.current().step == Path::Step::guess) return config_.link_timeout / 8;
  if (const auto paths = static_cast<Duration::rep>(dialler_.paths().paths_before_tcp()); paths != 0)
    return std::min<Duration>(config_.link_timeout, std::max(kTimeBeforeTcp / paths, kLeastAttemptTime));
  // A path that never reached the peer must not put off the verdict on one that did.
  if (recovery_.doubt.is_raised() && !dialler_.paths().has_reached_peer(dialler_.current()))
    return config_.link_timeout / 4;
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
  target.tenant = choose_tenant();
  TransportWorker* worker = nullptr;
  ByteVector hello;
  try {
    hello = path.knocks() ? handshake_.make_knock(id_, transport_->traits())
                          : handshake_.make_hello(id_, transport_->traits(), path.listener_id,
                                                  driver_.protocol().last_received());
    worker = &loop_.worker_of(*transport_);
  } catch (const Error& error) {
    return on_attempt_failed({Cause::no_resources, error.errc(), error.what()});
  }
  std::string address = path.to_string();
  adopt(worker->dial(target, hello, *this), path.scheme, std::move(address), patience());
}

void DialledLinks::on_rejection(Bytes rejection) {
  const Path::Step step = dialler_.current().step;
  if (dialler_.current().knocks()) {
    const std::optional<std::uint16_t> rdma_port = handshake_.handle_knock_heard(rejection);
    if (rdma_port && (*rdma_port != 0 || step == Path::Step::knock))
      dialler_.paths().handle_knock_heard(*rdma_port);
    if (rdma_port || step == Path::Step::guess) {
      VERBLINE_PROBE("dial.knocked");
      attempt_is_no_failure_ = true;
      return lose_link({Cause::replaced, Errc::unreachable, "it was a knock"});
    }
  }
  const Handshake::Verdict verdict = handshake_.handle_rejection(rejection);
  knock_is_asked_for_ = verdict.asks_for_knock;
  goes_on(verdict);
}

void DialledLinks::on_answer(Bytes answer) {
  if (dialler_.current().knocks())
    return lose_link({Cause::foreign_peer, Errc::malformed, "the listener's answer does not fit our hello"});
  const Handshake::Verdict verdict = handshake_.handle_answer(answer, driver_.protocol().log());
  if (!goes_on(verdict)) return;
  // The listener came up in the middle of our round, or serves RDMA on another port.
  const Path& path = dialler_.current();
  if (!handshake_.established() && path.chosen_for_user &&
      report_.missed_better(path.scheme, verdict.offers) && !std::exchange(id_is_final_, true)) {
    context_.platform->fill_random(id_);  // the listener drops this one, and any hello that has just named it
    dialler_.paths().set_rdma_port(verdict.rdma_port);
    dialler_.restart_round();
    return lose_link({Cause::replaced, Errc::unreachable, "a better transport was tried again"});
  }
  let_old_link_end();
  rejections_ = 0;
  offers_ = verdict.offers;
  rdma_port_ = verdict.rdma_port;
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
  if (verdict.from_our_peer) {
    recovery_.doubt.handle_peer_heard();
    dialler_.paths().hurry(false);
  }
  switch (verdict.kind) {
    case accepted: return true;
    case try_next: lose_link(verdict.fault); break;
    case another_process: on_another_process(verdict.on_peers_host); break;
    case refused:
      if (!doubts_rejection()) on_refused(verdict.fault);
      break;
    case peer_gave_up:
      if (doubts_rejection()) break;
      VERBLINE_PROBE("recovery.peer_gave_up_first");
      fail(errorf(Errc::peer_lost,
                  "lost {}: it had given up on this endpoint before the link came back; its log says why{}",
                  peer_title(), recovery_.blackholed_words()));
  }
  return false;
}

// A hello or its rejection may have been changed on the way, and an encrypted endpoint outlives such a path.
bool DialledLinks::doubts_rejection() {
  constexpr unsigned kDoubtedRejections = 2;
  if (!handshake_.established() || !handshake_.seals_frames() || ++rejections_ > kDoubtedRejections)
    return false;
  dialler_.restart_round();
  lose_link({Cause::disconnected, Errc::unreachable, "the peer rejected the hello"});
  return true;
}

// Two processes cannot hold one port of one host, and a living peer keeps its port for its endpoints.
void DialledLinks::on_another_process(bool on_peers_host) {
  const Path& path = dialler_.current();
  if (on_peers_host && dialler_.paths().was_direct(path).value_or(false) && !peer_has_mark()) {
    VERBLINE_PROBE("recovery.successor_proved");
    recovery_.handle_successor();
    return give_up();
  }
  if (dialler_.paths().has_reached_peer(path)) {
    weigh(PeerDoubt::Sign::stranger);
    attempt_is_weighed_ = true;
    dialler_.paths().hurry(recovery_.is_fresh(loop_.now()) ||
                           recovery_.doubt.is_raised());  // a balancer may pick our peer next
  }
  lose_link({Cause::foreign_peer, Errc::unreachable, "another process answered at " + path.to_string()});
}

// A name may still list an address that now belongs to a stranger.
void DialledLinks::on_refused(const Fault& fault) {
  if (!refusal_ || handshake_.established())
    refusal_ = errorf(fault.errc, "cannot connect to {}: {}", dialler_.current().to_string(), fault.text);
  if (handshake_.established() || !dialler_.paths().skip_place()) return fail(*refusal_);
  VERBLINE_PROBE("dial.refused_at_one_address");
  lose_link(fault);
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
  dialler_.attempt_succeeded(offers_, rdma_port_);
  dialler_.paths().note_direct(link_is_direct());
  look_for_rdma();
  link_up_at_ = loop_.now();
  recovery_.doubt.begin_round();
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
  for (unsigned place = 0; place < kMaxRails; ++place) {
    const Rail* rail = reads.rail_at(place);
    if (rail != nullptr && rail->domain->ports() > 1)
      dialler_.paths().handle_bond(rail->id, rail->domain->ports());
  }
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

// An iWARP dial to a plain address meets the TCP listener, which resets it. Where the listener's host has
// both kinds of device, a RoCE dial finds nobody, and a plain address then learns the port from TCP's answer.
void DialledLinks::knock_if_it_may_help(const Fault& fault) {
  const Path& path = dialler_.current();
  const bool is_asked_for = std::exchange(knock_is_asked_for_, false);
  if (path.scheme != Scheme::rdma || path.step != Path::Step::dial ||
      find_transport(transports_, Scheme::tcp) == nullptr)
    return;
  if (is_asked_for || fault.ending == Fault::Ending::reset)
    return dialler_.paths().knock_next(Path::Step::knock);
  if (fault.cause == Cause::nobody_listening && !path.chosen_for_user)
    dialler_.paths().knock_next(Path::Step::guess);
}

void DialledLinks::on_attempt_failed(const Fault& fault) {
  if (!handshake_.established()) {
    const Path& path = dialler_.current();
    if (std::exchange(attempt_is_no_failure_, false)) {
      if (path.step == Path::Step::knock) report_.forget_latest(Scheme::rdma);
    } else if (path.step != Path::Step::guess) {
      report_.add(path.describe(), path.scheme, fault);
    }
    knock_if_it_may_help(fault);
  }
  const std::optional<bool> direct = dialler_.paths().was_direct(dialler_.current());
  if (!std::exchange(attempt_is_weighed_, false) && direct)
    weigh(*direct && fault.cause == Cause::nobody_listening ? PeerDoubt::Sign::refused
                                                            : PeerDoubt::Sign::none);
  dialler_.attempt_failed();
}

void DialledLinks::on_lookup_failed(const std::string& host, const Error& error) {
  if (!handshake_.established())
    report_.add(host, Scheme::best, {Cause::no_route, error.errc(), error.what()});
}

bool DialledLinks::on_round_failed() {
  if (handshake_.established()) {
    if (goes_on(recovery_.handle_round_failed(loop_.now()))) review_close();
    if (recovery_.doubt.sign() != PeerDoubt::Sign::stranger && !recovery_.is_fresh(loop_.now()))
      dialler_.paths().hurry(false);
  } else if (refusal_) {
    fail(*refusal_);
  } else if (const std::optional<Error> error = report_.verdict(asked_for_)) {
    fail(*error);
  }
  return !ended();
}

void DialledLinks::on_deadline() {
  if (dialler_.held_up_by_others()) return loop_.start(deadline_, loop_.now() + config_.link_timeout);
  if (handshake_.established()) return (void)goes_on(recovery_.handle_deadline(handshake_, loop_.now()));
  if (refusal_) return fail(*refusal_);
  VERBLINE_PROBE("dial.connect_timeout");
  if (link() != nullptr && report_.empty()) {
    report_.add(dialler_.current().describe(), dialler_.current().scheme,
                {Cause::silence, Errc::unreachable, "no answer. " + link()->explain_silence()});
  }
  fail(report_.timeout_error(asked_for_, config_.connect_timeout));
}

}  // namespace verbline::VERBLINE_ABI::detail
