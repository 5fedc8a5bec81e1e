// The part of Handshake that decides what is encrypted, and with which secrets.

#include "runtime/protocol/handshake.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Without shm_any_user the kernel has vouched that a shared-memory peer is our own user.
Encryption Handshake::wanted_on(Scheme scheme) const {
  if (secret_.empty() && !config_.tls) return Encryption::off;
  return scheme == Scheme::shm && !config_.shm_any_user ? Encryption::off : config_.encryption;
}

void Handshake::negotiate(Purpose purpose, Encryption ours, Encryption theirs) {
  proposed_.reset();
  if (purpose != Purpose::new_endpoint || (secret_.empty() && !config_.tls)) return;
  proposed_ = Protection{std::min(ours, theirs)};
}

// Both are encoded anew, since they may have arrived with padding.
void Handshake::note_transcript(const Answer& answer) {
  if (proposed_ || agreed_.agreement) transcript_ = pack(Bytes(hello_.encode({})), Bytes(answer.encode({})));
}

// A dialler that missed our first greeting begins again, and must be the same one.
void Handshake::handle_agreement(const Agreement& agreement) {
  expect(!established_ || agreement.identity == identity(), "the certificate of another peer");
  proposed_->agreement = agreement;
}

std::string Handshake::channel_binding() const {
  return agreed_.agreement ? std::string(agreed_.agreement->master.derive("binding").chars()) : "";
}

std::string_view Handshake::secret_of(const Protection& protection) const {
  return protection.agreement ? protection.agreement->master.chars() : secret_;
}

std::string_view Handshake::answer_secret(Purpose purpose) const {
  return purpose == Purpose::new_endpoint ? secret_ : secret_of(agreed_);
}

// A listener looks for the key that made the MAC, so that is used where there is one.
ByteVector Handshake::signed_hello(Hello hello) const {
  hello.has_certificate = config_.tls.has_value();
  return hello.encode(secret_.empty() ? answer_secret(hello.purpose) : secret_);
}

bool Handshake::vouches_for(const Hello& hello, Bytes bytes) const {
  const std::string_view secret = answer_secret(hello.purpose);
  return !secret_.empty() || secret.empty() || Hello::authentic(bytes, secret);
}

// The dialler never repeats an epoch or a rail's number, and the acceptor's nonce is random. So neither side
// needs the other's help to get a key that it has never used.
LinkSecrets Handshake::secrets_for(std::string_view label, Bytes context) const {
  const Secret both = protection().agreement.value().master.derive(label, context);
  const Secret diallers = both.derive("dialler");
  const Secret acceptors = both.derive("acceptor");
  return role_ == Role::dialler ? LinkSecrets{diallers, acceptors} : LinkSecrets{acceptors, diallers};
}

LinkSecrets Handshake::rail_secrets(std::uint32_t rail, const Token& nonce) const {
  return secrets_for("rail", pack(epoch_, rail, nonce));
}

}  // namespace verbline::VERBLINE_ABI::detail
