// How the programs take a listener's secret, which must not show on a command line.
#pragma once
#include <CLI/CLI.hpp>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "base/text.hpp"
#include "verbline/detail/interface.hpp"
#include "verbline/error.hpp"

namespace verbline::tools {

class SecretOption : detail::Immovable {
 public:
  explicit SecretOption(CLI::App& app)
      : given_(app.add_option(
            "--secret-file", path_,
            "Read the listener's secret from this file (- for standard input); default: $VERBLINE_SECRET")) {}

  // Call it after parsing. The result is empty if there is no secret.
  std::string read() const {
    if (*given_) return read_file();
    const char* secret = std::getenv("VERBLINE_SECRET");
    return secret != nullptr ? secret : "";
  }

 private:
  std::string read_file() const {
    constexpr std::size_t kLongest = 64 << 10;
    std::ifstream named;
    if (path_ != "-") named.open(path_, std::ios::binary);
    std::istream& file = path_ == "-" ? std::cin : named;
    std::string secret(kLongest + 1, '\0');
    file.read(secret.data(), static_cast<std::streamsize>(secret.size()));
    secret.resize(static_cast<std::size_t>(file.gcount()));
    if (secret.ends_with('\n')) secret.pop_back();
    if (secret.empty() || !file.eof()) {
      throw Error(Errc::bad_config,
                  fmt::format("cannot read a secret of 1 byte to 64 KiB from {}", detail::quote(path_)));
    }
    return secret;
  }

  std::string path_;
  const CLI::Option* given_;
};

}  // namespace verbline::tools
