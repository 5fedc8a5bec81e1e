// The dialler's half of Handshake.
#include "base/text.hpp"
#include "runtime/protocol/handshake.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

using Verdict = Handshake::Verdict;

Verdict try_next(Cause cause, Errc errc, std::string why) {
  return {Verdict::Kind::try_next, {cause, errc, std::move(why)}};
}

Verdict not_verbline() {
  return try_next(Cause::foreign_peer, Errc::version_mismatch,
                  "what answered there is not verbline; check the port");
}

}  // namespace

ByteVector Handshake::make_hello(Token id, const Traits& traits, std::uint64_t listener_id,
                                 std::uint64_t last_received) {
  listener_id_ = listener_id;
  hello_ = {.purpose = established_ ? Purpose::resume : Purpose::new_endpoint,
            .remote_read = config_.remote_read,
            .has_certificate = config_.tls.has_value(),
            .encryption = wanted_on(traits.scheme),
            .id = established_ ? hello_.id : id,
            .epoch = ++epoch_,
            .sizes = {traits.frame_bytes, traits.wire_frame_bytes},
            .last_received = last_received,
            .pass = established_ ? Token{} : pass_};
  return signed_hello(hello_);
}

ByteVector Handshake::make_knock(Token id, const Traits& traits) const {
  return signed_hello(
      {.purpose = Purpose::knock, .id = id, .sizes = {traits.frame_bytes, traits.wire_frame_bytes}});
}

std::optional<std::uint16_t> Handshake::handle_knock_heard(Bytes bytes) {
  const std::optional<Rejection> rejection = Rejection::parse(bytes);
  if (!rejection || rejection->reason != Rejection::Reason::knock_heard) return std::nullopt;
  if (secret_.empty()) pass_ = rejection->pass;
  return rejection->rdma_port;
}

ByteVector Handshake::make_path_probe(const Traits& traits) const {
  const Hello probe{.purpose = Purpose::path_probe,
                    .id = hello_.id,
                    .epoch = epoch_,
                    .sizes = {traits.frame_bytes, traits.wire_frame_bytes}};
  return signed_hello(probe);
}

bool Handshake::answers_path_probe(Bytes bytes) const {
  const std::optional<Rejection> rejection = Rejection::parse(bytes);
  return rejection && rejection->instance == peer_instance_ &&
         rejection->reason == Rejection::Reason::path_works;
}

// Whatever another process says, our peer may be at one of the other addresses.
Verdict Handshake::handle_answer(Bytes bytes, const ReplayLog& log) {
  const std::optional<Answer> answer = Answer::parse(bytes);
  if (!answer) return not_verbline();
  if (answer->version != kWireVersion)
    return other_version(fmt::format("the listener speaks version {}", answer->version));
  if (established_ && answer->instance != peer_instance_) return {Verdict::Kind::another_process};
  Verdict verdict = judge_answer(*answer, bytes, log);
  verdict.from_our_peer = established_;
  return verdict;
}

Verdict Handshake::handle_rejection(Bytes bytes) const {
  const std::optional<Rejection> rejection = Rejection::parse(bytes);
  if (!rejection) return not_verbline();
  if (established_ && rejection->instance != peer_instance_)
    return {.kind = Verdict::Kind::another_process,
            .on_peers_host = peer_host_ != 0 && rejection->host == peer_host_};
  Verdict verdict = judge_rejection(*rejection);
  verdict.from_our_peer = established_;
  return verdict;
}

// An answer repeats our id and epoch under its MAC, so unlike a hello it is known to be fresh.
Verdict Handshake::judge_answer(const Answer& answer, Bytes bytes, const ReplayLog& log) {
  if (!established_ && listener_id_ != 0 && std::ranges::count(answer.listener.ids, listener_id_) == 0) {
    return try_next(Cause::foreign_peer, Errc::unreachable,
                    "another listener answered there than the one that gave this address; if that host's "
                    "addresses have changed, take its Listener::address() again");
  }
  if (const std::string_view secret = answer_secret(hello_.purpose);
      !secret.empty() && !Answer::authentic(bytes, secret))
    return turned_away(Errc::refused, "the listener did not prove that it holds our Config::secret or key");
  const FrameSizes sizes = answer.sizes.shared_with(hello_.sizes);
  if (answer.purpose != hello_.purpose || answer.id != hello_.id || answer.epoch != epoch_ ||
      !sizes.usable() || answer.sizes != sizes || !log.can_resume_after(answer.last_received)) {
    return try_next(Cause::foreign_peer, Errc::malformed, "the listener's answer does not fit our hello");
  }
  negotiate(hello_.purpose, hello_.encryption, answer.encryption);
  note_transcript(answer);
  state_ = State::awaiting_greeting;
  sizes_ = sizes;
  if (!established_) peer_allows_reads_ = answer.remote_read;
  nonce_ = answer.nonce;
  peer_last_received_ = answer.last_received;
  return {.kind = Verdict::Kind::accepted,
          .offers = answer.listener.offers,
          .rdma_port = answer.listener.rdma_port};
}

Verdict Handshake::judge_rejection(const Rejection& rejection) const {
  using enum Rejection::Reason;
  const std::string detail = printable(rejection.detail);
  if (established_ && rejection.reason == unknown_endpoint) return {Verdict::Kind::peer_gave_up};
  switch (rejection.reason) {
    case version: return other_version(detail);
    case secret:
      if (established_)
        return {Verdict::Kind::refused, {Cause::foreign_peer, Errc::refused, "refused: " + detail}};
      return turned_away(Errc::refused, "refused: " + detail);
    case not_listening:
      return try_next(Cause::nobody_listening, Errc::unreachable, "its listener is closed, or not open yet");
    case knock_first: {
      Verdict verdict = try_next(Cause::no_route, Errc::unreachable,
                                 "a listener without a key, certificate or allow list takes a new peer only "
                                 "through its TCP port; open that in the firewall");
      verdict.asks_for_knock = true;
      return verdict;
    }
    case no_room: return try_next(Cause::no_resources, Errc::out_of_memory, "refused: " + detail);
    case unknown_endpoint:
    case stale_epoch:
      return try_next(Cause::disconnected, Errc::unreachable, "the listener has seen a newer attempt");
    default: return try_next(Cause::foreign_peer, Errc::refused, "refused: " + detail);
  }
}

Verdict Handshake::other_version(const std::string& detail) const {
  return turned_away(
      Errc::version_mismatch,
      fmt::format("we speak wire version {} and were refused: {}; upgrade both sides to the same release",
                  kWireVersion, detail));
}

// No other transport will change this peer's mind. An address with a listener id, though, may have led to
// another host.
Verdict Handshake::turned_away(Errc errc, std::string why) const {
  const bool final = !established_ && listener_id_ == 0;
  return {final ? Verdict::Kind::refused : Verdict::Kind::try_next,
          {Cause::foreign_peer, errc, std::move(why)}};
}

}  // namespace verbline::VERBLINE_ABI::detail
