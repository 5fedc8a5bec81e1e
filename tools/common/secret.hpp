// How the programs take a secret and a private key, which must not show on a command line.
#pragma once
#include <CLI/CLI.hpp>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "base/text.hpp"
#include "runtime/crypto/credentials.hpp"
#include "verbline/detail/interface.hpp"
#include "verbline/error.hpp"

namespace verbline::tools {

inline std::string read_file(const std::string& path, std::string_view what, std::size_t longest) {
  std::ifstream named;
  if (path != "-") named.open(path, std::ios::binary);
  std::istream& file = path == "-" ? std::cin : named;
  std::string text(longest + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.ends_with('\n')) text.pop_back();
  if (text.empty() || !file.eof()) {
    throw Error(Errc::bad_config, fmt::format("cannot read {} of 1 byte to {} from {}", what,
                                              detail::size_text(longest), detail::quote(path)));
  }
  return text;
}

class SecretOption : detail::Immovable {
 public:
  explicit SecretOption(CLI::App& app)
      : given_(app.add_option(
            "--secret-file", path_,
            "Read the listener's secret from this file (- for standard input); default: $VERBLINE_SECRET")) {}

  // Call it after parsing. The result is empty if there is no secret.
  std::string read() const {
    if (*given_) return read_file(path_, "a secret", 64 << 10);
    const char* secret = std::getenv("VERBLINE_SECRET");
    return secret != nullptr ? secret : "";
  }

 private:
  std::string path_;
  const CLI::Option* given_;
};

class CertificateOptions : detail::Immovable {
 public:
  explicit CertificateOptions(CLI::App& app)
      : given_(
            app.add_option("--certificate", paths_.certificate_chain,
                           "A PEM file with the certificate chain to show a listener that has Config::tls")) {
    for (CLI::Option* other :
         {app.add_option("--private-key", paths_.private_key, "A PEM file with its key"),
          app.add_option("--trusted-roots", paths_.trusted_roots, "A PEM file with the roots to trust")})
      given_->needs(other->needs(given_));
    app.add_option("--expect-identity", identity_,
                   "The name that the listener's certificate must have; default: the HOST")
        ->needs(given_);
  }

  // Call it after parsing. It checks the text, which would otherwise seem to be the peer's fault.
  std::optional<Tls> read() const {
    if (!*given_) return std::nullopt;
    const auto pem = [](const std::string& path) { return read_file(path, "PEM text", 1 << 20); };
    Tls tls{pem(paths_.certificate_chain), pem(paths_.private_key), pem(paths_.trusted_roots)};
    const detail::Credentials checked(tls);
    return tls;
  }
  const std::string& expected_identity() const { return identity_; }

 private:
  Tls paths_;
  std::string identity_;
  CLI::Option* given_;
};

}  // namespace verbline::tools
