// A message type as data, by which two ends compare their types and a receiver reads another version.
#pragma once
#include <memory>

#include "verbline/detail/encoding/encoding.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

struct ShapeNode {
  enum class Kind : std::uint8_t {
    fixed,
    counted,
    buffer,
    optional,
    vector,
    array,
    fields,
    tuple,
    variant,
    map,
    set,
    enumeration
  };

  Kind kind{};
  std::uint32_t count = 0;  // a value's bytes, an array's elements, or the fields that every version has
  std::string name{};
  std::vector<std::uint32_t> parts{};
  std::vector<Label> labels{};                     // a struct's fields, or an enum's enumerators
  std::vector<std::vector<std::byte>> defaults{};  // of the further fields, encoded; never sent
};
using Shape = std::vector<ShapeNode>;  // the whole message first

// The text that stands for one of our own types in errors, and whose hash two ends compare first.
VERBLINE_API std::string signature_of(const Shape&);

template <class T>
constexpr std::size_t required_fields() {
  if constexpr (requires { T::message_required; }) {
    static_assert(T::message_required <= PartsOf<T>::size,
                  "message_required is more than the number of fields");
    return T::message_required;
  } else {
    return PartsOf<T>::size;
  }
}

template <class T>
std::string number_name() {
  if constexpr (std::is_same_v<T, char>) {
    return "char";
  } else if constexpr (std::is_same_v<T, Nothing>) {
    return "void";
  } else if constexpr (std::is_same_v<T, std::byte>) {
    return "byte";
  } else if constexpr (std::is_arithmetic_v<T>) {
    const char* const kind = std::is_floating_point_v<T> ? "float" : (std::is_signed_v<T> ? "int" : "uint");
    return kind + std::to_string(8 * sizeof(T));
  } else {
    return (is_time_point<T> ? "system_time<" : "duration<") + number_name<typename T::rep>() + ", " +
           std::to_string(T::period::num) + "/" + std::to_string(T::period::den) + ">";
  }
}

class ShapeMaker {
 public:
  template <class T>
  static Shape make() {
    static_assert(
        sizeof(T) <= 1 << 20,
        "a message is decoded on the stack: put what is over 1 MiB in a std::vector or a verbline::Buffer");
    ShapeMaker maker;
    maker.add<T>();
    return std::move(maker.shape_);
  }

 private:
  using Kind = ShapeNode::Kind;

  // Not const, so that no linker merges the tags of two types.
  template <class T>
  static inline char tag = 0;

  template <class T>
  std::uint32_t add() {
    const auto index =
        static_cast<std::uint32_t>(std::find(tags_.begin(), tags_.end(), &tag<T>) - tags_.begin());
    if (index < tags_.size()) return index;
    tags_.push_back(&tag<T>);
    shape_.push_back(describe<T>());
    add_parts(index, PartsOf<T>());
    return index;
  }

  template <class... Parts>
  void add_parts(std::uint32_t index, TypeList<Parts...>) {
    std::vector<std::uint32_t> parts{add<Parts>()...};
    shape_[index].parts = std::move(parts);
  }

  template <class T>
  static ShapeNode describe() {
    constexpr Form form = form_of<T>();
    if constexpr (form == Form::fields) {
      return describe_struct<T>();
    } else if constexpr (form == Form::codec) {
      return {Kind::counted, 0, std::string(Codec<T>::name())};
    } else if constexpr (std::is_enum_v<T> && !std::is_same_v<T, Nothing> && !std::is_same_v<T, std::byte>) {
      const std::string name = "enum " + type_name<T>() + ": " + number_name<std::underlying_type_t<T>>();
      return {Kind::enumeration, sizeof(T), name, {}, enumerators_of<T>()};
    } else if constexpr (form == Form::number) {
      return {Kind::fixed, sizeof(T), number_name<T>()};
    } else if constexpr (form == Form::array) {
      return {Kind::array, length_of<T>()};
    } else if constexpr (form == Form::map || form == Form::set) {
      static_assert(!holds<Form::view, ElementOf<T>>(),
                    "a key cannot follow its Message as a std::string_view must: use std::string");
      return {form == Form::map ? Kind::map : Kind::set};
    } else {
      return describe(form);
    }
  }

  static ShapeNode describe(Form form) {
    switch (form) {
      case Form::boolean: return {Kind::fixed, 1, "bool"};
      case Form::buffer: return {Kind::buffer, 0, "Buffer"};
      case Form::optional: return {Kind::optional};
      case Form::vector: return {Kind::vector};
      case Form::tuple: return {Kind::tuple};
      case Form::variant: return {Kind::variant};
      default: return {Kind::counted, 0, "string"};
    }
  }

  template <class T>
  static ShapeNode describe_struct() {
    ShapeNode node{Kind::fields, required_fields<T>()};
    if constexpr (requires { std::string_view(T::message_name); }) {
      node.name = T::message_name;
    } else {
      node.name = type_name<T>();
    }
    for (std::string& name : Fields<T>::names())
      node.labels.push_back({std::move(name), std::ssize(node.labels)});
    if constexpr (required_fields<T>() < PartsOf<T>::size) add_defaults<T>(node);
    return node;
  }

  template <class T>
  static void add_defaults(ShapeNode& node) {
    static_assert(std::is_default_constructible_v<T>,
                  "the fields after message_required need defaults: give the struct a default constructor");
    const auto fresh = std::make_unique<const T>();
    std::size_t index = 0;
    visit_parts(*fresh, [&](const auto& value) {
      if (index++ < node.count) return true;
      Measure size;
      encode<false>(value, size);
      Encoder out{node.defaults.emplace_back(size.body).data()};
      BoundedEncoder bounded{out, size.body};
      encode<false>(value, bounded);
      return true;
    });
  }

  Shape shape_;
  std::vector<const char*> tags_;
};

template <class T>
std::string signature() {
  return signature_of(ShapeMaker::make<T>());
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
