// Private data from anyone parses or does not, and never passes for signed.
#include "runtime/wire/handshake_messages.hpp"

#include "tests/fuzz/fuzz.hpp"
#include "transport/transport.hpp"

namespace verbline::fuzz {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

constexpr std::string_view kSecret = "a secret that the fuzzer's inputs do not hold";

template <class Signed>
void check_signed(Bytes bytes, std::size_t limit) {
  const std::optional<Signed> parsed = Signed::parse(bytes);
  if (!parsed || parsed->version != kWireVersion) return;
  must(!Signed::authentic(bytes, kSecret), "unsigned bytes passed for signed");
  ByteVector encoded = parsed->encode(kSecret);
  must(encoded.size() <= limit, "a message does not fit the private data");
  must(Signed::authentic(encoded, kSecret), "a signed message is not authentic");
  must(Signed::parse(encoded).value().encode(kSecret) == encoded,
       "a message changes when it is parsed again");
  encoded[bytes.size() % encoded.size()] ^= std::byte{1};
  must(!Signed::authentic(encoded, kSecret), "the MAC misses a changed bit");
}

template <class Plain>
void check_plain(Bytes bytes, std::size_t limit) {
  const std::optional<Plain> parsed = Plain::parse(bytes);
  if (!parsed) return;
  const ByteVector encoded = parsed->encode();
  must(encoded.size() <= limit, "a message does not fit its place");
  must(Plain::parse(encoded).value().encode() == encoded, "a message changes when it is parsed again");
}

}  // namespace

void try_input(Bytes bytes) {
  check_signed<Hello>(bytes, kMaxHelloBytes);
  check_signed<Answer>(bytes, kMaxAnswerBytes);
  check_plain<Rejection>(bytes, kMaxRejectionBytes);
  check_plain<Greeting>(bytes, kMaxGreetingFrameBytes - sizeof(FrameHeader));
}

}  // namespace verbline::fuzz
