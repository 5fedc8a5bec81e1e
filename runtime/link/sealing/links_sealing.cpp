// The part of Links that agrees on keys, and then seals and opens frames.

#include "base/probe.hpp"
#include "runtime/link/links.hpp"
#include "runtime/link/sealing/key_exchange.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr unsigned kMaxBadTagsInOneOutage = 8;

Fault fault_of(const TlsHandshake::Failure& failure) {
  return failure.about_certificate ? Fault{Cause::foreign_peer, Errc::refused, failure.why}
                                   : Fault{Cause::transfer_error, Errc::unreachable, failure.why};
}

}  // namespace

void Links::SealingDeleter::operator()(SealedLink* sealed) const { delete sealed; }
void Links::SealingDeleter::operator()(KeyExchange* exchange) const { delete exchange; }

// Returns the sizes that are left for the frames' own bytes.
FrameSizes Links::equip_sealing(const Traits& traits, const std::shared_ptr<ProtectionDomain>& domain) {
  const FrameSizes& sizes = handshake_.sizes();
  if (!handshake_.seals_frames() && !handshake_.needs_tls()) return sizes;
  sealed_.reset(new SealedLink(frames_, domain, traits.frame_bytes, sizes));
  return handshake_.seals_frames() ? SealedLink::without_tags(sizes) : sizes;
}

void Links::secure_link() {
  if (!sealed_) return on_link_secured();
  sealed_->attach(*link_);
  frames_are_plain_ = false;
  if (!handshake_.needs_tls()) return begin_frames();
  const bool dials = handshake_.role() == Role::dialler;
  TlsHandshake::Terms terms{dials, context_.keys.credentials(), std::string(handshake_.secret()),
                            handshake_.transcript(), expected_names()};
  exchange_.reset(new KeyExchange(loop_, *this, *sealed_, std::move(terms), [this] { on_exchange_over(); }));
  exchange_->start();
}

void Links::on_exchange_over() {
  if (exchange_->agreement()) {
    handshake_.handle_agreement(*exchange_->agreement());
    return begin_frames();
  }
  const TlsHandshake::Failure& failure = exchange_->failure().value();
  if (handshake_.role() == Role::acceptor)
    context_.log.warn(failure.why, "no link with {}: {}", link_address_, failure.why);
  if (!exchange_->has_told_peer()) lose_link({Cause::disconnected, Errc::unreachable, failure.why});
}

void Links::begin_frames() {
  frames_are_plain_ = !handshake_.seals_frames();
  if (!frames_are_plain_) sealed_->start_sealing(handshake_.link_secrets());
  on_link_secured();
}

// However the link ends, a failed handshake is the reason.
void Links::stop_sealing(Fault& fault) noexcept {
  if (!exchange_) return;
  exchange_->stop();
  if (exchange_->failure() && handshake_.role() == Role::dialler)
    if_memory_allows([&] { fault = fault_of(*exchange_->failure()); });
}

void Links::end_sealing() noexcept {
  first_rail_.sealed.reset();
  exchange_.reset();
  sealed_.reset();
  frames_are_plain_ = true;
}

Link& Links::link_for_frames() const { return frames_are_plain_ ? *link_ : *sealed_; }

std::uint64_t Links::frames_of_handshake() const { return sealed_ ? sealed_->posted() : 0; }

void Links::on_sealed_completed() {
  guard([&] { sealed_->on_completed(); });
}

// Nothing protects these frames yet, so a bad one may have been changed on its way, and is worth another
// attempt.
void Links::on_frame_of_handshake(Bytes frame) try {
  exchange_->take_frame(frame);
  driver_.post_receive_again(*link_);
  exchange_->answer();
} catch (const Error& error) {
  if (error.errc() != Errc::malformed) throw;
  lose_link({Cause::transfer_error, Errc::unreachable, fmt::format("it sent {}", error.what())});
}

void Links::on_sealed_frame(Bytes frame) {
  guard([&] {
    if (handshake_.needs_tls()) return on_frame_of_handshake(frame);
    if (!sealed_->open(frame, [&](Bytes plain) { take_plain_frame(plain); })) return on_bad_tag();
    if (exchange_ && is_up()) exchange_.reset();
  });
}

// Anyone can replay a hello, so a link that has not proved itself counts for nothing at the acceptor.
void Links::on_bad_tag() {
  VERBLINE_PROBE("seal.bad_tag");
  loop_.counters.bad_tags.add();
  if (recovery_.state() == Recovery::State::healthy) bad_tags_ = 0;
  if ((is_up() || handshake_.role() == Role::dialler) && ++bad_tags_ >= kMaxBadTagsInOneOutage) {
    return fail(
        errorf(Errc::malformed,
               "{} links in a row to {} brought a frame that fails its authentication tag; something on the "
               "path changes bytes",
               bad_tags_, peer_title()));
  }
  lose_link({Cause::transfer_error, Errc::unreachable, std::string(kBadTagWords)});
}

}  // namespace verbline::VERBLINE_ABI::detail
