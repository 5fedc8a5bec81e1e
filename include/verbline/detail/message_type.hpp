// Which types are message types, and the signature by which two ends compare them.
#pragma once
#include <array>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "verbline/codec.hpp"
#include "verbline/detail/coder.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

template <class T>
concept HasCodec = requires {
  Codec<T>::name();
};
template <class T>
concept HasName = requires {
  std::string_view(T::message_name);
};
template <class T>
concept HasFields = requires {
  T::message_fields;
};

template <class T>
inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<std::vector<T>> = true;
template <class T>
inline constexpr bool is_array = false;
template <class T, std::size_t N>
inline constexpr bool is_array<std::array<T, N>> = true;
template <class T>
inline constexpr bool is_optional = false;
template <class T>
inline constexpr bool is_optional<std::optional<T>> = true;

// What travels for a reply of `void`.
struct Nothing {
  static constexpr std::string_view message_name = "void";
  std::byte zero{};
};
template <class T>
using Sent = std::conditional_t<std::is_void_v<T>, Nothing, T>;

enum class Form { codec, fields, raw, boolean, string, view, buffer, vector, array, optional };

template <class T>
constexpr Form form_of() {
  if constexpr (HasCodec<T>) return Form::codec;
  if constexpr (HasFields<T>) return Form::fields;
  if constexpr (std::is_same_v<T, bool>) return Form::boolean;
  if constexpr (std::is_same_v<T, std::string>) return Form::string;
  if constexpr (std::is_same_v<T, std::string_view>) return Form::view;
  if constexpr (std::is_same_v<T, Buffer>) return Form::buffer;
  if constexpr (is_vector<T>) return Form::vector;
  if constexpr (is_array<T>) return Form::array;
  if constexpr (is_optional<T>) return Form::optional;
  return Form::raw;
}

template <class T, class Pointer>
using Field = std::remove_cvref_t<decltype(std::declval<T&>().*std::declval<Pointer>())>;

// Whether a value's encoding is its bytes in memory, and any bytes are a value.
template <class T>
constexpr bool is_plain() {
  if constexpr (form_of<T>() == Form::array) {
    using Element = typename T::value_type;
    return is_plain<Element>() && sizeof(T) == std::tuple_size_v<T> * sizeof(Element);
  } else {
    return form_of<T>() == Form::raw;
  }
}

// Whether any part of a T has this form. `Outer` are the structs being looked through, so that a type may
// contain itself.
template <Form Wanted, class T, class... Outer>
constexpr bool holds() {
  constexpr Form form = form_of<T>();
  if constexpr (form == Form::fields && !(std::is_same_v<T, Outer> || ...)) {
    const auto any = []<class... Pointers>(Pointers...) {
      return (holds<Wanted, Field<T, Pointers>, T, Outer...>() || ...);
    };
    return form == Wanted || std::apply(any, T::message_fields);
  } else if constexpr (form == Form::vector || form == Form::array || form == Form::optional) {
    return holds<Wanted, typename T::value_type, Outer...>();
  } else {
    return form == Wanted;
  }
}

// The encoded size if every value has the same one, else 0. A struct or array with nothing in it takes one
// byte, so that a vector's length is bounded by its bytes.
template <class T>
constexpr std::size_t fixed_size() {
  constexpr Form form = form_of<T>();
  if constexpr (form == Form::raw || form == Form::boolean) {
    return sizeof(T);
  } else if constexpr (form == Form::array) {
    return std::tuple_size_v<T> == 0 ? 1 : std::tuple_size_v<T> * fixed_size<typename T::value_type>();
  } else if constexpr (form == Form::fields) {
    const auto sum = []<class... Pointers>(Pointers...) -> std::size_t {
      if (sizeof...(Pointers) == 0) return 1;
      return ((fixed_size<Field<T, Pointers>>() != 0) && ...) ? (fixed_size<Field<T, Pointers>>() + ... + 0)
                                                              : 0;
    };
    return std::apply(sum, T::message_fields);
  } else {
    return 0;
  }
}

// On a channel, messages of this size follow one another bare; with 0, each has a 32-bit length before it.
template <class T>
inline constexpr std::uint32_t stride_of = fixed_size<T>() <= kMaxPushedBytes
                                               ? static_cast<std::uint32_t>(fixed_size<T>())
                                               : 0;

template <class T>
std::string raw_signature() {
  static_assert(std::is_arithmetic_v<T> || std::is_enum_v<T> || HasName<T>,
                "not a message type: give the struct a message_name, or specialise verbline::Codec");
  static_assert(
      std::is_trivially_copyable_v<T>,
      "this struct is not trivially copyable: list its message_fields, or specialise verbline::Codec");
  if constexpr (std::is_same_v<T, char>) {
    return "char";
  } else if constexpr (std::is_same_v<T, Nothing>) {
    return "void";
  } else if constexpr (std::is_same_v<T, std::byte>) {
    return "byte";
  } else if constexpr (std::is_enum_v<T>) {
    return "enum<" + raw_signature<std::underlying_type_t<T>>() + ">";
  } else if constexpr (std::is_arithmetic_v<T>) {
    std::string kind = std::is_signed_v<T> ? "int" : "uint";
    if (std::is_floating_point_v<T>) kind = "float";
    return kind + std::to_string(8 * sizeof(T));
  } else {
    return std::string(T::message_name) + "(size " + std::to_string(sizeof(T)) + ", alignment " +
           std::to_string(alignof(T)) + ")";
  }
}

// `Outer` are the structs being described, so that a type may contain itself.
template <class T, class... Outer>
std::string signature() {
  constexpr Form form = form_of<T>();
  if constexpr (form == Form::codec) {
    return std::string(Codec<T>::name());
  } else if constexpr (form == Form::fields) {
    std::string out = "struct";
    if constexpr (HasName<T>) out = T::message_name;
    if constexpr (!(std::is_same_v<T, Outer> || ...)) {
      const auto list = [&out]<class... Pointers>(Pointers...) {
        [[maybe_unused]] const char* separator = "";
        ((out.append(std::exchange(separator, ", ")).append(signature<Field<T, Pointers>, T, Outer...>())),
         ...);
      };
      out += '{';
      std::apply(list, T::message_fields);
      out += '}';
    }
    return out;
  } else if constexpr (form == Form::array) {
    return "array<" + signature<typename T::value_type, Outer...>() + ", " +
           std::to_string(std::tuple_size_v<T>) + ">";
  } else if constexpr (form == Form::vector || form == Form::optional) {
    return (is_vector<T> ? "vector<" : "optional<") + signature<typename T::value_type, Outer...>() + ">";
  } else if constexpr (form == Form::raw) {
    return raw_signature<T>();
  } else if constexpr (form == Form::boolean) {
    return "bool";
  } else {
    return form == Form::buffer ? "Buffer" : "string";
  }
}

}  // namespace verbline::detail
