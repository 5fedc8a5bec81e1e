#pragma once
#include <openssl/ssl.h>

#include <optional>

#include "runtime/crypto/credentials.hpp"
#include "runtime/crypto/secret.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One side of a TLS 1.3 handshake, in memory. It does no I/O, and one thread at a time uses it. A step may
// take milliseconds.
class TlsHandshake : Immovable {
 public:
  struct Terms {
    bool is_client = false;
    std::shared_ptr<const Credentials> credentials{};  // null: the secret is a pre-shared key
    std::string secret{};
    ByteVector transcript{};  // the two sides agree only if this and the secret are the same
    std::vector<std::string> expected_names{};  // the peer's certificate must have one, if any are given
  };

  struct Failure {
    std::string why;
    bool about_certificate = false;  // so another attempt would end the same way
  };

  explicit TlsHandshake(Terms terms) : terms_(std::move(terms)) {}

  // Takes the peer's flight, which is empty for the client's first step, and returns ours. After a failure
  // that may hold an alert. A client that has agreed may still hear that it was refused. Throws
  // out_of_memory.
  ByteVector step(Bytes flight);

  const std::optional<Agreement>& agreement() const { return agreement_; }
  const std::optional<Failure>& failure() const { return failure_; }

 private:
  static void free_ssl(SSL*);
  static TlsHandshake& of(SSL*);
  static int verify(int trusted, X509_STORE_CTX*) noexcept;

  void begin();
  void use_secret();
  int give_session(SSL_SESSION**) noexcept;
  bool judge(bool trusted, X509_STORE_CTX*);
  void conclude();
  Failure explain() const;

  const Terms terms_;
  Owned<SSL, &free_ssl> ssl_;
  Secret psk_;
  std::optional<Agreement> agreement_;
  std::optional<Failure> failure_;
};

}  // namespace verbline::VERBLINE_ABI::detail
