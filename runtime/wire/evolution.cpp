#include "runtime/wire/evolution.hpp"

#include <set>

#include "base/ranges.hpp"
#include "base/text.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

using ShapeKind = ShapeNode::Kind;

enum class Fit : std::uint8_t { same, translated, none };

Fit fit_of(const Shape& ours, const Shape& theirs) {
  if (ours.empty() || theirs.empty()) return ours.size() == theirs.size() ? Fit::same : Fit::none;
  Fit fit = Fit::same;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> pending{{0, 0}};
  std::set seen(pending.begin(), pending.end());
  while (!pending.empty()) {
    const ShapeNode& our = ours[pending.back().first];
    const ShapeNode& their = theirs[pending.back().second];
    pending.pop_back();
    const std::size_t shared = std::min(our.parts.size(), their.parts.size());
    const bool counts_agree =
        our.kind == ShapeKind::fields ? std::max(our.count, their.count) <= shared : our.count == their.count;
    if (our.kind != their.kind || our.name != their.name || !counts_agree) return Fit::none;
    if (our.parts.size() != their.parts.size()) fit = Fit::translated;
    for (std::size_t part = 0; part < shared; ++part)
      if (seen.emplace(our.parts[part], their.parts[part]).second)
        pending.emplace_back(our.parts[part], their.parts[part]);
  }
  return fit;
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

  bool value(const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    if (depth > kDeepest || steps_left_-- == 0) return false;
    std::uint64_t number = 0;
    switch (their.kind) {
      case ShapeKind::fixed: return copy(their.count, our);
      case ShapeKind::counted: return varint(number, our) && copy(number, our);
      case ShapeKind::buffer:
        return varint(number, our) && (number != 0 ? copy(number - 1, our) : attach(our));
      case ShapeKind::optional:
        return varint(number, our) && number <= 1 && elements(number, their, our, depth);
      case ShapeKind::vector: return varint(number, our) && elements(number, their, our, depth);
      case ShapeKind::array:
        return their.count == 0 ? copy(1, our) : elements(their.count, their, our, depth);
      default: return fields(their, our, depth);
    }
  }
  void put(const void* from, std::size_t size) {
    const auto* bytes = static_cast<const std::byte*>(from);
    out_.bytes.insert(out_.bytes.end(), bytes, bytes + size);
  }

 private:
  // A peer's shape may loop, or wrap each byte many times.
  static constexpr unsigned kDeepest = 4 * kMaxNesting;
  static constexpr std::uint64_t kStepsPerByte = 32;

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
  bool elements(std::uint64_t count, const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    const ShapeNode& element = theirs_[their.parts[0]];
    if (count > in_.body.size()) return false;
    if (element.kind == ShapeKind::fixed)
      return count <= in_.body.size() / element.count && copy(count * element.count, our);
    for (; count != 0; --count)
      if (!value(element, our != nullptr ? &ours_[our->parts[0]] : nullptr, depth + 1)) return false;
    return true;
  }
  // A struct without fields is one zero.
  bool fields(const ShapeNode& their, const ShapeNode* our, unsigned depth) {
    if (their.parts.empty() && !copy(1, nullptr)) return false;
    const std::size_t wanted = our != nullptr ? our->parts.size() : 0;
    for (std::size_t index = 0; index < their.parts.size(); ++index)
      if (!value(theirs_[their.parts[index]], index < wanted ? &ours_[our->parts[index]] : nullptr,
                 depth + 1))
        return false;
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

std::optional<Translator> translator_if(Fit fit, const std::shared_ptr<const Shapes>& theirs,
                                        const std::shared_ptr<const Shapes>& ours, Shape Shapes::*direction) {
  if (fit != Fit::translated) return std::nullopt;
  return Translator({theirs, &(*theirs.*direction)}, {ours, &(*ours.*direction)});
}

}  // namespace

bool Translator::translate(Decoder message, std::uint64_t most_growth, Output& out) const {
  message.may_allocate = most_growth;
  return Translation(*theirs_, *ours_, message, out).value(theirs_->front(), ours_->data(), 0) &&
         message.body.empty() && message.attachments.empty();
}

TypeMatch match_type(const ChannelType& ours, const OpenRecord& open,
                     const std::shared_ptr<const Shapes>& theirs) {
  if (open.asks_for(ours.signature, ours.stride, ours.two_way())) return {.exact = true};
  const std::uint32_t head = ours.carries == Carries::calls ? kRequestHeadBytes : 0;
  const bool can_be_read = open.stride == 0 || (open.stride > head && open.stride <= kMaxPushedBytes + head);
  if (!ours.shapes || !can_be_read || open.two_way != ours.two_way())
    return {"use the same type on both sides"};
  const Fit forth = theirs ? fit_of(ours.shapes->forth, theirs->forth) : Fit::none;
  if (forth == Fit::none || fit_of(ours.shapes->back, theirs->back) == Fit::none)
    return {"use the same type on both sides, or only append fields beyond a struct's message_required"};
  return {.translator = translator_if(forth, theirs, ours.shapes, &Shapes::forth)};
}

std::optional<Translator> translator_for_answers(const ChannelType& ours,
                                                 const std::shared_ptr<const Shapes>& theirs) {
  if (!theirs) return std::nullopt;
  const Fit fit = ours.shapes ? fit_of(ours.shapes->back, theirs->back) : Fit::none;
  expect(fit != Fit::none, "an accept with a type that does not fit ours");
  return translator_if(fit, theirs, ours.shapes, &Shapes::back);
}

}  // namespace verbline::detail
