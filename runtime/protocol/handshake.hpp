#pragma once
#include <variant>

#include "runtime/crypto/secret.hpp"
#include "runtime/protocol/replay_log.hpp"
#include "runtime/wire/handshake_messages.hpp"
#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail {

enum class Role : std::uint8_t { dialler, acceptor };

// The listener's own gates: its allow list, versions and secret, and that both sides or neither have a
// certificate. `hello` is what `bytes` parsed to. Gives the key that it proves.
std::variant<std::shared_ptr<const Key>, Rejection> check_hello(
    Bytes bytes, const std::optional<Hello>& hello, const SocketAddress& peer, std::span<const Cidr> allow,
    std::span<const std::shared_ptr<const Key>> keys, std::uint64_t instance, bool has_certificate = false);
// The answer to a hello for an endpoint that is not, or no longer, here.
Rejection forgotten(const Hello&, std::uint64_t instance);

// One session's hellos, answers and greetings, link after link, and the terms that they fix.
class Handshake {
 public:
  enum class State : std::uint8_t { no_link, awaiting_answer, awaiting_greeting, up, retiring };

  Handshake(Role role, const Config& config, std::uint64_t instance, std::string_view secret)
      : role_(role), config_(config), instance_(instance), secret_(secret) {}

  Role role() const { return role_; }
  State state() const { return state_; }
  bool established() const { return established_; }            // some link has been up
  bool link_was_up() const { return link_was_up_; }            // the last one that was lost
  bool link_had_records() const { return link_had_records_; }  // or could have had
  // A resuming dialler does not wait for the acceptor's greeting, which would add a round trip to the gap.
  bool may_send_records() const {
    return state_ == State::up ||
           (state_ == State::awaiting_greeting && role_ == Role::dialler && established_);
  }
  // If this is false, the dialler's first connect is still going on.
  bool dialler_resumes() const { return hello_.purpose == Purpose::resume; }
  std::uint32_t epoch() const { return epoch_; }
  std::uint64_t peer_instance() const { return peer_instance_; }
  bool peer_allows_reads() const { return peer_allows_reads_; }  // its Config::remote_read
  const FrameSizes& sizes() const { return sizes_; }
  std::uint64_t peer_last_received() const { return peer_last_received_; }

  // The dialler, in handshake_dial.cpp. Unless `listener_id` is 0, only the listener with that id will do.
  struct Verdict {
    enum class Kind : std::uint8_t { accepted, try_next, another_process, refused, peer_gave_up } kind;
    Fault fault{};
    bool from_our_peer = false;  // of an established session
    std::uint8_t offers = 0;
    std::uint16_t rdma_port = 0;
    bool asks_for_knock = false;
    bool on_peers_host = false;  // another process has answered, and it shares its ports with our peer
  };
  ByteVector make_hello(Token id, const Traits&, std::uint64_t listener_id, std::uint64_t last_received);
  Verdict handle_answer(Bytes, const ReplayLog&);
  Verdict handle_rejection(Bytes) const;
  // Our peer answers a path probe with a rejection, so the probe changes nothing in the session.
  // A knock goes to the TCP port, and brings a pass for later hellos and the port for RDMA, or 0.
  ByteVector make_knock(Token id, const Traits&) const;
  std::optional<std::uint16_t> handle_knock_heard(Bytes rejection);  // nothing for any other rejection
  ByteVector make_path_probe(const Traits&) const;
  bool answers_path_probe(Bytes rejection) const;

  // The acceptor. Unless a hello is rejected, it is answered, once any link that the session has is retired.
  std::optional<Rejection> handle_hello(const Hello&, const ReplayLog&, bool session_takes_links);
  void agree_terms(const Hello&, const Traits&);
  ByteVector make_answer(const Hello&, const ListenerFacts&, std::uint64_t last_received, const Token& nonce);
  void forget_unproved_hello() { newest_epoch_ = epoch_; }

  // Encryption, in handshake_keys.cpp. Every link for a new endpoint negotiates it, and may then need a TLS
  // handshake. The outcome holds for later links once a greeting has proved it.
  Encryption encryption() const { return protection().encryption; }
  bool seals_frames() const { return encryption() != Encryption::off; }
  bool needs_tls() const { return proposed_ && !proposed_->agreement && (seals_frames() || config_.tls); }
  std::string_view secret() const { return secret_; }
  const ByteVector& transcript() const { return transcript_; }  // the latest hello and its answer
  void handle_agreement(const Agreement&);                      // throws Errc::malformed
  std::string identity() const { return agreed_.agreement ? agreed_.agreement->identity : ""; }
  std::string channel_binding() const;
  LinkSecrets link_secrets() const { return secrets_for("link", transcript_); }
  LinkSecrets rail_secrets(std::uint32_t rail, const Token& nonce) const;
  bool vouches_for(const Hello&, Bytes) const;  // checks a MAC that the listener could not

  // Extra rails of the link that is up, in handshake_rails.cpp. They change nothing here.
  ByteVector make_rail_hello(std::uint32_t rail, const Traits&) const;
  ByteVector make_rail_answer(const Hello&, const Token& nonce) const;
  std::optional<Token> nonce_of_rail_answer(Bytes, std::uint32_t rail) const;  // if our peer made it
  Token rail_proof(const Token& nonce, Role from) const;

  void handle_link_made() {
    state_ = role_ == Role::dialler ? State::awaiting_answer : State::awaiting_greeting;
  }
  ByteVector make_greeting(std::uint64_t host = 0, std::uint64_t path = 0) const;
  Greeting check_first_frame(Bytes) const;  // throws Errc::malformed, and changes nothing
  bool handle_greeting(const Greeting&);    // true the first time
  bool handle_link_lost();                  // false if there was none to lose
  void handle_link_retired() {
    state_ = State::no_link;
    proposed_.reset();
  }

 private:
  struct Protection {
    Encryption encryption = Encryption::off;
    std::optional<Agreement> agreement{};
  };

  const Protection& protection() const { return proposed_ ? *proposed_ : agreed_; }
  Encryption wanted_on(Scheme) const;
  void negotiate(Purpose, Encryption ours, Encryption theirs);
  void note_transcript(const Answer&);
  ByteVector signed_hello(Hello) const;
  std::string_view answer_secret(Purpose) const;
  std::string_view secret_of(const Protection&) const;
  LinkSecrets secrets_for(std::string_view label, Bytes context) const;

  Verdict judge_answer(const Answer&, Bytes, const ReplayLog&);
  Verdict judge_rejection(const Rejection&) const;
  Verdict other_version(const std::string& detail) const;
  Verdict turned_away(Errc, std::string why) const;

  const Role role_;
  const Config& config_;
  const std::uint64_t instance_;
  const std::string_view secret_;
  State state_ = State::no_link;
  bool established_ = false;
  bool link_was_up_ = false;
  bool link_had_records_ = false;

  // These three are fixed once it is established.
  bool peer_allows_reads_ = false;
  std::uint64_t peer_instance_ = 0;
  std::uint64_t peer_host_ = 0;

  // Of the latest link.
  FrameSizes sizes_;
  std::uint32_t epoch_ = 0;
  std::uint32_t newest_epoch_ = 0;  // an acceptor's is above epoch_ while a link has yet to be proved
  Hello hello_;
  std::uint64_t listener_id_ = 0;
  Token nonce_{};
  Token pass_{};
  std::uint64_t peer_last_received_ = 0;
  std::optional<Protection> proposed_;  // until it is up, if it is for a new endpoint
  ByteVector transcript_;               // likewise, if it has any protection

  Protection agreed_;
};

}  // namespace verbline::VERBLINE_ABI::detail
