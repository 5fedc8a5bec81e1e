#include "runtime/crypto/openssl.hpp"

#include <openssl/crypto.h>
#include <openssl/err.h>

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// OpenSSL would free its state in an exit handler, under our threads and before a global Runtime has sent its
// last messages. Only its first user can forbid that.
[[gnu::constructor(101)]] void keep_openssl_until_the_end() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

}  // namespace

InOpenSsl::InOpenSsl() noexcept { ERR_clear_error(); }

InOpenSsl::~InOpenSsl() { ERR_clear_error(); }

std::string openssl_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason != nullptr ? reason : "no reason was given";
}

void throw_openssl_failure(const char* doing) {
  const std::string reason = openssl_reason();
  ERR_clear_error();
  throw errorf(Errc::out_of_memory, "OpenSSL cannot {}: {}; check free memory, and openssl.cnf", doing,
               reason);
}

}  // namespace verbline::VERBLINE_ABI::detail
