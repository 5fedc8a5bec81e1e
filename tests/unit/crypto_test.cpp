// Sealing, PEM text and TLS handshakes, without a runtime.
#include <doctest/doctest.h>
#include <openssl/err.h>

#include <regex>

#include "base/text.hpp"
#include "runtime/crypto/frame_cipher.hpp"
#include "runtime/crypto/tls_handshake.hpp"
#include "tests/support/certificates.hpp"
#include "verbline/error.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

using test::Authority;
using test::CertificatePlan;

Secret secret_named(std::string_view name) { return Secret::derived_from(name, "test"); }

ByteVector sealed_by(FrameCipher& cipher, std::string_view head, std::string_view tail = {}) {
  ByteVector sealed(head.size() + tail.size() + FrameCipher::kTagBytes);
  cipher.seal(bytes_of(head), bytes_of(tail), sealed.data());
  return sealed;
}

std::optional<std::string> opened_by(FrameCipher& cipher, Bytes sealed) {
  ByteVector plain(sealed.size());
  if (!cipher.open(sealed, plain.data())) return std::nullopt;
  return std::string(chars_of(plain).substr(0, sealed.size() - FrameCipher::kTagBytes));
}

std::string hex_of(Bytes bytes) {
  std::string hex;
  for (const std::byte each : bytes) hex += fmt::format("{:02x}", std::to_integer<int>(each));
  return hex;
}

// Python's hmac and cryptography packages gave these, by the rules in docs/wire-protocol.md.
TEST_CASE("sealed frames have the bytes that the wire protocol describes, before and after a change of key") {
  FrameCipher sealer(Secret{});
  CHECK(hex_of(sealed_by(sealer, "verb", "line")) == "389695b0dc523c749d365b4813ade30b36f39c3f165f88e7");
  for (std::uint64_t frame = 1; frame < FrameCipher::kFramesOfFirstKey; ++frame) sealed_by(sealer, "x");
  CHECK(hex_of(sealed_by(sealer, "verbline")) == "39eb636c24a9875801fa346d1f681439465880aca03ac958");
}

TEST_CASE("both ends change the key after the same number of bytes, and only then") {
  FrameCipher sealer(secret_named("a"), 1000);
  FrameCipher opener(secret_named("a"), 1000);
  FrameCipher unchanging(secret_named("a"));
  const std::string text(300, 't');
  for (unsigned frame = 0; frame < 100; ++frame) {
    const ByteVector sealed = sealed_by(sealer, text.substr(0, 7), text.substr(7));
    CHECK(opened_by(opener, sealed) == text);
    CHECK(opened_by(unchanging, sealed).has_value() == (frame < 4));
  }
}

TEST_CASE("a frame that is changed, cut, repeated or out of turn does not open, nor does any after it") {
  FrameCipher sealer(secret_named("a"));
  const ByteVector first = sealed_by(sealer, "first");
  const ByteVector second = sealed_by(sealer, "first");
  CHECK(first != second);
  std::vector<ByteVector> wrong{second, {}, {first.begin(), first.end() - 1}, pack(Bytes(first), 'x')};
  for (std::size_t bit = 0; bit < 8 * first.size(); ++bit)
    wrong.emplace_back(first)[bit / 8] ^= static_cast<std::byte>(1U << bit % 8);
  for (const ByteVector& frame : wrong) {
    FrameCipher opener(secret_named("a"));
    CHECK(!opened_by(opener, frame));
    CHECK(!opened_by(opener, second));
  }
  FrameCipher opener(secret_named("a"));
  CHECK(opened_by(opener, first) == "first");
  CHECK(!opened_by(opener, first));
  FrameCipher stranger(secret_named("b"));
  CHECK(!opened_by(stranger, first));
}

struct TwoSides {
  TwoSides(TlsHandshake::Terms of_client, TlsHandshake::Terms of_server)
      : client((of_client.is_client = true, std::move(of_client))), server(std::move(of_server)) {
    ByteVector flight = client.step({});
    for (bool servers_turn = true; !flight.empty(); servers_turn = !servers_turn)
      flight = (servers_turn ? server : client).step(flight);
    CHECK(ERR_peek_error() == 0);
  }

  bool agree() const {
    return client.agreement() && server.agreement() &&
           client.agreement()->master.bytes == server.agreement()->master.bytes;
  }

  TlsHandshake client;
  TlsHandshake server;
};

TlsHandshake::Terms showing(const Tls& tls, std::vector<std::string> expected = {}) {
  return {.credentials = std::make_shared<const Credentials>(tls), .expected_names = std::move(expected)};
}

std::string complaint_of(const TlsHandshake& side) { return side.failure() ? side.failure()->why : "none"; }

TEST_CASE("a pre-shared key gives both sides a fresh secret, if they saw the same hello and answer") {
  const TlsHandshake::Terms terms{.secret = "sesame", .transcript = pack('a')};
  const TwoSides first(terms, terms);
  const TwoSides second(terms, terms);
  REQUIRE((first.agree() && second.agree()));
  CHECK(first.client.agreement()->master.bytes != second.client.agreement()->master.bytes);
  CHECK(!TwoSides(terms, {.secret = "sesame", .transcript = pack('b')}).agree());
  const TwoSides guessed({.secret = "guess", .transcript = terms.transcript}, terms);
  CHECK((guessed.client.failure() && guessed.server.failure()));
}

TEST_CASE("a certificate does not stand in for a key, nor a key for a certificate") {
  const Tls tls = Authority().issue({"DNS:a"});
  const TwoSides keyed_client({.secret = "sesame"}, showing(tls));
  CHECK((!keyed_client.client.agreement() && !keyed_client.server.agreement()));
  const TwoSides keyed_server(showing(tls), {.secret = "sesame"});
  CHECK((!keyed_server.client.agreement() && !keyed_server.server.agreement()));
  TlsHandshake::Terms with_both = showing(tls);
  with_both.secret = "sesame";
  CHECK(TwoSides(with_both, with_both).agree());
  CHECK(!TwoSides(showing(tls), with_both).agree());
}

TEST_CASE("a certificate's identity is its URI, else its DNS name, address or common name") {
  const Authority root;
  const Authority middle("middle", &root);
  for (const auto& [plan, identity] : std::vector<std::pair<CertificatePlan, std::string>>{
           {{"IP:192.0.2.1,DNS:a.example,URI:spiffe://example/a"}, "spiffe://example/a"},
           {{.names = "IP:192.0.2.1,DNS:a.example,DNS:b.example", .algorithm = "RSA"}, "a.example"},
           {{.names = "IP:2001:db8::1", .algorithm = "EC"}, "2001:db8::1"},
           {{"", "common"}, "common"}}) {
    const TwoSides sides(showing(middle.issue(plan)), showing(root.issue({"DNS:server"})));
    REQUIRE(sides.agree());
    CHECK(sides.server.agreement()->identity == identity);
    CHECK(sides.client.agreement()->identity == "server");
  }
}

TEST_CASE("a server is believed only for the names in its certificate") {
  const Authority root;
  const Tls client = root.issue({"DNS:client"});
  const Tls server =
      root.issue({"URI:spiffe://example/a,DNS:*.pool.example,DNS:a.example,IP:2001:db8::1", "common"});
  for (const char* name :
       {"spiffe://example/a", "x.pool.example", "A.Example", "a.example.", "2001:db8:0::1"})
    CHECK_MESSAGE(TwoSides(showing(client, {"other", name}), showing(server)).agree(), name);
  for (const std::string& name : std::vector<std::string>{"spiffe://example/b",
                                                          "x.y.pool.example",
                                                          "pool.example",
                                                          ".example",
                                                          "common",
                                                          "2001:db8::2",
                                                          "",
                                                          {"a.example\0", 10}}) {
    const TwoSides sides(showing(client, {name}), showing(server));
    CHECK(complaint_of(sides.client).find("is not for") != std::string::npos);
    CHECK(complaint_of(sides.server).find("lacks the name") != std::string::npos);
  }
}

TEST_CASE("both sides say what is wrong with a certificate, whichever side has it") {
  const Authority root;
  const auto trusting_root = [&](Tls tls) {
    tls.trusted_roots = root.roots();
    return tls;
  };
  for (const auto& [bad, words] : std::vector<std::pair<Tls, std::string>>{
           {root.issue({.names = "DNS:bad", .first_day = -9, .last_day = -2}), "expired"},
           {root.issue({.names = "DNS:bad", .first_day = 2}), "not valid yet"},
           {root.issue({.names = "DNS:bad", .usage = "codeSigning"}), "not meant for this use"},
           {trusting_root(Authority("other").issue({"DNS:bad"})), "untrusted"},
           {trusting_root(Authority("root").issue({"DNS:bad"})), "untrusted"}}) {
    const Tls good = root.issue({"DNS:good"});
    for (const bool at_client : {false, true}) {
      const TwoSides sides(showing(at_client ? bad : good), showing(at_client ? good : bad));
      for (const TlsHandshake* side : {&sides.client, &sides.server}) {
        const std::string complaint = complaint_of(*side);
        CAPTURE(complaint);
        CHECK((complaint.find(words) != std::string::npos && complaint.find("\"bad\"") != std::string::npos));
        CHECK((!side->agreement() && side->failure() && side->failure()->about_certificate));
      }
    }
  }
}

std::string with_replaced(const std::string& text, const char* pattern, const char* by) {
  return std::regex_replace(text, std::regex(pattern), by);
}

TEST_CASE("PEM text works as people save it") {
  const Authority root;
  const Authority middle("middle", &root);
  const Tls tls = middle.issue({"DNS:a"});
  const auto check_works = [&](const Tls& saved) { CHECK(TwoSides(showing(saved), showing(tls)).agree()); };
  for (const auto& [pattern, by] : std::vector<std::pair<const char*, const char*>>{
           {"\n", "\r\n"},
           {"\n", "\r"},
           {"\n", " \n\n\t  "},
           {"\n", " "},
           {"\n", ""},
           {"\n", "\\n"},
           {"-----BEGIN", "\xef\xbb\xbf-----BEGIN"},
           {"-----BEGIN", "Bag Attributes\n  friendlyName: a\n-----BEGIN"}}) {
    const std::string replacement = by;
    CAPTURE(replacement);
    check_works({with_replaced(tls.certificate_chain, pattern, by),
                 with_replaced(tls.private_key, pattern, by),
                 with_replaced(Authority("other").roots() + tls.trusted_roots, pattern, by)});
  }
  const std::string all_in_one = tls.trusted_roots + tls.private_key + tls.certificate_chain;
  check_works({all_in_one, all_in_one, tls.trusted_roots});
}

TEST_CASE("PEM text that cannot work is refused with its member and the cause, and is not shown") {
  const Authority root;
  const Tls tls = root.issue({"DNS:a"});
  const std::string key_line = tls.private_key.substr(tls.private_key.find('\n') + 25, 30);
  const auto check_refused = [&](std::string Tls::*member, const std::string& text, const char* words) {
    Tls bad = tls;
    bad.*member = text;
    try {
      const Credentials credentials(bad);
      FAIL_CHECK("accepted: ", words);
    } catch (const Error& error) {
      const std::string sentence = error.what();
      CHECK_MESSAGE(sentence.find(words) != std::string::npos, sentence);
      CHECK((error.errc() == Errc::bad_config && sentence.find(key_line) == std::string::npos));
    }
    CHECK(ERR_peek_error() == 0);
  };
  std::string wide = "\xff\xfe";
  for (const char each : tls.trusted_roots) wide.append({each, '\0'});
  check_refused(&Tls::trusted_roots, wide, "trusted_roots is UTF-16");
  check_refused(&Tls::trusted_roots, " \n", "trusted_roots is empty");
  check_refused(&Tls::trusted_roots, std::string((1 << 20) + 1, 'x'), "longer than 1 MiB");
  check_refused(&Tls::trusted_roots, tls.trusted_roots + tls.trusted_roots.substr(0, 100), "cut short");
  check_refused(&Tls::trusted_roots, tls.trusted_roots + with_replaced(tls.trusted_roots, "\nM", "\n?"),
                "number 2");
  check_refused(&Tls::certificate_chain, "/etc/tls/a.pem", "not the name of its file");
  check_refused(&Tls::certificate_chain, {"0\x82\x01\x00", 4}, "DER");
  check_refused(&Tls::certificate_chain, tls.private_key, "no CERTIFICATE");
  std::string long_chain = tls.certificate_chain;
  while (long_chain.size() < 2 * Credentials::kMaxChainBytes) long_chain += tls.trusted_roots;
  check_refused(&Tls::certificate_chain, long_chain, "may have 16 KiB");
  check_refused(&Tls::private_key, tls.certificate_chain, "private_key has PEM text, but no PRIVATE KEY");
  check_refused(&Tls::private_key, root.issue({"DNS:a"}).private_key, "belongs to no certificate");
  check_refused(&Tls::private_key, with_replaced(tls.private_key, " PRIVATE", " ENCRYPTED PRIVATE"),
                "is encrypted");
  check_refused(&Tls::private_key, with_replaced(tls.private_key, "\nM", "\nA"), "is damaged");
  check_refused(&Tls::private_key, tls.private_key + tls.private_key, "several keys");
  CHECK_THROWS_WITH(Credentials(root.issue({"", ""})), doctest::Contains("names nobody"));
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
