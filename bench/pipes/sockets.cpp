// A plain blocking socket, with one write and one read for each message.
#include <openssl/ssl.h>
#include <memory>
#include <stdexcept>
#include "bench/pipes/socket.hpp"

namespace bench::pipes {
namespace {

class SocketPipe {
 public:
  // With `fresh`, each message is a new string, as it must be for a sender that gives its strings away.
  SocketPipe(const Options& options, bool fresh)
      : socket_(options), message_(options.size, kFiller), fresh_(fresh) {}

  void send(Stamp stamp) {
    if (fresh_) message_ = std::string(message_.size(), kFiller);
    write_stamp(message_.data(), message_.size(), stamp);
    socket_.write(message_.data(), message_.size());
  }

  Stamp receive() {
    socket_.read(message_.data(), message_.size());
    return read_stamp(message_.data(), message_.size());
  }

 private:
  Socket socket_;
  std::string message_;
  bool fresh_;
};

// TLS 1.3 with AES-128-GCM, which is OpenSSL's fastest here. A key that both ends know spares it a
// certificate.
class TlsPipe {
 public:
  explicit TlsPipe(const Options& options) : socket_(options), message_(options.size, kFiller) {
    SSL_CTX_set_ciphersuites(context_.get(), "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_read_ahead(context_.get(), 1);
    SSL_CTX_set_default_read_buffer_len(context_.get(), 256 << 10);
    SSL_CTX_set_psk_client_callback(
        context_.get(), [](SSL*, const char*, char* name, unsigned, unsigned char* key, unsigned) {
          std::copy_n("bench", sizeof "bench", name);
          return fill_key(key);
        });
    SSL_CTX_set_psk_server_callback(
        context_.get(), [](SSL*, const char*, unsigned char* key, unsigned) { return fill_key(key); });
    session_.reset(SSL_new(context_.get()));
    SSL_set_fd(session_.get(), socket_.descriptor());
    require(options.serves ? SSL_accept(session_.get()) : SSL_connect(session_.get()));
  }

  void send(Stamp stamp) {
    write_stamp(message_.data(), message_.size(), stamp);
    require(SSL_write(session_.get(), message_.data(), static_cast<int>(message_.size())));
  }

  Stamp receive() {
    for (std::size_t done = 0; done < message_.size();)
      done += require(SSL_read(session_.get(), &message_[done], static_cast<int>(message_.size() - done)));
    return read_stamp(message_.data(), message_.size());
  }

 private:
  static unsigned fill_key(unsigned char* key) {
    return static_cast<unsigned>(std::fill_n(key, 32, 1) - key);
  }
  static std::size_t require(int result) {
    return result > 0 ? static_cast<std::size_t>(result) : throw std::runtime_error("TLS failed");
  }

  Socket socket_;
  std::string message_;
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{SSL_CTX_new(TLS_method()), SSL_CTX_free};
  std::unique_ptr<SSL, decltype(&SSL_free)> session_{nullptr, SSL_free};
};

}  // namespace
}  // namespace bench::pipes

int main(int argc, char** argv) {
  using namespace bench::pipes;
  return run_program(
      argc, argv, "Times a plain blocking socket.",
      {{"reused", way<SocketPipe>(false)}, {"fresh", way<SocketPipe>(true)}, {"tls", way<TlsPipe>()}});
}
