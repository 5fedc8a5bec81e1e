// PEM text is read or refused, and neither a changed TLS flight nor a made-up frame is believed.
#include "runtime/crypto/certificate_names.hpp"
#include "runtime/crypto/frame_cipher.hpp"
#include "runtime/crypto/tls_handshake.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "tests/support/certificates.hpp"
#include "verbline/error.hpp"

namespace verbline::fuzz {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace): all of it is the subject

const Tls& genuine() {
  static const Tls tls = test::Authority().issue({"URI:spiffe://fuzz/a,DNS:*.fuzz.example,IP:192.0.2.1"});
  return tls;
}

// Bytes from nowhere seldom get past the first check, so the input says how to change genuine ones.
template <class Container>
void splice(Container& bytes, ByteReader& in) {
  const std::size_t at = in.get<std::uint16_t>() % (bytes.size() + 1);
  const std::size_t removed = std::min<std::size_t>(in.get<std::uint8_t>(), bytes.size() - at);
  const auto* added = reinterpret_cast<const typename Container::value_type*>(in.rest().data());
  const auto place = bytes.begin() + static_cast<std::ptrdiff_t>(at);
  bytes.insert(bytes.erase(place, place + static_cast<std::ptrdiff_t>(removed)), added,
               added + in.rest().size());
}

void read_pem(ByteReader& in) try {
  const InOpenSsl inside;
  const bool is_key = in.get<std::uint8_t>() % 2 != 0;
  std::string text = is_key ? genuine().private_key : genuine().certificate_chain;
  splice(text, in);
  if (is_key) return must(read_private_key(text, "key") != nullptr, "no key, and no error");
  for (const Certificate& each : read_certificates(text, "chain"))
    for (const std::string& name : names_of(each.get()))
      must(has_name(each.get(), name), "a certificate lacks its own name");
} catch (const Error& error) {
  must(error.errc() == Errc::bad_config, "bad PEM text gave another error than bad_config");
}

void shake_hands(ByteReader& in) {
  static const auto credentials = std::make_shared<const Credentials>(genuine());
  const auto choice = in.get<std::uint8_t>();
  TlsHandshake::Terms terms{false, choice % 2 == 0 ? credentials : nullptr, "sesame"};
  TlsHandshake server(terms);
  terms.is_client = true;
  TlsHandshake client(terms);
  ByteVector flight = client.step({});
  for (unsigned turn = 0; !flight.empty(); ++turn) {
    must(turn < 8, "a handshake does not end");
    if (turn == choice / 2 % 3U) splice(flight, in);
    flight = (turn % 2 == 0 ? server : client).step(flight);
  }
  if (!server.agreement() || !client.agreement()) return;
  must(server.agreement()->master.bytes == client.agreement()->master.bytes,
       "the two sides agreed on different keys");
}

}  // namespace

void try_input(Bytes input) {
  ByteVector plain(input.size());
  must(!FrameCipher(Secret{}).open(input, plain.data()), "a frame that nobody sealed was opened");
  ByteReader in(input);
  in.get<std::uint8_t>() % 8 == 0 ? shake_hands(in) : read_pem(in);
}

}  // namespace verbline::fuzz
