#pragma once
#include <map>

#include "runtime/link/links.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A hello that has passed its listener's gates.
struct IncomingConnect {
  Transport* transport;
  std::unique_ptr<ConnectRequest> request;
  Hello hello;
  ListenerFacts listener;
};

// The links of a session whose peer dials. Each newer hello brings one that replaces the last. It belongs to
// one loop.
class AcceptedLinks final : public Links {
 public:
  explicit AcceptedLinks(Parts parts) : Links(std::move(parts), Role::acceptor) {}

  void start() override { loop_.start(deadline_, after(loop_.now(), first_patience())); }
  void on_hello(IncomingConnect);

 private:
  void on_link_gone(const Fault&) override;
  void on_deadline() override;
  void on_ending() noexcept override;

  // A first greeting may be as late as connect_timeout allows: the dialler may not be polling yet.
  Duration first_patience() const { return std::max(config_.connect_timeout, config_.link_timeout); }
  void accept(IncomingConnect);
  void on_rail_hello(IncomingConnect);
  void drop_unless_established();

  // Of each place, so that a replayed hello replaces no rail.
  std::map<unsigned, std::pair<std::uint32_t, RailId>> newest_rails_;
  std::optional<IncomingConnect> waiting_;  // for the old link to be retired
};

}  // namespace verbline::VERBLINE_ABI::detail
