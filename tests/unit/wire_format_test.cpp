// The bytes of wire version 2, written out from docs/wire-protocol.md.
#include "runtime/wire/channel_records.hpp"
#include "runtime/wire/frame_builder.hpp"
#include "runtime/wire/handshake_messages.hpp"
#include "runtime/wire/records.hpp"
#include "runtime/wire/transfer_records.hpp"
#include "tests/unit/helpers.hpp"
#include "transport/transport.hpp"
#include "verbline/detail/encoding/coder.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr Token kSomeId{std::byte{0xaa}};
constexpr Token kSomeNonce{std::byte{0xbb}};

TEST_CASE("a hello fits rdma_cm's private data, and its MAC covers every byte") {
  const ByteVector bytes =
      Hello{.purpose = Purpose::resume, .id = kSomeId, .epoch = 7, .sizes = {8192, 8192}}.encode("key");
  CHECK(bytes ==
        from_hex("56424c68 02 02 01 02 aa000000000000000000000000000000 07000000 08 02 f0ffffff00000000"
                 "10acad38eade05f1d2f2e96acb758c82"));
  CHECK(bytes.size() <= kMaxHelloBytes);
  CHECK(Hello::parse(bytes).value().encode("key") == bytes);
  CHECK(Hello::authentic(bytes, "key"));
  CHECK_FALSE(Hello::authentic(bytes, "other"));
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    ByteVector changed = bytes;
    changed[at] ^= std::byte{1};
    CHECK_FALSE(Hello::authentic(changed, "key"));
    CHECK_FALSE(Hello::parse(Bytes(bytes).first(at)));
  }
}

TEST_CASE("a hello's purpose decides its last field, and an unknown purpose does not parse") {
  const auto signed_part = [](const ByteVector& hello) {
    return ByteVector(hello.begin(), hello.end() - 16);
  };
  ByteVector rail =
      Hello{.purpose = Purpose::extra_rail, .id = kSomeId, .sizes = {}, .rail = 9}.encode("key");
  CHECK(signed_part(rail) ==
        from_hex("56424c68 02 02 01 03 aa000000000000000000000000000000 00000000 00 00 09000000"));
  CHECK(signed_part(Hello{.purpose = Purpose::path_probe, .id = kSomeId, .sizes = {}}.encode("")) ==
        from_hex("56424c68 02 02 00 04 aa000000000000000000000000000000 00000000 00 00"));
  rail.resize(kMaxHelloBytes);
  CHECK(Hello::authentic(rail, "key"));
  CHECK(Hello::parse(rail).value().rail == 9);
  for (std::uint8_t purpose = 0; purpose <= 6; ++purpose) {
    rail[7] = std::byte{purpose};
    CHECK(Hello::parse(rail).has_value() == (purpose >= 1 && purpose <= 5));
    CHECK(Hello::authentic(rail, "key") == (purpose == 3));
  }
}

TEST_CASE("the versions of any hello can be read, whatever follows them") {
  CHECK(Hello::parse(from_hex("56424c68 09 08")).value().version == 9);
}

TEST_CASE("an answer, a rejection and a greeting keep their bytes, and ignore padding") {
  ByteVector answer = Answer{
      .remote_read = true,
      .id = kSomeId,
      .epoch = 7,
      .sizes = {16384, 65536},
      .instance = 9,
      .nonce = kSomeNonce,
      .listener = {.offers =
                       6}}.encode("key");
  CHECK(answer ==
        from_hex("56424c61 02 06 02 01 aa000000000000000000000000000000 07000000 10 10 f0ffffff00000000"
                 "0900000000000000 bb000000000000000000000000000000 0000 00"
                 "bcda46dd930d47cde0f77c5d8df30faa"));
  answer.resize(kMaxAnswerBytes);
  CHECK(Answer::authentic(answer, "key"));
  CHECK(Answer::parse(answer).value().nonce == kSomeNonce);

  CHECK(Rejection{Rejection::Reason::secret, 9, "no"}.encode() ==
        from_hex("56424c72 02 0900000000000000 0200 6e6f"));
  const ByteVector unknown = Rejection{Rejection::Reason::unknown_endpoint, 9, {}, 7}.encode();
  CHECK(unknown == from_hex("56424c72 04 0900000000000000 0000 0700000000000000"));
  CHECK(Rejection::parse(unknown).value().host == 7);
  CHECK(Rejection{Rejection::Reason::no_room, 9, std::string(1000, 'x')}.encode().size() ==
        kMaxRejectionBytes);

  CHECK(
      Greeting{greeting_proof(kSomeNonce, true, "key"), 9, 256, 4, 5, "a", 7, 8}.encode() ==
      from_hex("6c7e7163be8097570370368334cf6bdd 0900000000000000 0001000000000000 04000000 05000000 0100 61 "
               "0700000000000000 0800000000000000"));
  CHECK(greeting_proof(kSomeNonce, true, "key") != greeting_proof(kSomeNonce, false, "key"));
  CHECK(sizeof(FrameHeader) + Greeting{.name = std::string(kMaxNameBytes, 'n')}.encode().size() <=
        kMaxGreetingFrameBytes);
}

TEST_CASE("an answer holds a TCP port and up to nine listener ids under its MAC") {
  Answer answer{.sizes = {}, .listener = {.rdma_port = 0x1234, .ids = {5, 6}}};
  ByteVector bytes = answer.encode("key");
  CHECK(ByteVector(bytes.begin() + 62, bytes.end() - 16) ==
        from_hex("3412 02 0500000000000000 0600000000000000"));
  CHECK(Answer::parse(bytes).value().listener.ids == answer.listener.ids);
  bytes.resize(kMaxAnswerBytes);
  CHECK(Answer::authentic(bytes, "key"));
  bytes[80] ^= std::byte{1};
  CHECK_FALSE(Answer::authentic(bytes, "key"));
  bytes[64] = std::byte{10};
  CHECK_FALSE(Answer::parse(bytes));
  answer.listener.ids.resize(9);
  CHECK(answer.encode("key").size() == 153);
}

TEST_CASE("a frame keeps its bytes") {
  ByteVector bytes(4096);
  Frame frame;
  frame.data = bytes.data();
  FrameBuilder builder(frame, 4096, 4096);
  builder.add(Kind::messages, 7, 2, bytes_of("ab"));
  store_header(frame.data, FrameHeader{FrameHeader::kReplyWanted, 5, 6, 7});
  bytes.resize(frame.size);
  CHECK(bytes == from_hex("0100 0500 06000000 07000000   01 00 0200 07000000 02000000 6162"));

  Bytes rest = bytes;
  CHECK(take_frame_header(rest).ack == 7);
  CHECK(chars_of(take_record(rest).payload) == "ab");
  CHECK(static_cast<int>(Kind::goodbye) == 28);
  CHECK(widen(std::uint32_t{3}, kSequenceOrigin) == (std::uint64_t{1} << 32) + 3);
}

TEST_CASE("records keep their bytes") {
  CHECK(fingerprint_of("a") == 0xaf63dc4c8601ec8c);
  CHECK(OpenRecord{1, 2ns, 3, Carries::calls, "m", "t"}.encode() ==
        from_hex("0100000000000000 0200000000000000 03000000 01 0100 6d 0100 74 0000 0000 0000"));
  CHECK(ClosedRecord{1, 2, Errc::type_mismatch, "r"}.encode() ==
        from_hex("0100000000000000 0200000000000000 0c 0100 72"));
  CHECK(RendezvousRequest{4, true, 5, {{}, {0x10000, 6, 7}}, {std::byte{8}}}.encode() ==
        from_hex("04000000 01 05000000 0200  0000000000000000 0000000000000000 00000000  0000010000000000 "
                 "0600000000000000 07000000  0100 08"));
  CHECK(parse_plain<CreditRecord>(from_hex("0100000000000000 0200000000000000 0300000000000000 ff"))
            .confirmed == 2);
}

TEST_CASE("the records of transfers keep their bytes") {
  CHECK(static_cast<int>(Kind::key_request) == 18);
  CHECK(static_cast<int>(Kind::transfer_end) == 24);
  CHECK(TransferRecord{{1, 2, 3}, 4, 5, Direction::write}.encode() ==
        from_hex("0100000000000000 0200000000000000 0300000000000000 0400000000000000 05000000 01 00"));
  CHECK(KeysRecord{2, 3, 4, KeysRecord::kNeverCopied, {{5, 6}}}.encode() ==
        from_hex("02000000 03000000 0400 02 0500000000000000 06000000"));
  CHECK(parse_plain<KeyRequest>(from_hex("02000000 03000000")).places == 3);
  CHECK(TransferEnd{}.encode() == from_hex("00 0000"));
  CHECK(TransferEnd::parse(from_hex("17 0100 72")).failure.value().errc() == Errc::revoked);
}

TEST_CASE("the records of services keep their bytes") {
  CHECK(static_cast<int>(Kind::open) == 14);
  CHECK(static_cast<int>(Kind::finish) == 8);
  const Shape shape{{ShapeNode::Kind::fields, 1, "s", {1}, {{"f", 0}}}, {ShapeNode::Kind::fixed, 4, "i"}};
  CHECK(
      AcceptRecord{2, true, 3, std::make_shared<const Shapes>(Shapes{shape})}.encode() ==
      from_hex(
          "0200000000000000 01 03000000  0200  06 01000000 0100 73 0100 0100 0100 0000000000000000 0100 66  "
          "00 04000000 0100 69 0000 0000  0000"));
  CHECK(encode_metadata({{"a", "b"}}) == from_hex("0100 61 0100 62"));
  CHECK(FinishRecord{1, Errc::remote_error, "r"}.encode() ==
        from_hex("0100000000000000 0100000000000000 15 0100 72"));
  CHECK(parse_plain<CancelRecord>(from_hex("0100000000000000 0200000000000000")).position == 2);
}

TEST_CASE("a run is exactly the messages that its record says") {
  const auto verdict = [](const char* digits, std::uint32_t count, std::uint32_t stride) {
    return errc_thrown_by([&] { check_batch(from_hex(digits), count, stride, 2, 1); });
  };
  CHECK_FALSE(verdict("00000000 02000000 0102", 2, 0));
  CHECK(verdict("00000000 02000000 0102", 1, 0) == Errc::malformed);
  CHECK(verdict("00000000", 2, 0) == Errc::malformed);
  CHECK(verdict("03000000 010203", 1, 0) == Errc::malformed);
  CHECK(verdict("ffffffff", 1, 0) == Errc::malformed);
  CHECK_FALSE(verdict("03000100 ff 0102 01000100 ff", 2, 0));
  CHECK(verdict("04000100 ff 010203", 1, 0) == Errc::malformed);
  CHECK(verdict("03000200 ffff 01", 1, 0) == Errc::malformed);
  CHECK(verdict("00000100", 1, 0) == Errc::malformed);
  CHECK(verdict("010203", 2, 2) == Errc::malformed);
  CHECK(verdict("", 0, 2) == Errc::malformed);
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
