// Describes our own types in words: the names that the compiler spells, and the signatures made of them.
#include "base/ranges.hpp"
#include "base/text.hpp"
#include "verbline/detail/encoding/channel_type.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

bool is_in_identifier(char c) {
  return c == '_' || c == '$' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         static_cast<unsigned char>(c) > 0x7f;
}

std::string_view without_template_arguments(std::string_view type) {
  if (!type.ends_with('>')) return type;
  for (int depth = 0; !type.empty();) {
    depth += static_cast<int>(type.back() == '>') - static_cast<int>(type.back() == '<');
    type.remove_suffix(1);
    if (depth == 0) break;
  }
  return type;
}

// A value without an enumerator is spelled as a number, a character or a bool, perhaps after a cast.
std::string name_at_end(std::string_view text) {
  std::size_t start = text.size();
  while (start != 0 && is_in_identifier(text[start - 1])) --start;
  const std::string_view name = text.substr(start);
  const bool is_literal =
      name.empty() || (name[0] >= '0' && name[0] <= '9') || name == "true" || name == "false";
  return is_literal ? std::string() : std::string(name);
}

// The item is "Type<a::B<int> >, " or "<Address{(&a.B::c)}>, ", and then the next item's namespace.
std::string name_in_item(std::string_view item) {
  const bool is_type = item.starts_with("Type");
  item = item.substr(0, item.rfind('>'));
  item = item.substr(0, item.find_last_not_of(is_type ? " " : " )}") + 1);
  return name_at_end(is_type ? without_template_arguments(item) : item);
}

// `outer` are the structs being written, so that a type may contain itself.
std::string signature_at(const Shape& shape, std::uint32_t index, std::vector<std::uint32_t> outer) {
  using Kind = ShapeNode::Kind;
  const ShapeNode& node = shape[index];
  if (node.kind == Kind::fields) {
    if (std::ranges::count(outer, index) != 0) return node.name;
    outer.push_back(index);
    const auto field = [&](const Label& label) {
      return label.name + ": " + signature_at(shape, node.parts[label.value], outer);
    };
    return node.name + "{" + joined(node.labels, ", ", field) + "}";
  }
  if (node.kind == Kind::enumeration) {
    const auto enumerator = [](const Label& label) {
      return fmt::format("{} = {}", label.name, label.value);
    };
    return node.name + "{" + joined(node.labels, ", ", enumerator) + "}";
  }
  const std::string parts =
      joined(node.parts, ", ", [&](std::uint32_t part) { return signature_at(shape, part, outer); });
  switch (node.kind) {
    case Kind::optional: return "optional<" + parts + ">";
    case Kind::vector: return "vector<" + parts + ">";
    case Kind::array: return fmt::format("array<{}, {}>", parts, node.count);
    case Kind::tuple: return "tuple<" + parts + ">";
    case Kind::variant: return "variant<" + parts + ">";
    case Kind::map: return "map<" + parts + ">";
    case Kind::set: return "set<" + parts + ">";
    default: return node.name;
  }
}

// Only structs and enums can differ between two ends and still fit.
bool has_versions(const Shape& shape) {
  return any_of(shape, [](const ShapeNode& node) {
    return node.kind == ShapeNode::Kind::fields || node.kind == ShapeNode::Kind::enumeration;
  });
}

}  // namespace

std::vector<std::string> parse_spelling(std::string_view spelling) {
  constexpr std::string_view kMark = "VerblineSpelled";
  std::vector<std::string> names;
  std::size_t start = spelling.find(kMark) + kMark.size();
  for (std::size_t next = 0; (next = spelling.find(kMark, start)) != std::string_view::npos;
       start = next + kMark.size())
    names.push_back(name_in_item(spelling.substr(start, next - start)));
  return names;
}

std::string signature_of(const Shape& shape) { return signature_at(shape, 0, {}); }

ChannelType channel_type(Carries carries, Shapes shapes, std::uint32_t stride, std::uint32_t back_stride) {
  ChannelType type{signature_of(shapes.forth), stride, carries};
  if (carries == Carries::topic)
    type.signature = "topic " + signature_of(shapes.back);
  else if (carries != Carries::messages)
    type.signature = (carries == Carries::calls ? "call " : "stream ") + type.signature + " -> " +
                     signature_of(shapes.back);
  if (carries == Carries::calls && stride != 0) type.stride += kRequestHeadBytes;
  if (is_stream(carries)) type.back_stride = back_stride;
  if (has_versions(shapes.forth) || has_versions(shapes.back))
    type.shapes = std::make_shared<const Shapes>(std::move(shapes));
  return type;
}

}  // namespace verbline::VERBLINE_ABI::detail
