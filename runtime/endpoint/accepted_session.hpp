#pragma once
#include "runtime/endpoint/session.hpp"

namespace verbline::detail {

// The answer to a hello for an endpoint that is not, or no longer, here.
Rejection forgotten(const Hello&, const Context&);

// An endpoint whose peer dials: it takes each newer request in place of the link that it has.
class AcceptedSession final : public Session {
 public:
  struct IncomingConnect {
    Transport* transport;
    std::unique_ptr<ConnectRequest> request;
    Hello hello;
    ListenerFacts listener;
  };

  AcceptedSession(EndpointTable&, Worker&, std::shared_ptr<EndpointCore>, Transport&);

  void start() override;
  void on_request(IncomingConnect);

 private:
  void on_link_gone(const Fault&, bool was_up) override;
  void on_link_up() override;
  void on_outage_began(TimePoint since) override;
  void on_outage_over() override;
  void on_ending() noexcept override;

  void accept(IncomingConnect);
  void on_deadline();

  Transport& transport_;
  std::optional<IncomingConnect> waiting_;  // for the old link to be retired
  std::uint32_t newest_epoch_ = 0;          // above epoch_ only while a link has yet to be proved
  Timer deadline_;
  bool overdue_ = false;
};

}  // namespace verbline::detail
