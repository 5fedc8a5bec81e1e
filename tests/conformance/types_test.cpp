// What a message can be, and how large.
#include <limits>

#include "tests/conformance/world.hpp"

namespace verbline::test {
namespace {

enum class Colour : std::uint16_t { red = 1, blue = 40'000 };

struct Tick {
  static constexpr std::string_view message_name = "test.Tick";
  Number id;
  double price;
  bool operator==(const Tick&) const = default;
};

struct ShorterTick {
  static constexpr std::string_view message_name = "test.Tick";
  Number id;
};

struct Order {
  std::string key;
  std::vector<Tick> ticks;
  std::optional<Colour> colour;
  std::vector<Order> parts;
  bool operator==(const Order&) const = default;
};

struct KeyFirst {
  std::string key;
  int value = 0;
  static constexpr std::string_view message_name = "test.Entry";
  static constexpr auto message_fields = std::tuple{&KeyFirst::key, &KeyFirst::value};
};

struct ValueFirst {
  std::string key;
  int value = 0;
  static constexpr std::string_view message_name = "test.Entry";
  static constexpr auto message_fields = std::tuple{&ValueFirst::value, &ValueFirst::key};
};

namespace ours {
struct Payment {
  Number from, to;
};
enum class Command { keep, erase };
}  // namespace ours

namespace swapped {
struct Payment {
  Number To, from_;
};
enum class Command { erase, keep };
}  // namespace swapped

namespace renamed {
struct Payment {
  Number payer, to;
};
enum class Command { retain, erase, archive };
}  // namespace renamed

namespace retyped {
struct Payment {
  Number from;
  double to;
};
}  // namespace retyped

struct Refund {
  Number from, to;
};
enum class Light { keep, erase };

// Has no default constructor, and does not decode if it holds a space.
struct Word {
  explicit Word(std::string text) : letters(std::move(text)) {}
  std::string letters;
  bool operator==(const Word&) const = default;
};

}  // namespace
}  // namespace verbline::test

template <>
struct verbline::Codec<verbline::test::Word> {
  static std::string_view name() { return "test.Word"; }
  static std::size_t size(const test::Word& word) { return word.letters.size(); }
  static void encode(const test::Word& word, std::span<std::byte> out) {
    word.letters.copy(reinterpret_cast<char*>(out.data()), out.size());
  }
  static std::optional<test::Word> decode(std::span<const std::byte> bytes) {
    test::Word word{std::string(detail::chars_of(bytes))};
    return word.letters.find(' ') == std::string::npos ? std::optional(word) : std::nullopt;
  }
};

namespace verbline::test {
namespace {

template <class T>
void check_round_trip(Pair& pair, const std::string& name, std::initializer_list<T> values) {
  CAPTURE(name);
  auto mailbox = pair.server.mailbox<T>(name);
  auto outbox = pair.endpoint.outbox<T>(name);
  for (const T& value : values) {
    outbox.send(value);
    CHECK((*mailbox.receive(pair.patience()) == value));
  }
}

template <class Sent, class Expected>
Failure send_as_other_type(Pair& pair, const std::string& name) {
  auto mailbox = pair.server.mailbox<Expected>(name);
  auto outbox = pair.endpoint.outbox<Sent>(name);
  (void)outbox.try_send({});
  Failure failure = pair.failure_of(outbox);
  CHECK(outbox.confirmed() == 0);
  CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
  return failure;
}

Setup limited_to(std::size_t bytes) {
  return {[=](Config& config) { config.max_message_bytes = bytes; }};
}

TEST_CASE("every built-in type arrives as it was sent") {
  Pair pair;
  check_round_trip<bool>(pair, "bool", {true, false});
  check_round_trip<char>(pair, "char", {'\0', 'x'});
  check_round_trip<std::int64_t>(pair, "int64", {std::numeric_limits<std::int64_t>::min(), -1, 7});
  check_round_trip<double>(pair, "double", {-0.5, std::numeric_limits<double>::infinity()});
  check_round_trip<Colour>(pair, "enum", {Colour::blue, Colour::red});
  check_round_trip<std::string>(pair, "string", {"", std::string("a\0b", 3), pattern(300)});
  check_round_trip<std::vector<bool>>(pair, "bools", {{}, {true, false, true}});
  check_round_trip<std::vector<float>>(pair, "floats", {{}, {1.5F}, std::vector<float>(20'000, 2.5F)});
  check_round_trip<std::array<std::string, 2>>(pair, "array", {{"", ""}, {"left", "right"}});
  check_round_trip<std::optional<std::vector<std::string>>>(
      pair, "optional", {std::nullopt, std::vector<std::string>(), std::vector<std::string>{"", "b"}});
}

TEST_CASE("structs travel by their fields or through a Codec") {
  Pair pair;
  check_round_trip<Tick>(pair, "bytes", {{1, 2.5}, {~Number{0}, -1}});
  const Order leaf{"leaf", {{1, 1.5}, {2, 2.5}}, Colour::blue, {}};
  check_round_trip<Order>(pair, "fields",
                          {{}, leaf, {pattern(40 * KiB), {}, std::nullopt, {leaf, {}, leaf}}});
  check_round_trip<Word>(pair, "codec", {Word(""), Word("hello"), Word(std::string(50 * KiB, 'w'))});
}

TEST_CASE("the standard containers and times arrive as they were sent") {
  using Choice = std::variant<std::monostate, int, int, Word>;
  Pair pair;
  check_round_trip<std::pair<std::string, Word>>(pair, "pair", {{"a", Word("b")}});
  check_round_trip<std::tuple<char, Tick, bool>>(pair, "tuple", {{'a', {1, 2.5}, true}});
  check_round_trip<Choice>(pair, "variant", {Choice(), Choice(std::in_place_index<2>, 7), Choice(Word("w"))});
  check_round_trip<std::map<std::string, Word, std::less<>>>(pair, "map",
                                                             {{}, {{"a", Word("b")}, {"c", Word("d")}}});
  check_round_trip<std::unordered_map<int, std::set<Colour>>>(pair, "hashed",
                                                              {{{1, {}}, {2, {Colour::red, Colour::blue}}}});
  check_round_trip<std::chrono::milliseconds>(pair, "duration", {-5ms});
  check_round_trip<std::chrono::system_clock::time_point>(pair, "time", {std::chrono::system_clock::now()});
  CHECK(send_as_other_type<std::chrono::seconds, std::chrono::milliseconds>(pair, "unit") ==
        Errc::type_mismatch);
  CHECK(send_as_other_type<std::variant<int, float>, std::variant<float, int>>(pair, "order") ==
        Errc::type_mismatch);
}

TEST_CASE("a field or enumerator that has moved, and a type of another name, are mismatches") {
  Pair pair;
  const Failure field = send_as_other_type<swapped::Payment, ours::Payment>(pair, "swapped");
  CHECK(field == Errc::type_mismatch);
  CHECK(field.mentions("the field \"from\" of Payment is in another place"));
  CHECK(send_as_other_type<retyped::Payment, ours::Payment>(pair, "retyped").mentions("in the field \"to\""));
  CHECK(send_as_other_type<Refund, ours::Payment>(pair, "struct").mentions("not named Payment"));
  CHECK(send_as_other_type<swapped::Command, ours::Command>(pair, "values").mentions("enumerator \"keep\""));
  CHECK(send_as_other_type<Light, ours::Command>(pair, "enum") == Errc::type_mismatch);
}

TEST_CASE("a field or enumerator that is only renamed, and an added enumerator, still match") {
  Pair pair;
  auto mailbox = pair.server.mailbox<std::pair<ours::Payment, ours::Command>>("renamed");
  auto outbox = pair.endpoint.outbox<std::pair<renamed::Payment, renamed::Command>>("renamed");
  outbox.send({{1, 2}, renamed::Command::erase});
  const auto [payment, command] = *mailbox.receive(pair.patience());
  CHECK(payment.from == 1);
  CHECK(command == ours::Command::erase);
}

TEST_CASE("a fixed-size message may be larger than a frame or the push limit") {
  Pair pair;
  std::array<Number, 2'500> pushed{};
  std::array<Number, 5'000> pulled{};
  pushed.back() = pulled.back() = 42;
  check_round_trip(pair, "pushed", {pushed, {}, pushed});
  check_round_trip(pair, "pulled", {pulled, {}, pulled});
}

TEST_CASE("a message that does not decode is reported as malformed, and the next ones arrive") {
  Pair pair;
  auto mailbox = pair.server.mailbox<Word>("words");
  auto outbox = pair.endpoint.outbox<Word>("words");
  for (const char* letters : {"before", "two words", "after"}) outbox.send(Word(letters));
  CHECK(mailbox.receive(pair.patience())->letters == "before");
  const auto bad = mailbox.receive(pair.patience());
  CHECK(Failure(bad) == Errc::malformed);
  CHECK(bad.sender() == pair.accepted());
  CHECK_FAILS(Errc::malformed, *bad);
  CHECK(mailbox.receive(pair.patience())->letters == "after");
}

TEST_CASE("an outbox of another type fails with type_mismatch and delivers nothing") {
  Pair pair;
  const Failure builtin = send_as_other_type<std::int64_t, double>(pair, "same size");
  CHECK(builtin == Errc::type_mismatch);
  CHECK(builtin.mentions("int64"));
  CHECK(builtin.mentions("float64"));
  CHECK(send_as_other_type<ShorterTick, Tick>(pair, "same name") == Errc::type_mismatch);
  CHECK(send_as_other_type<KeyFirst, ValueFirst>(pair, "field order") == Errc::type_mismatch);
  pair.check_alive();
}

TEST_CASE("every size around a frame, the push limit and a READ arrives intact and in order") {
  std::vector<std::size_t> sizes;
  for (std::size_t size = 0; size < 140; ++size) sizes.push_back(size);
  Pair pair;
  // Headers move each edge down by some bytes.
  for (const std::size_t edge : {8 * KiB, 16 * KiB, 32 * KiB, 64 * KiB}) {
    for (std::size_t under = 2; under < 50; under += pair.properties().thinning)
      sizes.push_back(edge - under);
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  sizes.insert(sizes.end(), {256 * KiB - 1, 256 * KiB, 256 * KiB + 1, 0, 2 * MiB + 1, 1});

  Sequence arrived;
  const auto handler = pair.server.on<std::string>("sizes", [&](Message<std::string>& message) {
    const Number number = arrived.count();
    arrived.note(number, has_pattern(*message, sizes.at(number), number));
  });
  auto outbox = pair.endpoint.outbox<std::string>("sizes");
  bool alone = false;
  SUBCASE("packed together") {}
  SUBCASE("each at the start of a frame") { alone = true; }
  for (const std::size_t size : sizes) {
    outbox.send(pattern(size, outbox.sent()));
    if (alone) outbox.flush(pair.patience());
  }
  CHECK(pair.eventually([&] { return arrived.count() == sizes.size(); }));
  CHECK(arrived.faults() == 0);
}

TEST_CASE("a message over the sender's max_message_bytes throws, and the outbox goes on") {
  for (const std::size_t limit : {2 * KiB, 100 * KiB}) {
    CAPTURE(limit);
    Pair pair({}, limited_to(limit));
    auto mailbox = pair.server.mailbox<std::string>("texts");
    auto outbox = pair.endpoint.outbox<std::string>("texts");
    CHECK_FAILS(Errc::too_large, outbox.send(pattern(limit + 1)));
    CHECK_FAILS(Errc::too_large, outbox.try_send(pattern(limit + 1)));
    CHECK(outbox.sent() == 0);
    outbox.send(pattern(limit));
    CHECK(has_pattern(*mailbox.receive(pair.patience()), limit));
  }
}

TEST_CASE("a message over the receiver's max_message_bytes fails its outbox, and the endpoint lives") {
  for (const std::size_t limit : {2 * KiB, 20 * KiB, 100 * KiB}) {
    CAPTURE(limit);
    Pair pair(limited_to(limit));
    auto mailbox = pair.server.mailbox<std::string>("texts");
    auto outbox = pair.endpoint.outbox<std::string>("texts");
    outbox.send(pattern(limit));
    outbox.send(pattern(limit + 1));
    (void)outbox.try_send("never delivered");
    CHECK(has_pattern(*mailbox.receive(pair.patience()), limit));
    const Failure failure = pair.failure_of(outbox);
    CHECK(failure == Errc::too_large);
    CHECK(failure.mentions("max_message_bytes"));
    CHECK(outbox.confirmed() == 1);
    pair.check_alive();
    CHECK(Failure(mailbox.try_receive()) == Errc::timed_out);
  }
}

}  // namespace
}  // namespace verbline::test
