#include "tools/doctor/peer_walk.hpp"

#include "base/text.hpp"
#include "tools/common/refusal.hpp"
#include "verbline/verbline.hpp"

namespace verbline::doctor {
namespace {

using detail::SocketAddress;
namespace verbs = detail::verbs;

constexpr std::string_view kProbeMailbox =
    "verbline.probe";  // every endpoint has it, and discards what it gets
constexpr std::size_t kSmallBytes = 8;
constexpr std::size_t kLargeBytes = 256 << 10;  // many full packets, by READ where the peer allows it

Config config_for(const WalkOptions& options) {
  Config config;
  config.name = "verbline-doctor";
  config.secret = options.secret;
  config.tls = options.tls;
  config.spin = Duration::zero();
  config.connect_timeout = config.recovery_timeout = options.timeout;
  config.link_timeout = options.timeout / 2;
  config.log = [](LogLevel, std::string_view) {};
  return config;
}

// The library's errors give the cause, a semicolon and the fix.
Finding failure_at(std::string step, const Error& error) {
  const std::string sentence = error.what();
  const std::size_t end = sentence.find("; ");
  return {std::move(step), Verdict::failed, sentence.substr(0, end),
          end == std::string::npos ? "" : sentence.substr(end + 2)};
}

void transfer(const Endpoint& endpoint, std::size_t bytes, Duration timeout) {
  Outbox<std::string> probe = endpoint.outbox<std::string>(kProbeMailbox);
  probe.send(std::string(bytes, 'v'));
  probe.flush(timeout);
}

class Walk {
 public:
  Walk(const detail::Address& address, const verbs::HostSource& source, const WalkOptions& options)
      : address_(address), source_(source), options_(options), result_{address.to_string()} {}

  Examination run() && {
    if (look_up() && find_device()) connect();
    return std::move(result_);
  }

 private:
  bool look_up() try {
    candidates_ = detail::make_system_platform()->resolve(address_.host, address_.port);
    result_.pass("name", fmt::format("{} is {}", address_.host, verbs::hosts_text(candidates_)));
    return true;
  } catch (const Error& error) {
    result_.findings.push_back(failure_at("name", error));
    return false;
  }

  // Of a name with several addresses, the first that RDMA could reach is examined.
  bool find_device() {
    const auto reachable = [&](const SocketAddress& peer) {
      return !dial_problem(host_, peer, source_.route_to(peer));
    };
    const auto best = std::find_if(candidates_.begin(), candidates_.end(), reachable);
    peer_ = best == candidates_.end() ? candidates_.front() : *best;

    const verbs::Route route = source_.route_to(peer_);
    if (const auto problem = route_problem(host_, peer_, route)) {
      result_.add("route", Verdict::failed, *problem);
      return false;
    }
    result_.pass("route", fmt::format("{} is reached from {}", peer_.host(), route.source.host()));
    if (const auto problem = dial_problem(host_, peer_, route)) {
      result_.add("device", Verdict::failed, *problem);
      return false;
    }
    placement_ = place(host_, route.source);
    result_.pass("device", placement_.device == nullptr
                               ? "the kernel will choose one"
                               : fmt::format("{} serves {}", placement_.device->name, interface_text()));
    return true;
  }

  void connect() {
    try {
      Runtime runtime(config_for(options_));
      const Endpoint endpoint =
          runtime.connect("rdma://" + peer_.to_string(), {.expect_identity = expected_identity()});
      endpoint.wait_connected();
      result_.pass("connect", fmt::format("{} answers", peer_.to_string()));
      result_.pass("handshake", describe(endpoint));
      const bool passed = send("small", endpoint, kSmallBytes) && send("large", endpoint, kLargeBytes);
      runtime.shutdown(passed ? options_.timeout : Duration::zero());
    } catch (const Error& error) {
      const bool answered = error.errc() == Errc::refused || error.errc() == Errc::version_mismatch;
      if (answered) result_.pass("connect", fmt::format("{} answers", peer_.to_string()));
      result_.findings.push_back(failure_at(answered ? "handshake" : "connect", error));
      if (error.errc() == Errc::refused) {
        result_.findings.back().fix +=
            fmt::format("{}the doctor takes {}", result_.findings.back().fix.empty() ? "" : "; ",
                        tools::options_for_refusal(error));
      }
    }
  }

  std::string expected_identity() const {
    return options_.tls && options_.expect_identity.empty() ? address_.host : options_.expect_identity;
  }

  std::string describe(const Endpoint& endpoint) const {
    const std::string certified =
        options_.tls ? ", certified as " + detail::quote(endpoint.peer_identity()) : "";
    return fmt::format("the peer is {}{}, and the link is {}", detail::quote(endpoint.peer_name()), certified,
                       endpoint.encrypted() ? "encrypted" : "not encrypted");
  }

  bool send(const std::string& size_name, const Endpoint& endpoint, std::size_t bytes) {
    const std::string step = size_name + " transfer";
    const std::uint64_t recoveries = endpoint.stats().recoveries;
    try {
      transfer(endpoint, bytes, options_.timeout);
    } catch (const Error& error) {
      result_.findings.push_back(transfer_failure(step, bytes, error));
      return false;
    }
    result_.pass(step, fmt::format("{} arrived", detail::size_text(bytes)));
    if (endpoint.stats().recoveries != recoveries) {
      result_.findings.back() = {
          step, Verdict::warning,
          fmt::format("{} arrived, but the link broke on the way", detail::size_text(bytes)),
          "look for packet loss with `rdma statistic` and `ethtool -S INTERFACE`"};
    }
    return true;
  }

  Finding transfer_failure(const std::string& step, std::size_t bytes, const Error& error) const {
    Finding finding = failure_at(step, error);
    if (error.errc() == Errc::too_large) finding.verdict = Verdict::warning;  // the peer's own choice
    const bool vanished = error.errc() == Errc::timed_out || error.errc() == Errc::peer_lost;
    if (!vanished || placement_.device == nullptr) return finding;
    const verbs::Problem lost = verbs::packets_lost(placement_.device->name, 0);
    if (bytes == kSmallBytes) return {step, Verdict::failed, lost.what, lost.fix};
    return {step, Verdict::failed,
            fmt::format("small messages arrive and large ones do not, so the peer or a switch probably has a "
                        "smaller MTU than {}",
                        interface_text()),
            lost.fix};
  }

  std::string interface_text() const {
    return fmt::format("{} (MTU {})", placement_.interface->name, placement_.interface->mtu);
  }

  const detail::Address& address_;
  const verbs::HostSource& source_;
  const WalkOptions& options_;
  const verbs::HostReport host_ = verbs::inspect(source_);
  Examination result_;
  std::vector<SocketAddress> candidates_;
  SocketAddress peer_;
  verbs::Placement placement_;
};

}  // namespace

Examination walk_to(const detail::Address& address, const verbs::HostSource& source,
                    const WalkOptions& options) {
  return Walk(address, source, options).run();
}

Finding try_loopback(const SocketAddress& local, const WalkOptions& options) try {
  Config config = config_for(options);
  config.tls.reset();
  // For a moment the listener is on the fabric, so only this process may know its secret.
  config.secret.resize(32);
  detail::make_system_platform()->fill_random(std::as_writable_bytes(std::span(config.secret)));
  Runtime runtime(std::move(config));
  const Listener listener = runtime.listen("rdma://" + local.with_port(0).to_string());
  const Endpoint endpoint = runtime.connect(listener.address());
  endpoint.wait_connected();
  transfer(endpoint, kSmallBytes, options.timeout);
  return {"loopback", Verdict::ok, fmt::format("a message to {} arrived over RDMA", local.host())};
} catch (const Error& error) {
  return failure_at("loopback", error);
}

}  // namespace verbline::doctor
