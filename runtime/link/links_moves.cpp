// The part of Links that gives up a sound link for a better one, and says when the transport has changed.
#include "base/failure.hpp"
#include "base/probe.hpp"
#include "runtime/link/links.hpp"

namespace verbline::VERBLINE_ABI::detail {

void Links::renew_link() {
  if (!is_up() || life_.close_reason() || std::exchange(renewing_, true)) return;
  driver_.announce(FrameHeader::kRenewing);
}

// A key is good on every link of its protection domain, so each identity has its own. Links that seal their
// READs expose no memory, and can share one. A certificate is seen only once the first link is up.
std::string Links::tenant() const {
  if (!context_.buffers->keeps_peers_apart()) return {};
  if (config_.encryption == Encryption::automatic) return "sealed";
  if (config_.tls && !handshake_.established()) return fmt::format("stranger {}", ++context_.strangers);
  return fmt::format("key {} {} {}", key_.name.size(), key_.name, handshake_.identity());
}

void Links::follow_tenant() {
  if (is_up() && is_rdma() && tenant() != link_tenant_) renew_link();
}

// The dialler drops the link once the acceptor has said so, whichever of them began.
void Links::on_renewal_asked() {
  if (!is_up()) return;
  if (handshake_.role() == Role::acceptor) return renew_link();
  renewing_ = true;
  on_renewing();
  lose_link({Cause::replaced, Errc::unreachable, "it made way for a better one"});
}

void Links::on_renewal_overdue() {
  VERBLINE_PROBE("move.renewal_overdue");
  renewing_ = false;
  report_outage({Cause::silence, Errc::unreachable, "it made way for a better one, which has not come up"});
}

void Links::note_transport(std::optional<Scheme> scheme) noexcept {
  const auto gauge = [&](Scheme of) -> Counter& {
    return loop_.counters.endpoints_over[static_cast<std::size_t>(of)];
  };
  if (scheme_) gauge(*scheme_).set(gauge(*scheme_).get() - 1);
  if (scheme) gauge(*scheme).add();
  scheme_ = scheme;
}

void Links::report_move() {
  loop_.counters.moves_to[static_cast<std::size_t>(link_scheme_)].add();
  if (link_scheme_ == Scheme::rdma) {
    VERBLINE_PROBE("move.to_rdma");
    return context_.log.write(LogLevel::info,
                              fmt::format("the endpoint to {} has moved from TCP to RDMA", peer_title()),
                              "moved up", subject());
  }
  if (link_scheme_ != Scheme::tcp) return;
  VERBLINE_PROBE("move.to_tcp");
  context_.log.write(
      LogLevel::warning,
      fmt::format(
          "the endpoint to {} has moved from RDMA to TCP with nothing lost, and returns when RDMA works "
          "again; verbline-doctor shows what RDMA lacks{}",
          peer_title(), recovery_.blackholed_words()),
      "moved down", subject());
}

}  // namespace verbline::VERBLINE_ABI::detail
