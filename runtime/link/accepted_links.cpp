#include "runtime/link/accepted_links.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

void join_tenant(ConnectRequest& request, const std::string& tenant) {
  if (request.domain && !tenant.empty()) request.domain = request.domain->for_tenant(tenant);
}

}  // namespace

void AcceptedLinks::on_hello(IncomingConnect incoming) {
  if (!handshake_.vouches_for(incoming.hello, incoming.request->hello)) {
    return incoming.request->reject(Rejection{Rejection::Reason::secret, context_.instance,
                                              "the hello is not from the endpoint's dialler"}
                                        .encode());
  }
  if (incoming.hello.purpose == Purpose::extra_rail) return on_rail_hello(std::move(incoming));
  // Once it is overdue, to replace the link would be to fail.
  const bool is_overdue = recovery_.state() == Recovery::State::overdue;
  // A dialler that has sent records never begins again, so nobody else may bring new keys in its name.
  const bool is_too_late = incoming.hello.purpose == Purpose::new_endpoint &&
                           driver_.protocol().last_received() != kSequenceOrigin;
  const bool takes_links = !ended() && !is_overdue && !is_too_late;
  if (const auto rejection = handshake_.handle_hello(incoming.hello, driver_.protocol().log(), takes_links))
    return incoming.request->reject(rejection->encode());
  recovery_.doubt.handle_peer_heard();
  if (link() == nullptr) return accept(std::move(incoming));
  VERBLINE_PROBE("accept.replaces_link");
  waiting_ = std::move(incoming);
  lose_link({Cause::replaced, Errc::unreachable, "the peer dialled a new one"});
}

void AcceptedLinks::on_rail_hello(IncomingConnect incoming) {
  const auto reject = [&](Rejection::Reason reason) {
    incoming.request->reject(Rejection{reason, context_.instance}.encode());
  };
  const RailId id = incoming.hello.rail;
  const unsigned place = place_of(id);
  if (place == 0 || place >= config_.max_rails) return reject(Rejection::Reason::no_room);
  const std::pair named(incoming.hello.epoch, id);
  if (!may_add_rails() || !incoming.request->domain || incoming.hello.epoch != handshake_.epoch() ||
      named <= newest_rails_[place] || rails_.size() >= 2 * kMaxRails)
    return reject(Rejection::Reason::stale_epoch);
  newest_rails_[place] = named;
  for (ExtraRail& rail : rails_)
    if (place_of(rail.id()) == place) rail.retire();
  ExtraRail& rail = add_rail(id, incoming.request->peer_text);
  try {
    join_tenant(*incoming.request, link_tenant());
    rail.accept(*incoming.transport, std::move(incoming.request), incoming.hello);
  } catch (const std::exception&) {  // the endpoint works without it
    rails_.pop_back();
  }
}

void AcceptedLinks::accept(IncomingConnect incoming) {
  const Traits traits = incoming.transport->traits();
  TransportWorker& worker = loop_.worker_of(*incoming.transport);
  std::string address = incoming.request->peer_text;
  std::vector<Slice> receives;
  try {
    handshake_.agree_terms(incoming.hello, traits);
    join_tenant(*incoming.request, choose_tenant());
    receives = equip(traits, incoming.request->domain);
  } catch (const Error& error) {
    VERBLINE_PROBE("accept.no_frames");
    context_.log.warn("no frames", "refused {}: {}", address, error.what());
    incoming.request->reject(Rejection{Rejection::Reason::no_room, context_.instance, error.what()}.encode());
    return drop_unless_established();
  }
  Token nonce{};
  context_.platform->fill_random(nonce);
  const ByteVector answer =
      handshake_.make_answer(incoming.hello, incoming.listener, driver_.protocol().last_received(), nonce);
  incoming.request->depth = path_.choose_depth();
  adopt(worker.accept(std::move(incoming.request), answer, receives, *this), traits.scheme,
        std::move(address), handshake_.established() ? Duration(config_.link_timeout) : first_patience());
  secure_link();
}

void AcceptedLinks::on_link_gone(const Fault& fault) {
  if (recovery_.handle_link_retired(handshake_, loop_.now()) == Recovery::Action::give_up) return give_up();
  if (waiting_) return accept(*std::exchange(waiting_, std::nullopt));
  if (!handshake_.established() && fault.cause == Cause::foreign_peer)
    context_.log.warn("bad greeting", "dropped {}", fault.text);
  drop_unless_established();
}

// The application has not been shown such an endpoint.
void AcceptedLinks::drop_unless_established() {
  handshake_.forget_unproved_hello();
  if (handshake_.established()) return;
  VERBLINE_PROBE("accept.dropped_unseen");
  fail(Error(Errc::unreachable, "the peer never greeted"));
}

void AcceptedLinks::on_deadline() {
  if (!handshake_.established()) return drop_unless_established();
  if (recovery_.handle_deadline(handshake_, loop_.now()) == Recovery::Action::give_up) give_up();
}

void AcceptedLinks::on_ending() noexcept {
  if (waiting_)
    if_memory_allows(
        [&] { waiting_->request->reject(forgotten(waiting_->hello, context_.instance).encode()); });
  waiting_.reset();
}

}  // namespace verbline::VERBLINE_ABI::detail
