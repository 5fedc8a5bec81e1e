#include "runtime/wire/evolution.hpp"

#include <map>
#include <set>

#include "base/text.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

using ShapeKind = ShapeNode::Kind;

constexpr const char* kUseTheSameType = "use the same type on both sides";

struct Fit {
  std::string mismatch{};  // empty if the shapes fit
  bool needs_translation = false;
};

// Each language has its own habits of case and underscores.
std::string folded(std::string_view name) {
  std::string letters;
  for (const char c : name)
    if (c != '_') letters += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return letters;
}

// One of our fields or enumerators that the peer has too, but in another place or with another value. A name
// that is spelled exactly alike decides, since a struct may have both `x` and `X`.
const Label* moved_label(const ShapeNode& our, const ShapeNode& their) {
  if (our.labels.empty()) return nullptr;
  std::map<std::string_view, std::int64_t> exact;
  std::map<std::string, std::set<std::int64_t>> alike;
  for (const Label& label : their.labels) exact.emplace(label.name, label.value);
  std::set<std::string_view> ours;
  for (const Label& label : our.labels) ours.insert(label.name);
  for (const Label& label : their.labels)
    if (!ours.contains(label.name)) alike[folded(label.name)].insert(label.value);
  for (const Label& label : our.labels) {
    if (const auto same = exact.find(label.name); same != exact.end()) {
      if (same->second != label.value && !label.name.empty()) return &label;
    } else if (const auto similar = alike.find(folded(label.name)); similar != alike.end()) {
      if (!similar->second.contains(label.value)) return &label;
    }
  }
  return nullptr;
}

// Python has no type for std::byte but uint8.
std::string_view comparable_name(const ShapeNode& node) {
  return node.kind == ShapeKind::fixed && node.name == "byte" ? "uint8" : std::string_view(node.name);
}

// Compares two nodes without their parts. The text is empty if they fit, and quotes nothing of the peer's.
std::string mismatch_of(const ShapeNode& our, const ShapeNode& their) {
  if (our.kind != their.kind) return kUseTheSameType;
  if (comparable_name(our) != comparable_name(their)) {
    return our.kind != ShapeKind::fields
               ? kUseTheSameType
               : fmt::format("the peer's struct is not named {}; give both the same message_name", our.name);
  }
  if (const Label* moved = moved_label(our, their)) {
    return our.kind == ShapeKind::fields
               ? fmt::format("the field {} of {} is in another place at the peer", quote(moved->name),
                             our.name)
               : fmt::format("the enumerator {} has another value at the peer", quote(moved->name));
  }
  if (our.kind != ShapeKind::fields)
    return our.count == their.count && our.parts.size() == their.parts.size() ? "" : kUseTheSameType;
  if (std::max(our.count, their.count) <= std::min(our.parts.size(), their.parts.size())) return {};
  return fmt::format("one side lacks fields of {}; only append fields beyond its message_required", our.name);
}

Fit fit_of(const Shape& ours, const Shape& theirs) {
  if (ours.empty() || theirs.empty()) return {ours.size() == theirs.size() ? "" : kUseTheSameType};
  struct Pair {
    std::uint32_t our = 0;
    std::uint32_t their = 0;
    const Label* field = nullptr;  // the innermost one that they lie in
  };
  Fit fit;
  std::vector<Pair> pending(1);
  std::set<std::pair<std::uint32_t, std::uint32_t>> seen{{0, 0}};
  while (!pending.empty()) {
    const Pair pair = pending.back();
    pending.pop_back();
    const ShapeNode& our = ours[pair.our];
    const ShapeNode& their = theirs[pair.their];
    if (const std::string why = mismatch_of(our, their); !why.empty())
      return {pair.field != nullptr ? fmt::format("in the field {}, {}", quote(pair.field->name), why) : why};
    if (our.parts.size() != their.parts.size()) fit.needs_translation = true;
    for (std::size_t part = 0; part < std::min(our.parts.size(), their.parts.size()); ++part) {
      if (seen.emplace(our.parts[part], their.parts[part]).second)
        pending.push_back(
            {our.parts[part], their.parts[part], our.labels.empty() ? pair.field : &our.labels[part]});
    }
  }
  return fit;
}

// A peer's shape may loop, so no walk through it goes deeper than this without one of ours beside it.
constexpr unsigned kDeepest = 8 * kMaxNesting;

// As fixed_size<T>() gives it. `known` has a place for each node.
std::uint64_t fixed_size_at(const Shape& shape, std::uint32_t index,
                            std::vector<std::optional<std::uint64_t>>& known, unsigned depth) {
  if (known[index]) return *known[index];
  const ShapeNode& node = shape[index];
  if (node.kind == ShapeKind::fixed || node.kind == ShapeKind::enumeration) return node.count;
  const bool is_array = node.kind == ShapeKind::array;
  if (depth > kDeepest || (!is_array && node.kind != ShapeKind::fields && node.kind != ShapeKind::tuple))
    return 0;
  if (is_array ? node.count == 0 : node.parts.empty()) return 1;
  known[index] = 0;
  std::uint64_t sum = 0;
  for (const std::uint32_t part : node.parts) {
    const std::uint64_t size = fixed_size_at(shape, part, known, depth + 1);
    if (size == 0) return 0;
    sum += size;
  }
  return known[index].emplace(std::min<std::uint64_t>(is_array ? sum * node.count : sum, UINT32_MAX));
}

// The size of the elements of a whole message that is a vector without a count, or else 0.
std::uint64_t uncounted_element_size(const Shape& shape) {
  std::vector<std::optional<std::uint64_t>> known(shape.size());
  return shape[0].kind == ShapeKind::vector ? fixed_size_at(shape, shape[0].parts[0], known, 0) : 0;
}

// One message's way through two shapes. Where ours is null, what they sent is skipped.
class Translation {
 public:
  Translation(const Shape& theirs, const Shape& ours, Decoder& in, Translator::Output& out)
      : theirs_(theirs),
        ours_(ours),
        in_(in),
        out_(out),
        steps_left_(kStepsPerByte * (in.body.size() + kDeepest)) {}

  // A whole vector has a count only on a side where its elements' size varies.
  bool whole(std::uint64_t their_element_size, std::uint64_t our_element_size) {
    if (theirs_[0].kind != ShapeKind::vector) return value(theirs_[0], ours_.data(), 0);
    std::uint64_t count = their_element_size != 0 ? in_.body.size() / their_element_size : 0;
    if (their_element_size == 0 && !in_.get_varint(count)) return false;
    if (our_element_size == 0) put_varint(*this, count);
    return container(count, theirs_[0], ours_.data(), 0);
  }
  void put(const void* from, std::size_t size) {
    const auto* bytes = static_cast<const std::byte*>(from);
    out_.bytes.insert(out_.bytes.end(), bytes, bytes + size);
  }

 private:
  // A peer's shape may wrap each byte many times.
  static constexpr std::uint64_t kStepsPerByte = 32;

  // `depth` counts the levels that are being skipped. Our own type and kMaxNesting bound the others.
  bool value(const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    if (our == nullptr && (++depth > kDeepest || steps_left_-- == 0)) return false;
    std::uint64_t number = 0;
    switch (their.kind) {
      case ShapeKind::fixed:
      case ShapeKind::enumeration: return copy(their.count, our);
      case ShapeKind::counted: return varint(number, our) && copy(number, our);
      case ShapeKind::buffer:
        return varint(number, our) && (number != 0 ? copy(number - 1, our) : attach(our));
      case ShapeKind::optional:
        return varint(number, our) && number <= 1 && elements(number, their, our, depth);
      case ShapeKind::vector:
      case ShapeKind::map:
      case ShapeKind::set: return varint(number, our) && container(number, their, our, depth);
      case ShapeKind::array:
        return their.count == 0 ? copy(1, our) : elements(their.count, their, our, depth);
      case ShapeKind::variant:
        return varint(number, our) && number < their.parts.size() && part(number, their, our, depth);
      default: return fields(their, our, depth);
    }
  }
  bool part(std::size_t index, const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    const bool is_wanted = our != nullptr && index < our->parts.size();
    return value(theirs_[their.parts[index]], is_wanted ? &ours_[our->parts[index]] : nullptr, depth);
  }
  bool copy(std::uint64_t size, const ShapeNode* our) {
    Bytes bytes;
    if (!in_.take(size, bytes)) return false;
    if (our != nullptr) put(bytes.data(), bytes.size());
    return true;
  }
  bool varint(std::uint64_t& number, const ShapeNode* our) {
    if (!in_.get_varint(number)) return false;
    if (our != nullptr) put_varint(*this, number);
    return true;
  }
  bool attach(const ShapeNode* our) {
    if (in_.attachments.empty()) return false;
    if (our != nullptr) out_.attachments.push_back(in_.attachments.front());
    in_.attachments = in_.attachments.subspan(1);
    return true;
  }
  // A decoder does not count a vector of plain values as a level, so one more is let through for it to judge.
  bool container(std::uint64_t count, const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    if (++in_.nesting > kMaxNesting + 1 || !elements(count, their, our, depth)) return false;
    --in_.nesting;
    return true;
  }
  // An element of a map has two parts.
  bool elements(std::uint64_t count, const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    const ShapeNode& first = theirs_[their.parts[0]];
    if (count > in_.body.size()) return false;
    if (first.kind == ShapeKind::fixed && their.parts.size() == 1)
      return count <= in_.body.size() / first.count && copy(count * first.count, our);
    for (; count != 0; --count)
      if (!parts(their, our, depth)) return false;
    return true;
  }
  bool parts(const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    for (std::size_t index = 0; index < their.parts.size(); ++index)
      if (!part(index, their, our, depth)) return false;
    return true;
  }
  // A struct or tuple without fields is one zero.
  bool fields(const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    if (!(their.parts.empty() ? copy(1, nullptr) : parts(their, our, depth))) return false;
    const std::size_t wanted = our != nullptr ? our->parts.size() : 0;
    for (std::size_t index = their.parts.size(); index < wanted; ++index) {
      const ByteVector& bytes = our->defaults[index - our->count];
      if (!in_.allot(bytes.size())) return false;
      put(bytes.data(), bytes.size());
    }
    if (our != nullptr && wanted == 0) out_.bytes.push_back({});
    return true;
  }

  const Shape& theirs_;
  const Shape& ours_;
  Decoder& in_;
  Translator::Output& out_;
  std::uint64_t steps_left_;
};

std::optional<Translator> translator_if(const Fit& fit, const std::shared_ptr<const Shapes>& theirs,
                                        const std::shared_ptr<const Shapes>& ours, Shape Shapes::*direction) {
  if (!fit.needs_translation) return std::nullopt;
  return Translator({theirs, &(*theirs.*direction)}, {ours, &(*ours.*direction)});
}

}  // namespace

Translator::Translator(std::shared_ptr<const Shape> theirs, std::shared_ptr<const Shape> ours)
    : theirs_(std::move(theirs)),
      ours_(std::move(ours)),
      their_element_size_(uncounted_element_size(*theirs_)),
      our_element_size_(uncounted_element_size(*ours_)) {}

bool Translator::translate(Decoder message, std::uint64_t may_allocate, Output& out) const {
  // What the translation adds is held twice: here, and in the value that is decoded from it.
  message.may_allocate = may_allocate / 2;
  return Translation(*theirs_, *ours_, message, out).whole(their_element_size_, our_element_size_) &&
         message.body.empty() && message.attachments.empty();
}

TypeMatch match_type(const ChannelType& ours, const OpenRecord& open) {
  if ((ours.carries == Carries::topic) != (open.carries == Carries::topic))
    return {"subscribe() goes with topic(), and with nothing else"};
  if ((ours.carries == Carries::stream) != (open.carries == Carries::stream))
    return {"stream() goes with accept(), and with nothing else"};
  if (open.carries != ours.carries) return {kUseTheSameType};
  if (open.fingerprint == fingerprint_of(ours.signature) && open.stride == ours.stride)
    return {.exact = true};
  const std::shared_ptr<const Shapes>& theirs = open.shapes;
  const std::uint32_t head = ours.carries == Carries::calls ? kRequestHeadBytes : 0;
  const bool can_be_read = open.stride == 0 || (open.stride > head && open.stride <= kMaxEagerBytes + head);
  if (!ours.shapes || !theirs || !can_be_read) return {kUseTheSameType};
  const Fit forth = fit_of(ours.shapes->forth, theirs->forth);
  if (!forth.mismatch.empty()) return {forth.mismatch};
  if (const Fit back = fit_of(ours.shapes->back, theirs->back); !back.mismatch.empty())
    return {back.mismatch};
  if (!forth.needs_translation && open.stride != ours.stride) return {kUseTheSameType};
  return {.translator = translator_if(forth, theirs, ours.shapes, &Shapes::forth)};
}

std::optional<Translator> translator_for_answers(const ChannelType& ours,
                                                 const std::shared_ptr<const Shapes>& theirs) {
  if (!theirs) return std::nullopt;
  const Fit fit = ours.shapes ? fit_of(ours.shapes->back, theirs->back) : Fit{kUseTheSameType};
  expect(fit.mismatch.empty(), "an accept with a type that does not fit ours");
  return translator_if(fit, theirs, ours.shapes, &Shapes::back);
}

}  // namespace verbline::VERBLINE_ABI::detail
