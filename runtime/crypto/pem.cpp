#include "runtime/crypto/pem.hpp"

#include <openssl/pem.h>

#include <algorithm>

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kMaxPemBytes = 1 << 20;
constexpr std::string_view kPemBegin = "-----BEGIN ";
constexpr std::string_view kPemEnd = "-----END ";

[[noreturn]] void refuse_pem(std::string_view member, std::string_view why) {
  throw errorf(Errc::bad_config, "Tls::{} {}", member, why);
}

bool holds_text(std::string_view whole, std::string_view part) {
  return whole.find(part) != std::string_view::npos;
}

std::string_view why_not_pem(std::string_view text) {
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) return "is empty";
  if (holds_text(text, {"B\0E\0G\0I\0N", 9})) return "is UTF-16; save the file as UTF-8 or ASCII";
  if (text.starts_with('0') && holds_text(text, {"\0", 1}))
    return "is binary, perhaps DER or PKCS #12; convert it to PEM with openssl";
  return "has no -----BEGIN line; give the PEM text itself, and not the name of its file";
}

// One -----BEGIN to -----END, as OpenSSL wants it. Whatever lies round it is ignored.
class PemBlock : Immovable {
 public:
  // Files get indented, joined without a line break, or saved with other line ends, and environment variables
  // get spaces or "\n" in place of those.
  PemBlock(std::string_view label, std::string_view body) {
    constexpr std::size_t kCharsInLine = 64;
    text_.reserve(2 * (body.size() + label.size()) +
                  kCharsInLine);  // so that no copy of a key is left behind
    text_.append(kPemBegin).append(label).append("-----\n");
    std::size_t kept = 0;
    for (std::size_t at = 0; at < body.size(); ++at) {
      if (body.substr(at, 2) == "\\n" || body.substr(at, 2) == "\\r") {
        ++at;
      } else if (!holds_text(" \t\r\n", body.substr(at, 1))) {
        text_ += body[at];
        if (++kept % kCharsInLine == 0) text_ += '\n';
      }
    }
    text_.append(kept % kCharsInLine == 0 ? "" : "\n").append(kPemEnd).append(label).append("-----\n");
    source_.reset(BIO_new_mem_buf(text_.data(), static_cast<int>(text_.size())));
    require_openssl(source_ != nullptr, "read PEM text");
  }
  ~PemBlock() { OPENSSL_cleanse(text_.data(), text_.size()); }

  BIO* source() const { return source_.get(); }

 private:
  std::string text_;
  Owned<BIO, &BIO_free> source_;
};

// Calls use(label, body) for each block whose label ends with `kind`.
template <class Use>
void for_each_block(std::string_view pem, std::string_view member, std::string_view kind, Use use) {
  if (pem.size() > kMaxPemBytes) refuse_pem(member, "is longer than 1 MiB");
  if (!holds_text(pem, kPemBegin)) refuse_pem(member, why_not_pem(pem));
  bool found = false;
  for (std::size_t begin = 0; (begin = pem.find(kPemBegin)) != std::string_view::npos;) {
    pem.remove_prefix(begin + kPemBegin.size());
    const std::string_view block = pem.substr(0, pem.find(kPemBegin));
    const std::size_t end = block.find(kPemEnd);
    const std::string_view label = block.substr(0, block.find("-----"));
    const std::size_t body = label.size() + 5;
    if (end == std::string_view::npos || end < body)
      refuse_pem(member, "has a -----BEGIN line without its -----END line; it may have been cut short");
    if (!label.ends_with(kind)) continue;
    found = true;
    use(label, block.substr(body, end - body));
  }
  if (!found)
    refuse_pem(member, fmt::format("has PEM text, but no {}; check that it is the right file", kind));
}

// OpenSSL's own would ask on the terminal.
int no_password(char* /*into*/, int /*room*/, int /*writing*/, void* /*user*/) { return -1; }

}  // namespace

std::vector<Certificate> read_certificates(std::string_view pem, std::string_view member) {
  std::vector<Certificate> all;
  for_each_block(pem, member, "CERTIFICATE", [&](std::string_view label, std::string_view body) {
    const PemBlock block(label, body);
    Certificate read(PEM_read_bio_X509_AUX(block.source(), nullptr, &no_password, nullptr));
    if (!read)
      refuse_pem(member,
                 fmt::format("has a damaged certificate, number {}: {}", all.size() + 1, openssl_reason()));
    all.push_back(std::move(read));
  });
  return all;
}

PrivateKey read_private_key(std::string_view pem, std::string_view member) {
  PrivateKey key;
  for_each_block(pem, member, "PRIVATE KEY", [&](std::string_view label, std::string_view body) {
    if (key) refuse_pem(member, "has several keys; keep only that of the certificate");
    if (label.starts_with("ENCRYPTED") || holds_text(body, ",ENCRYPTED"))
      refuse_pem(member, "is encrypted; decrypt it first, as with openssl pkey");
    if (label.starts_with("OPENSSH"))
      refuse_pem(member, "is in OpenSSH's format; give the certificate's own key");
    const PemBlock block(label, body);
    key.reset(PEM_read_bio_PrivateKey(block.source(), nullptr, &no_password, nullptr));
    if (!key) refuse_pem(member, "is damaged: " + openssl_reason());
  });
  return key;
}

}  // namespace verbline::VERBLINE_ABI::detail
