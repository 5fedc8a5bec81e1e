#include "runtime/crypto/certificate_names.hpp"

#include <arpa/inet.h>
#include <openssl/x509v3.h>

#include "base/ranges.hpp"
#include "base/text.hpp"
#include "runtime/crypto/openssl.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

std::string_view text_of(const ASN1_STRING* string) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(string)),
          static_cast<std::size_t>(ASN1_STRING_length(string))};
}

std::string address_text(std::string_view bytes) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (bytes.size() != sizeof(in_addr) && bytes.size() != sizeof(in6_addr)) return {};
  inet_ntop(bytes.size() == sizeof(in_addr) ? AF_INET : AF_INET6, bytes.data(), text.data(), text.size());
  return text.data();
}

std::string common_name(X509* certificate) {
  const X509_NAME* subject = X509_get_subject_name(certificate);
  const int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  unsigned char* utf8 = nullptr;
  const int size =
      index < 0 ? -1
                : ASN1_STRING_to_UTF8(&utf8, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, index)));
  const auto free = [](unsigned char* text) { OPENSSL_free(text); };
  const std::unique_ptr<unsigned char, decltype(free)> owner(utf8);
  return size <= 0 ? std::string() : std::string(utf8, utf8 + size);
}

}  // namespace

std::vector<std::string> names_of(X509* certificate) {
  const Owned<GENERAL_NAMES, &GENERAL_NAMES_free> listed(
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)));
  std::vector<std::string> names;
  for (const int wanted : {GEN_URI, GEN_DNS, GEN_IPADD}) {
    for (int index = 0; index < sk_GENERAL_NAME_num(listed.get()); ++index) {
      int kind = 0;
      const void* value = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(listed.get(), index), &kind);
      if (kind != wanted) continue;
      const std::string_view text = text_of(static_cast<const ASN1_STRING*>(value));
      names.push_back(kind == GEN_IPADD ? address_text(text) : std::string(text));
    }
  }
  if (names.empty()) names.push_back(common_name(certificate));
  std::erase_if(names, [](const std::string& name) { return name.empty() || printable(name) != name; });
  return names;
}

bool has_name(X509* certificate, const std::string& name) {
  if (std::ranges::count(names_of(certificate), name) != 0) return true;
  // OpenSSL takes a leading dot for "any subdomain".
  if (name.empty() || name.starts_with('.') || printable(name) != name) return false;
  constexpr int kNotAnAddress = -2;
  if (const int found = X509_check_ip_asc(certificate, name.c_str(), 0); found != kNotAnAddress)
    return found == 1;
  constexpr unsigned kRules = X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT;
  return X509_check_host(certificate, name.data(), name.size() - (name.ends_with('.') ? 1 : 0), kRules,
                         nullptr) == 1;
}

}  // namespace verbline::VERBLINE_ABI::detail
