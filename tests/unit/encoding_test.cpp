#include "verbline/detail/encoding/encoding.hpp"

#include "runtime/pool/storage.hpp"
#include "tests/unit/helpers.hpp"
#include "verbline/detail/encoding/channel_type.hpp"
#include "verbline/transfer.hpp"

namespace verbline::VERBLINE_ABI::detail {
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
TEST_CASE("signatures and encodings are those of protocol version 2") {
  CHECK(signature<Tree>() ==
        "test.Tree{label: string, place: optional<test.Point{x: uint16, y: uint16}>, "
        "children: vector<test.Tree>}");
  CHECK(signature<std::array<std::optional<double>, 2>>() == "array<optional<float64>, 2>");
  CHECK(signature<std::vector<std::byte>>() == "vector<byte>");
  CHECK(signature<std::map<char, std::variant<std::set<float>, std::pair<bool, std::int8_t>>>>() ==
        "map<char, variant<set<float32>, tuple<bool, int8>>>");
  CHECK(signature<std::chrono::milliseconds>() == "duration<int64, 1/1000>");
  CHECK(signature<std::chrono::sys_seconds>() == "system_time<int64, 1/1>");
  CHECK(signature<RemoteMemory>() ==
        "verbline.RemoteMemory{name_: ShareName{endpoint: uint64, share: uint64, size: uint64}}");
  CHECK(call_channel<bool, void>().signature == "call bool -> void");
  CHECK(call_channel<bool, Buffer>().signature == "call bool -> Buffer");

  CHECK(encoded(Tree{"ab", Point{1, 2}, {Tree{}}}) == from_hex("02 6162  01 0100 0200  01  00 00 00"));
  CHECK(encoded(std::string("ab")) == from_hex("6162"));
  CHECK(encoded(std::vector<std::uint16_t>{1, 2}) == from_hex("0100 0200"));
  CHECK(encoded(std::vector<bool>{true, false}) == from_hex("01 00"));
  CHECK(encoded(std::vector<Point>{{1, 2}}) == from_hex("0100 0200"));
  CHECK(encoded(std::map<char, std::string>{{'a', "b"}}) == from_hex("01 61 01 62"));
  CHECK(encoded(std::variant<char, std::tuple<>>(std::tuple())) == from_hex("01 00"));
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

enum Unscoped { off, on };
enum class Letter : char { a = 'a' };
enum class Consent : bool { yes = true };
template <class, int>
struct Holder {
  enum class Level : std::int64_t { below = -2, plain = 3, flag = std::int64_t{1} << 40 };
  Level level;
};

struct Gapless {
  std::uint32_t id;
  char symbol[3];
  bool open;
  Point corners[2][2];
};

struct Gapped {
  std::uint8_t sensor;
  double value;
  std::optional<std::uint64_t> salary;
  std::uint8_t last;
};

struct [[gnu::packed]] Packed {
  char tag;
  std::uint32_t number;
  bool flag;
};

struct Sample {
  std::uint8_t sensor;
  std::uint32_t value;
};

#pragma pack(push, 1)
struct PackedAround {
  char tag;
  Sample inner;
};
#pragma pack(pop)

struct Empty {};

struct alignas(64) Aligned {
  const std::uint16_t number;
  Empty empty;
};

class Money {
 public:
  explicit Money(std::int16_t cents) : cents_(cents) {}
  std::int16_t cents() const { return cents_; }

 private:
  std::int16_t cents_;

 public:
  static constexpr auto message_fields = std::tuple{&Money::cents_};
};

struct Invoice {
  char code[2];
  Money total;
  std::uint8_t lines[3];
};

struct InOrder {
  std::uint8_t first, second;
  static constexpr auto message_fields = std::tuple{&InOrder::first, &InOrder::second};
};

struct Reversed {
  std::uint8_t first, second;
  static constexpr auto message_fields = std::tuple{&Reversed::second, &Reversed::first};
};

struct Cached : Point {
  std::vector<std::uint8_t> sizes{1, 2};
  const char* cache = "at home";
  static constexpr auto message_fields = std::tuple{&Cached::x, &Cached::y, &Cached::sizes};
  static constexpr auto message_omitted = std::tuple{&Cached::cache};
};

TEST_CASE("types, members and enumerators go by their unqualified names") {
  struct Local {
    Unscoped state;
    std::array<Letter, 1> letters;
    Consent answer;
  };
  CHECK(signature<Local>() ==
        "Local{state: enum Unscoped: uint32{off = 0, on = 1}, letters: array<enum Letter: char{a = 97}, 1>, "
        "answer: enum Consent: uint8{yes = 1}}");
  CHECK(signature<Holder<std::vector<Local>, 2>>() ==
        "Holder{level: enum Level: int64{below = -2, plain = 3, flag = 1099511627776}}");
  CHECK(signature<Packed>() == "Packed{tag: char, number: uint32, flag: bool}");
  CHECK(signature<Invoice>() ==
        "Invoice{code: array<char, 2>, total: Money{cents_: int16}, lines: array<uint8, 3>}");
  CHECK(signature<Reversed>() == "Reversed{second: uint8, first: uint8}");
}

TEST_CASE("a struct without padding is copied whole, and its bools are checked") {
  static_assert(is_contiguous<Gapless>() && is_contiguous<std::vector<Gapless>>() && is_contiguous<Packed>());
  static_assert(is_contiguous<InOrder>() && is_contiguous<Money>() && is_contiguous<RemoteMemory>());
  static_assert(!is_contiguous<Gapped>() && !is_contiguous<Reversed>() && !is_contiguous<Empty>());
  ByteVector bytes = encoded(Gapless{7, "ab", true, {{}, {{}, {8, 9}}}});
  CHECK(decoded<Gapless>(bytes).value().corners[1][1].y == 9);
  CHECK(decoded<std::vector<Gapless>>(bytes).value().at(0).open);
  bytes.at(offsetof(Gapless, open)) = std::byte{2};
  CHECK_FALSE(decoded<Gapless>(bytes));
  CHECK_FALSE(decoded<std::vector<Gapless>>(bytes));
  CHECK(decoded<Packed>(from_hex("61 05000000 01")).value().flag);
  CHECK_FALSE(decoded<Packed>(from_hex("61 05000000 02")));
}

TEST_CASE("padding and an empty optional's old value neither travel nor stay in the receiver's value") {
  Gapped sent;
  std::memset(static_cast<void*>(&sent), 0xee, sizeof sent);
  sent.sensor = 1;
  sent.value = 0;
  std::construct_at(&sent.salary, 0xeeee)->reset();
  sent.last = 2;
  const ByteVector bytes = encoded(sent);
  CHECK(bytes == from_hex("01 0000000000000000 00 02"));

  Decoder in{bytes};
  REQUIRE(decode_into<true>(in, sent));
  CHECK(std::ranges::count(std::as_bytes(std::span(&sent, 1)), std::byte{0xee}) == 0);
}

TEST_CASE("packed, aligned, const and listed members decode to what was sent") {
  const auto again = []<class T>(const T& value) {
    ByteVector bytes = encoded(value);
    CHECK(encoded(decoded<T>(bytes).value()) == bytes);
    return bytes;
  };
  CHECK(again(PackedAround{'a', {1, 2}}) == from_hex("61 01 02000000"));
  CHECK(again(std::vector<Aligned>{{5, {}}, {6, {}}}) == from_hex("0500 00 0600 00"));
  CHECK(again(Invoice{{'a', 'b'}, Money(5), {1, 2, 3}}) == from_hex("6162 0500 010203"));
  CHECK(again(std::vector{Money(1), Money(2)}) == from_hex("0100 0200"));
  CHECK(again(std::pair(Money(1), std::string("a"))) == from_hex("0100 01 61"));
  CHECK(again(Reversed{1, 2}) == from_hex("02 01"));
  CHECK(again(Cached{{1, 2}, {}, "changed"}) == from_hex("0100 0200 00"));
  CHECK(decoded<Cached>(from_hex("0100 0200 00")).value().cache == std::string_view("at home"));
  CHECK(decoded<Money>(from_hex("0500")).value().cents() == 5);
}

struct Folder {
  std::map<char, Folder> entries;
};

TEST_CASE("a decoder believes no key, alternative or depth of the standard containers") {
  CHECK(decoded<std::set<char>>(from_hex("02 62 61")) == std::set{'a', 'b'});
  CHECK_FALSE(decoded<std::set<char>>(from_hex("02 61 61")));
  CHECK_FALSE(decoded<std::map<char, bool>>(from_hex("03 61 00 62 00 61 01")));
  CHECK_FALSE(decoded<std::unordered_map<char, bool>>(from_hex("02 61 00 61 01")));
  CHECK_FALSE(decoded<std::variant<char, bool>>(from_hex("02 00")));
  CHECK_FALSE(decoded<std::variant<char, bool>>(from_hex("01 02")));

  std::optional<std::set<char>> small;
  CHECK(decode_message({from_hex("03 61 62 63")}, 100, small) == Decoded::over_limit);

  const auto nested = [](unsigned depth) {
    std::string digits;
    while (--depth != 0) digits += "0161";
    return from_hex(digits + "00");
  };
  CHECK(decoded<Folder>(nested(kMaxNesting)));
  CHECK_FALSE(decoded<Folder>(nested(kMaxNesting + 1)));
}

TEST_CASE("only Buffers above 32 KiB travel beside the body, and only so many") {
  const Buffer large = heap_buffer(kMaxEagerBytes + 1);
  std::fill_n(large.data(), large.size(), std::byte{7});
  std::vector<Buffer> message(kMaxAttachments + 1, large);
  message.insert(message.begin(), large.slice(0, kMaxEagerBytes));

  std::vector<Buffer> attachments;
  const ByteVector body = encoded(message, &attachments);
  CHECK(attachments.size() == kMaxAttachments);
  const std::vector<Buffer> received = decoded<std::vector<Buffer>>(body, attachments).value();
  REQUIRE(received.size() == message.size());
  CHECK(received.front().data() != large.data());
  CHECK(received[1].data() == large.data());
  CHECK(received.back().data() != large.data());
  CHECK(received.back().data()[kMaxEagerBytes] == std::byte{7});
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
