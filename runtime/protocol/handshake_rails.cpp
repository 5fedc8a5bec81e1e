// The part of Handshake for extra rails.
#include "runtime/protocol/handshake.hpp"

namespace verbline::VERBLINE_ABI::detail {

ByteVector Handshake::make_rail_hello(std::uint32_t rail, const Traits& traits) const {
  const Hello hello{.purpose = Purpose::extra_rail,
                    .id = hello_.id,
                    .epoch = epoch_,
                    .sizes = {traits.frame_bytes, traits.wire_frame_bytes},
                    .rail = rail};
  return signed_hello(hello);
}

ByteVector Handshake::make_rail_answer(const Hello& hello, const Token& nonce) const {
  const Answer answer{.purpose = Purpose::extra_rail,
                      .id = hello.id,
                      .epoch = hello.epoch,
                      .sizes = hello.sizes,
                      .rail = hello.rail,
                      .instance = instance_,
                      .nonce = nonce};
  return answer.encode(secret_of(agreed_));
}

// The purpose is under the MAC, so a rail's answer and a link's cannot pass for each other.
std::optional<Token> Handshake::nonce_of_rail_answer(Bytes bytes, std::uint32_t rail) const {
  const std::optional<Answer> answer = Answer::parse(bytes);
  const bool fits = answer && answer->purpose == Purpose::extra_rail && answer->instance == peer_instance_ &&
                    answer->id == hello_.id && answer->epoch == epoch_ && answer->rail == rail &&
                    Answer::authentic(bytes, secret_of(agreed_));
  return fits ? std::optional(answer->nonce) : std::nullopt;
}

Token Handshake::rail_proof(const Token& nonce, Role from) const {
  return greeting_proof(nonce, from == Role::dialler, secret_of(agreed_));
}

}  // namespace verbline::VERBLINE_ABI::detail
