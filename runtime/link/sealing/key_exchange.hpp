#pragma once

#include "runtime/crypto/tls_handshake.hpp"
#include "runtime/link/sealing/sealed_link.hpp"
#include "runtime/progress/loop.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Carries a TLS handshake in the first frames of a link, and has a helper thread compute each step. The two
// sides take turns, and the acceptor has the last word. It belongs to one loop.
class KeyExchange : Immovable {
 public:
  // `on_outcome` runs once there is an agreement or a failure.
  KeyExchange(Loop&, Supervisor&, SealedLink&, TlsHandshake::Terms, Action on_outcome);

  void start();
  void take_frame(Bytes);  // these two throw Errc::malformed
  void answer();           // once the frame's receive has been posted again
  void stop() { turn_ = Turn::over; }

  const std::optional<Agreement>& agreement() const { return agreement_; }
  const std::optional<TlsHandshake::Failure>& failure() const { return failure_; }
  bool has_told_peer() const { return has_told_peer_; }  // of the failure, so the peer will end the link

 private:
  enum class Turn : std::uint8_t { peers, ours, helpers, over };
  // Whoever's turn it is may touch it.
  struct Work {
    explicit Work(TlsHandshake::Terms terms) : tls(std::move(terms)) {}
    TlsHandshake tls;
    ByteVector flight;
    std::exception_ptr error;
  };

  void compute();
  void on_computed();
  void send(Bytes flight);
  void conclude();

  Loop& loop_;
  SealedLink& link_;
  const bool is_dialler_;
  const std::shared_ptr<Work> work_;
  Action on_outcome_;
  RemoteWaker computed_;
  Turn turn_ = Turn::peers;
  unsigned frames_taken_ = 0;
  ByteVector outgoing_;
  std::optional<Agreement> agreement_;
  std::optional<TlsHandshake::Failure> failure_;
  bool has_told_peer_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
