#include "verbline/detail/encoding.hpp"

#include "runtime/pool/storage.hpp"
#include "tests/unit/helpers.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

struct Point {
  static constexpr std::string_view message_name = "test.Point";
  std::uint16_t x, y;
};

struct Tree {
  static constexpr std::string_view message_name = "test.Tree";
  std::string label;
  std::optional<Point> place;
  std::vector<Tree> children;
  static constexpr auto message_fields = std::tuple{&Tree::label, &Tree::place, &Tree::children};
};

template <class T>
ByteVector encoded(const T& value, std::vector<Buffer>* attachments = nullptr) {
  ByteVector bytes(measure(value).body);
  Encoder out{bytes.data(), attachments};
  encode<true>(value, out);
  CHECK(out.cursor == bytes.data() + bytes.size());
  return bytes;
}

template <class T>
std::optional<T> decoded(Bytes bytes, std::span<const Buffer> attachments = {}) {
  std::optional<T> value;
  decode_message({bytes, attachments}, 1 << 30, value);
  return value;
}

// Peers of other releases depend on these.
TEST_CASE("signatures and encodings are those of protocol version 1") {
  CHECK(signature<Tree>() ==
        "test.Tree{string, optional<test.Point(size 4, alignment 2)>, vector<test.Tree>}");
  CHECK(signature<std::array<std::optional<double>, 2>>() == "array<optional<float64>, 2>");
  CHECK(signature<std::vector<std::byte>>() == "vector<byte>");
  CHECK(signature<Errc>() == "enum<int32>");
  CHECK(call_channel<bool, Buffer>().signature == "call bool -> Buffer");

  CHECK(encoded(Tree{"ab", Point{1, 2}, {Tree{}}}) == from_hex("02 6162  01 0100 0200  01  00 00 00"));
  CHECK(encoded(std::string("ab")) == from_hex("6162"));
  CHECK(encoded(std::vector<std::uint16_t>{1, 2}) == from_hex("0100 0200"));
  CHECK(encoded(std::vector<bool>{true, false}) == from_hex("02 01 00"));
  CHECK(encoded(std::optional(std::string(128, '\0'))).size() == 1 + 2 + 128);
  CHECK(encoded(std::vector{copy_to_buffer(bytes_of("a"))}) == from_hex("01 02 61"));
}

TEST_CASE("no cut or padded encoding decodes") {
  ByteVector bytes = encoded(Tree{"root", Point{1, 2}, {Tree{"leaf", {}, {}}}});
  CHECK(decoded<Tree>(bytes).value().children.at(0).label == "leaf");
  for (std::size_t size = 0; size < bytes.size(); ++size)
    CHECK_FALSE(decoded<Tree>(Bytes(bytes).first(size)));
  bytes.emplace_back();
  CHECK_FALSE(decoded<Tree>(bytes));
}

TEST_CASE("a decoder believes no count, flag or depth") {
  CHECK_FALSE(decoded<std::vector<std::string>>(from_hex("ffffffffffffffff7f")));
  CHECK_FALSE(decoded<std::optional<std::vector<std::uint64_t>>>(from_hex("01 808080808080808020")));
  CHECK_FALSE(decoded<bool>(from_hex("02")));
  CHECK_FALSE(decoded<std::vector<std::uint16_t>>(from_hex("010203")));
  CHECK_FALSE(decoded<std::vector<Buffer>>(from_hex("01 00")));

  ByteVector many_empty = from_hex("808020");  // 2^19 elements of a byte each, and 4 KiB each in memory
  many_empty.resize(3 + (1 << 19));
  CHECK_FALSE(decoded<std::vector<std::optional<std::array<char, 4096>>>>(many_empty));

  const auto nested = [](unsigned depth) {
    std::string digits;
    while (--depth != 0) digits += "000001";
    return from_hex(digits + "000000");
  };
  CHECK(decoded<Tree>(nested(kMaxNesting)));
  CHECK_FALSE(decoded<Tree>(nested(kMaxNesting + 1)));
}

TEST_CASE("only Buffers above 32 KiB travel beside the body, and only so many") {
  const Buffer large = heap_buffer(kMaxPushedBytes + 1);
  std::fill_n(large.data(), large.size(), std::byte{7});
  std::vector<Buffer> message(kMaxAttachments + 1, large);
  message.insert(message.begin(), large.slice(0, kMaxPushedBytes));

  std::vector<Buffer> attachments;
  const ByteVector body = encoded(message, &attachments);
  CHECK(attachments.size() == kMaxAttachments);
  const std::vector<Buffer> received = decoded<std::vector<Buffer>>(body, attachments).value();
  REQUIRE(received.size() == message.size());
  CHECK(received.front().data() != large.data());
  CHECK(received[1].data() == large.data());
  CHECK(received.back().data() != large.data());
  CHECK(received.back().data()[kMaxPushedBytes] == std::byte{7});
}

}  // namespace
}  // namespace verbline::detail
