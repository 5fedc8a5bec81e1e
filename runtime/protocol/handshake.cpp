#include "runtime/protocol/handshake.hpp"

#include "base/probe.hpp"
#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {

using Reason = Rejection::Reason;

std::variant<std::shared_ptr<const Key>, Rejection> check_hello(
    Bytes bytes, const std::optional<Hello>& hello, const SocketAddress& peer, std::span<const Cidr> allow,
    std::span<const std::shared_ptr<const Key>> keys, std::uint64_t instance, bool has_certificate) {
  const auto reject = [&](Reason reason, std::string why) {
    return Rejection{reason, instance, std::move(why)};
  };
  if (!allow.empty() && none_of(allow, [&](const Cidr& block) { return block.contains(peer); }))
    return reject(Reason::not_allowed, peer.host() + " is not in the listener's Config::allow");
  if (!hello) {
    return reject(
        Reason::version,
        fmt::format("the hello is not verbline's; the listener speaks wire version {}", kWireVersion));
  }
  if (hello->version != kWireVersion) {
    return reject(Reason::version,
                  fmt::format("the dialler speaks wire version {}, and the listener version {}",
                              hello->version, kWireVersion));
  }
  if (hello->has_certificate != has_certificate) {
    return reject(Reason::secret, fmt::format("only the {} has a certificate; set Config::tls on both sides",
                                              has_certificate ? "listener" : "dialler"));
  }
  const bool is_open = keys.size() == 1 && keys[0]->secret.empty();
  // With certificates alone, later hellos are signed with the endpoint's own secret, which its session
  // checks.
  const bool is_signed_by_session = is_open && has_certificate && hello->purpose != Purpose::new_endpoint;
  if (hello->has_secret == is_open && !is_signed_by_session) {
    return reject(Reason::secret,
                  fmt::format("only the {} has a Config::secret or keys; set the same on both sides",
                              is_open ? "dialler" : "listener"));
  }
  const auto* proved =
      find_if(keys, [&](const auto& key) { return is_open || Hello::authentic(bytes, key->secret); });
  if (proved == nullptr) {
    return reject(Reason::secret, keys.size() == 1 && keys[0]->name.empty()
                                      ? "the two sides' Config::secret differ; set the same one on both"
                                      : "the dialler's secret is not among the listener's Config::keys; add "
                                        "it there before dialling with it");
  }
  if (hello->sizes.usable()) return *proved;
  return reject(Reason::version,
                fmt::format("the dialler's frames have {} bytes, and the listener needs at least 4096",
                            hello->sizes.frame_bytes));
}

Rejection forgotten(const Hello& hello, std::uint64_t instance) {
  VERBLINE_PROBE("accept.unknown_endpoint");
  // A dialler that has heard nothing yet may simply try again.
  return {hello.purpose == Purpose::new_endpoint ? Reason::stale_epoch : Reason::unknown_endpoint, instance};
}

// A newer epoch shows that the dialler has left the old link, however alive that looks from here.
std::optional<Rejection> Handshake::handle_hello(const Hello& hello, const ReplayLog& log,
                                                 bool session_takes_links) {
  if (hello.purpose >= Purpose::path_probe) return Rejection{Reason::path_works, instance_};
  if (hello.epoch <= newest_epoch_) {
    VERBLINE_PROBE("accept.stale_epoch");
    return Rejection{Reason::stale_epoch, instance_};
  }
  if (!session_takes_links || (hello.purpose == Purpose::resume && !established_) ||
      !log.can_resume_after(hello.last_received))
    return forgotten(hello, instance_);
  newest_epoch_ = hello.epoch;
  return std::nullopt;
}

void Handshake::agree_terms(const Hello& hello, const Traits& traits) {
  if (!established_) peer_allows_reads_ = hello.remote_read;
  sizes_ = hello.sizes.shared_with({traits.frame_bytes, traits.wire_frame_bytes});
  negotiate(hello.purpose, wanted_on(traits.scheme), hello.encryption);
}

ByteVector Handshake::make_answer(const Hello& hello, const ListenerFacts& listener,
                                  std::uint64_t last_received, const Token& nonce) {
  hello_ = hello;
  nonce_ = nonce;
  peer_last_received_ = hello.last_received;
  const Answer answer{.purpose = hello.purpose,
                      .remote_read = config_.remote_read,
                      .encryption = encryption(),
                      .id = hello.id,
                      .epoch = hello.epoch,
                      .sizes = sizes_,
                      .last_received = last_received,
                      .instance = instance_,
                      .nonce = nonce,
                      .listener = listener};
  note_transcript(answer);
  return answer.encode(answer_secret(hello.purpose));
}

ByteVector Handshake::make_greeting(std::uint64_t host, std::uint64_t path) const {
  const Token proof = greeting_proof(nonce_, role_ == Role::dialler, secret_of(protection()));
  return Greeting{
      proof, instance_, config_.max_message_bytes, config_.max_channels, config_.max_streams, config_.name,
      host,  path}
      .encode();
}

Greeting Handshake::check_first_frame(Bytes frame) const {
  expect(state_ == State::awaiting_greeting && (take_frame_header(frame).flags & FrameHeader::kGreeting) != 0,
         "a frame before its greeting");
  std::optional<Greeting> greeting = Greeting::parse(frame);
  expect(greeting.has_value(), "a bad greeting");
  expect(same_token(greeting->proof, greeting_proof(nonce_, role_ != Role::dialler, secret_of(protection()))),
         "a greeting that does not answer the nonce");
  expect(!established_ || greeting->instance == peer_instance_, "the greeting of another process");
  return std::move(*greeting);
}

bool Handshake::handle_greeting(const Greeting& greeting) {
  state_ = State::up;
  peer_instance_ = greeting.instance;
  peer_host_ = greeting.host;
  if (role_ == Role::acceptor) epoch_ = newest_epoch_;
  if (proposed_) agreed_ = *std::exchange(proposed_, std::nullopt);
  transcript_ = ByteVector();
  return !std::exchange(established_, true);
}

bool Handshake::handle_link_lost() {
  if (state_ == State::no_link || state_ == State::retiring) return false;
  link_had_records_ = may_send_records();
  link_was_up_ = std::exchange(state_, State::retiring) == State::up;
  return true;
}

}  // namespace verbline::VERBLINE_ABI::detail
