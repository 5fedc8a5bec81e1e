// Any bytes either decode to a value that encodes and decodes to itself, or are refused.
#include "runtime/pool/storage.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "verbline/detail/encoding/encoding.hpp"

namespace verbline::fuzz {
namespace {

struct Point {
  [[maybe_unused]] static constexpr std::string_view message_name = "fuzz.Point";
  std::int32_t x;
  float y;
};

// Its codec refuses some bytes and throws on others.
struct Word {
  std::string letters;
};

struct Tree {
  std::optional<Point> point;
  std::vector<Tree> branches;
};

struct Switches {
  bool on[3];
  std::uint8_t level;
};

struct Document {
  std::variant<std::monostate, Word, std::map<std::uint8_t, Document>> value;
  std::tuple<std::set<std::string>, std::chrono::duration<std::int8_t>> tags;
  std::vector<Switches> switches;
};

struct Everything {
  enum class Colour : std::uint16_t { red };

  bool flag = false;
  Colour colour{};
  std::string name;
  std::vector<Point> points;
  std::array<std::optional<std::string>, 2> notes;
  std::vector<Buffer> blobs;
  Word word;
};

}  // namespace
}  // namespace verbline::fuzz

template <>
struct verbline::Codec<verbline::fuzz::Word> {
  static std::string_view name() { return "fuzz.Word"; }
  static std::size_t size(const fuzz::Word& word) { return word.letters.size(); }
  static void encode(const fuzz::Word& word, std::span<std::byte> out) {
    std::copy_n(detail::bytes_of(word.letters).begin(), out.size(), out.begin());
  }
  static std::optional<fuzz::Word> decode(std::span<const std::byte> bytes) {
    const std::string_view letters = detail::chars_of(bytes);
    if (letters.starts_with('!')) throw std::invalid_argument("not a word");
    return letters.starts_with('?') ? std::nullopt : std::optional(fuzz::Word{std::string(letters)});
  }
};

namespace verbline::fuzz {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

struct Encoded {
  ByteVector body;
  std::vector<Buffer> attachments;
};

template <class T>
Encoded encoded(const T& value) {
  const Measure size = measure(value);
  Encoded result{ByteVector(size.body), {}};
  Encoder out{result.body.data(), &result.attachments};
  encode<true>(value, out);
  must(out.cursor == result.body.data() + size.body && result.attachments.size() == size.attachments,
       "a value's encoding is not the size that was measured");
  return result;
}

template <class T>
void check(Decoder in) {
  constexpr std::uint64_t kMayAllocate = 1 << 20;
  std::optional<T> value;
  if (decode_message(in, kMayAllocate, value) != Decoded::whole)
    return must(!value, "a refused message left a value");
  const Encoded first = encoded(*value);
  must(first.body.size() <= in.body.size(), "a value holds more than its bytes");
  std::optional<T> again;
  must(decode_message({first.body, first.attachments}, kMayAllocate, again) == Decoded::whole,
       "an encoded value does not decode");
  // An unordered map's entries come in any order.
  const ByteVector second = encoded(*again).body;
  must(form_of<T>() == Form::map ? std::ranges::is_permutation(second, first.body) : second == first.body,
       "a value changes when it is encoded and decoded");
}

constexpr std::array kChecks{check<std::string>,
                             check<Buffer>,
                             check<Word>,
                             check<std::vector<Point>>,
                             check<std::vector<bool>>,
                             check<Tree>,
                             check<Everything>,
                             check<Document>,
                             check<Switches>,
                             check<std::unordered_map<bool, std::string>>};

}  // namespace

// The first byte picks the type and the number of attached Buffers.
void try_input(Bytes bytes) {
  static const std::vector<Buffer> attachments(3, heap_buffer(kMaxEagerBytes + 1));
  if (bytes.empty()) return;
  const auto choice = static_cast<std::size_t>(bytes.front());
  kChecks.at(choice % kChecks.size())({bytes.subspan(1), std::span(attachments).first(choice / 64)});
}

}  // namespace verbline::fuzz
