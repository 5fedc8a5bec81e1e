// A message type as data, by which a receiver reads another version of it.
#pragma once
#include <memory>

#include "verbline/detail/encoding.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

struct ShapeNode {
  enum class Kind : std::uint8_t { fixed, counted, buffer, optional, vector, array, fields };

  Kind kind{};
  std::uint32_t count = 0;  // bytes if `fixed`, elements of an array, or the fields that every version has
  std::string name{};
  std::vector<std::uint32_t> parts{};
  std::vector<std::vector<std::byte>> defaults{};  // of the further fields, encoded; never sent
};
using Shape = std::vector<ShapeNode>;  // the whole message first

template <class T>
constexpr std::size_t required_fields() {
  constexpr std::size_t all = std::tuple_size_v<decltype(T::message_fields)>;
  if constexpr (requires { T::message_required; }) {
    static_assert(T::message_required <= all, "message_required is more than the number of message_fields");
    return T::message_required;
  } else {
    return all;
  }
}

class ShapeMaker {
 public:
  // A type with no fields anywhere cannot change, so its signature says all.
  template <class T>
  static Shape make() {
    if constexpr (holds<Form::fields, T>()) {
      ShapeMaker maker;
      maker.add<T>();
      return std::move(maker.shape_);
    } else {
      return {{ShapeNode::Kind::counted, 0, signature<T>()}};
    }
  }

 private:
  template <class T>
  static constexpr char kTag = 0;

  template <class T>
  std::uint32_t add() {
    const auto index =
        static_cast<std::uint32_t>(std::find(tags_.begin(), tags_.end(), &kTag<T>) - tags_.begin());
    if (index < tags_.size()) return index;
    tags_.push_back(&kTag<T>);
    shape_.emplace_back();
    ShapeNode node = describe<T>();
    shape_[index] = std::move(node);
    return index;
  }

  template <class T>
  ShapeNode describe() {
    using Kind = ShapeNode::Kind;
    constexpr Form form = form_of<T>();
    if constexpr (form == Form::fields) {
      ShapeNode node{Kind::fields, required_fields<T>(), "struct"};
      if constexpr (HasName<T>) node.name = T::message_name;
      std::apply([&]<class... Pointers>(Pointers...) { node.parts = {add<Field<T, Pointers>>()...}; },
                 T::message_fields);
      if constexpr (requires { T::message_required; }) add_defaults<T>(node);
      return node;
    } else if constexpr (form == Form::array) {
      return {Kind::array, std::tuple_size_v<T>, {}, {add<typename T::value_type>()}};
    } else if constexpr (form == Form::vector || form == Form::optional) {
      return {is_vector<T> ? Kind::vector : Kind::optional, 0, {}, {add<typename T::value_type>()}};
    } else if constexpr (form == Form::raw || form == Form::boolean) {
      return {Kind::fixed, sizeof(T), signature<T>()};
    } else {
      return {form == Form::buffer ? Kind::buffer : Kind::counted, 0, signature<T>()};
    }
  }

  template <class T>
  static void add_defaults(ShapeNode& node) {
    const auto fresh = std::make_unique<T>();
    std::size_t index = 0;
    [[maybe_unused]] const auto add_default = [&](const auto& value) {
      if (index++ < node.count) return;
      Measure size;
      encode<false>(value, size);
      Encoder out{node.defaults.emplace_back(size.body).data()};
      BoundedEncoder bounded{out, size.body};
      encode<false>(value, bounded);
    };
    std::apply([&](auto... field) { (add_default((*fresh).*field), ...); }, T::message_fields);
  }

  Shape shape_;
  std::vector<const char*> tags_;
};

}  // namespace verbline::detail
