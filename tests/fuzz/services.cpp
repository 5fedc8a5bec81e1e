// Any bytes are an record or `malformed`. Whatever type it then describes, matching and translating stay
// within their bounds, and what comes out is refused or decodes like any other message.
#include "runtime/pool/storage.hpp"
#include "runtime/wire/evolution.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace verbline::fuzz {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

enum class Mark : std::uint8_t { none, some };
using Extras = std::map<Mark, std::variant<std::set<char>, std::pair<bool, std::string>>>;

struct Ours {
  static constexpr std::string_view message_name = "T";
  std::uint8_t number = 0;
  std::vector<Ours> branches;
  std::optional<std::string> note;
  std::array<Buffer, 1> blobs;
  Extras extras;
  static constexpr std::size_t message_required = 2;
};

struct Older {
  static constexpr std::string_view message_name = "T";
  std::uint8_t number = 0;
  std::vector<Older> branches;
};

struct Newer {
  static constexpr std::string_view message_name = "T";
  std::uint8_t number = 0;
  std::vector<Newer> branches;
  std::optional<std::string> note;
  std::array<Buffer, 1> blobs;
  Extras extras;
  std::vector<Older> extra;
  Extras skipped;
  static constexpr std::size_t message_required = 2;
};

// A whole vector of the first has no count, and one of the second has.
struct Cell {
  std::uint8_t number = 0;
};
struct NotedCell {
  static constexpr std::string_view message_name = "Cell";
  std::uint8_t number = 0;
  std::string note;
  static constexpr std::size_t message_required = 1;
};

constexpr std::uint64_t kMayAllocate = 1 << 20;

template <class T>
bool decodes_as(Decoder message) {
  std::optional<T> value;
  return decode_message(message, kMayAllocate, value) == Decoded::whole;
}

// True if the message was translated, and then decodes.
template <class Wanted>
bool receive(Bytes open_bytes, Decoder message) {
  static const ChannelType ours = message_channel<Wanted>();
  const OpenRecord open = OpenRecord::parse(open_bytes);
  const ByteVector again = open.encode();
  must(OpenRecord::parse(again).encode() == again,
       "an open record changes when it is encoded and parsed again");
  const TypeMatch match = match_type(ours, {.mailbox = {}, .signature = {}, .shapes = open.shapes});
  Translator::Output out;
  if (!match.translator || !match.translator->translate(message, kMayAllocate, out)) return false;
  must(out.bytes.size() <= 2 * message.body.size() + kMayAllocate, "a translation outgrew its bound");
  return decodes_as<Wanted>({{out.bytes.data(), out.bytes.size()}, out.attachments});
}

// A real open record with a few bytes changed gets further than noise does.
template <class Theirs, class Wanted = Ours>
void receive_from(std::size_t changes, Decoder message) {
  static const ByteVector real =
      OpenRecord{0, {}, 0, {}, {}, {}, message_channel<Theirs>().shapes, {{"a", "b"}}}.encode();
  ByteVector record = real;
  for (Bytes change; changes != 0 && message.take(2, change); --changes)
    record[static_cast<std::size_t>(change[0]) % record.size()] = change[1];
  const bool is_read = receive<Wanted>(record, message);
  const bool may_be_too_deep = message.body.size() > kMaxNesting;
  must(is_read || record != real || may_be_too_deep || !decodes_as<Theirs>(message),
       "a message of another version was refused");
}

}  // namespace

void try_input(Bytes bytes) try {
  static const std::vector<Buffer> attachments(3, heap_buffer(kMaxEagerBytes + 1));
  if (bytes.empty()) return;
  const auto choice = static_cast<std::size_t>(bytes.front());
  const Decoder rest{bytes.subspan(1), std::span(attachments).first(choice / 64)};
  const std::size_t changes = choice / 6 % 10;
  switch (choice % 6) {
    case 0: return receive_from<Older>(changes, rest);
    case 1: return receive_from<Newer>(changes, rest);
    case 2: return void(receive<Ours>(rest.body, rest));
    case 3: return receive_from<std::vector<Cell>, std::vector<NotedCell>>(changes, rest);
    case 4: return receive_from<std::vector<NotedCell>, std::vector<Cell>>(changes, rest);
    default:
      return must(encode_metadata(parse_metadata(rest.body)).size() == rest.body.size(), "metadata changed");
  }
} catch (const Error& error) {
  must(error.errc() == Errc::malformed, "bad bytes gave another error than malformed");
}

}  // namespace verbline::fuzz
