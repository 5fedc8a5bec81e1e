// Which types are message types, and what their encodings have in common.
#pragma once
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <variant>

#include "verbline/detail/encoding/coder.hpp"
#include "verbline/detail/encoding/refusals.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// What travels for a reply of `void`.
enum class Nothing : std::uint8_t {};
template <class T>
using Sent = std::conditional_t<std::is_void_v<T>, Nothing, T>;

struct RawView;
struct RawCopy;

// A `number` is also an enum, a duration or a time. An `opaque` type is encoded already, or has been refused.
enum class Form {
  codec,
  number,
  boolean,
  string,
  view,
  buffer,
  optional,
  vector,
  array,
  tuple,
  variant,
  map,
  set,
  fields,
  opaque
};

template <Form Its, class... Types>
struct Made {
  static constexpr Form form = Its;
  using Parts = TypeList<std::remove_cv_t<Types>...>;
};

template <class T>
concept Arithmetic = std::is_arithmetic_v<T> && !std::is_same_v<T, long double> && !std::is_same_v<T, bool>;
// A comparison or a hash that holds nothing, so that the receiver's own is the same.
template <class T>
concept Stateless = std::is_empty_v<T> && std::is_default_constructible_v<T>;

// clang-format off
template <class T> struct BuiltIn;
template <Arithmetic T> struct BuiltIn<T> : Made<Form::number> {};
template <class T> requires std::is_enum_v<T> struct BuiltIn<T> : Made<Form::number> {};
template <Arithmetic Count, class Period>
struct BuiltIn<std::chrono::duration<Count, Period>> : Made<Form::number> {};
template <Arithmetic Count, class Period>
struct BuiltIn<std::chrono::sys_time<std::chrono::duration<Count, Period>>> : Made<Form::number> {};
template <> struct BuiltIn<bool> : Made<Form::boolean> {};
template <> struct BuiltIn<std::string> : Made<Form::string> {};
template <> struct BuiltIn<std::string_view> : Made<Form::view> {};
template <> struct BuiltIn<Buffer> : Made<Form::buffer> {};
template <> struct BuiltIn<RawView> : Made<Form::opaque> {};
template <> struct BuiltIn<RawCopy> : Made<Form::opaque> {};
template <class T> struct BuiltIn<std::optional<T>> : Made<Form::optional, T> {};
template <class T> struct BuiltIn<std::vector<T>> : Made<Form::vector, T> {};
template <class T, std::size_t N> struct BuiltIn<std::array<T, N>> : Made<Form::array, T> {};
template <class T, std::size_t N> struct BuiltIn<T[N]> : Made<Form::array, T> {};
template <class A, class B> struct BuiltIn<std::pair<A, B>> : Made<Form::tuple, A, B> {};
template <class... Ts> struct BuiltIn<std::tuple<Ts...>> : Made<Form::tuple, Ts...> {};
template <class... Ts> struct BuiltIn<std::variant<Ts...>> : Made<Form::variant, Ts...> {};
template <class K, class V, Stateless Less> struct BuiltIn<std::map<K, V, Less>> : Made<Form::map, K, V> {};
template <class K, class V, Stateless Hash, Stateless Equal>
struct BuiltIn<std::unordered_map<K, V, Hash, Equal>> : Made<Form::map, K, V> {};
template <class K, Stateless Less> struct BuiltIn<std::set<K, Less>> : Made<Form::set, K> {};
template <class K, Stateless Hash, Stateless Equal>
struct BuiltIn<std::unordered_set<K, Hash, Equal>> : Made<Form::set, K> {};
// clang-format on

template <class... Types>
Made<Form::fields, Types...> made_of_fields(TypeList<Types...>);

template <class T>
constexpr auto classify() {
  if constexpr (HasCodec<T>) {
    return Made<Form::codec>();
  } else if constexpr (requires { BuiltIn<T>::form; }) {
    return BuiltIn<T>();
  } else if constexpr (check_struct<T>()) {
    static_assert(has_blank<T>, "a receiver cannot make this struct: give it a default constructor");
    return decltype(made_of_fields(typename Fields<T>::Types()))();
  } else {
    return Made<Form::opaque>();
  }
}

template <class T>
constexpr Form form_of() {
  return decltype(classify<T>())::form;
}

// The types that a T is made of: its fields, elements, alternatives, or key and value.
template <class T>
using PartsOf = typename decltype(classify<T>())::Parts;

template <class First, class... Rest>
std::type_identity<First> first_of(TypeList<First, Rest...>);
template <class T>
using ElementOf = typename decltype(first_of(PartsOf<T>()))::type;

template <class T>
constexpr std::size_t length_of() {
  if constexpr (std::is_array_v<T>) {
    return std::extent_v<T>;
  } else {
    return std::tuple_size_v<T>;
  }
}

// Whether any part of a T has this form. `Outer` are the structs being looked through, so that a type may
// contain itself.
template <Form Wanted, class T, class... Outer>
constexpr bool holds() {
  if constexpr ((std::is_same_v<T, Outer> || ...)) {
    return false;
  } else {
    return form_of<T>() == Wanted || []<class... Parts>(TypeList<Parts...>) {
      if constexpr (form_of<T>() == Form::fields) {
        return (holds<Wanted, Parts, T, Outer...>() || ...);
      } else {
        return (holds<Wanted, Parts, Outer...>() || ...);
      }
    }(PartsOf<T>());
  }
}

// A struct, tuple or array with nothing in it takes one byte, so that a vector's length is bounded by its
// bytes.
template <class T>
constexpr bool is_hollow() {
  if constexpr (form_of<T>() == Form::array) {
    return length_of<T>() == 0;
  } else {
    return PartsOf<T>::size == 0;
  }
}

// The encoded size if every value has the same one, else 0.
template <class T>
constexpr std::size_t fixed_size() {
  constexpr Form form = form_of<T>();
  if constexpr (form == Form::number || form == Form::boolean) {
    return sizeof(T);
  } else if constexpr (form == Form::array) {
    return is_hollow<T>() ? 1 : length_of<T>() * fixed_size<ElementOf<T>>();
  } else if constexpr (form == Form::fields || form == Form::tuple) {
    return []<class... Parts>(TypeList<Parts...>) -> std::size_t {
      if (is_hollow<T>()) return 1;
      return ((fixed_size<Parts>() != 0) && ...) ? (fixed_size<Parts>() + ... + 0) : 0;
    }(PartsOf<T>());
  } else {
    return 0;
  }
}

// Whether a value's encoding is its bytes in memory, which have no padding. Only its bools can be invalid.
template <class T>
constexpr bool is_plain() {
  constexpr Form form = form_of<T>();
  if constexpr (form != Form::array && form != Form::fields) {
    return form == Form::number || form == Form::boolean;
  } else if constexpr (fixed_size<T>() != sizeof(T) || std::is_empty_v<T> ||
                       !std::is_trivially_copyable_v<T>) {
    return false;
  } else if constexpr (form == Form::array) {
    return !is_hollow<T>() && is_plain<ElementOf<T>>();
  } else {
    return !is_hollow<T>() && Fields<T>::is_in_memory_order() &&
           []<class... Parts>(TypeList<Parts...>) { return (is_plain<Parts>() && ...); }(PartsOf<T>());
  }
}

// std::vector<bool> keeps bits.
template <class T>
constexpr bool has_plain_elements() {
  if constexpr (form_of<T>() == Form::vector) {
    return is_plain<ElementOf<T>>() && form_of<ElementOf<T>>() != Form::boolean;
  } else {
    return false;
  }
}

// On a channel, messages of this size follow one another bare; with 0, each has a 32-bit length before it.
template <class T>
inline constexpr std::uint32_t stride_of = fixed_size<T>() <= kMaxEagerBytes
                                               ? static_cast<std::uint32_t>(fixed_size<T>())
                                               : 0;

// A decoder also fills in the const parts of a value that it has just made.
template <class T>
std::remove_cv_t<T>& writable(T& part) {
  return const_cast<std::remove_cv_t<T>&>(part);
}

// Calls `visit` with each part of a struct, tuple, array or vector in turn, for as long as it returns true.
template <class T, class Visit>
[[gnu::always_inline]] inline bool visit_parts(T& value, Visit visit) {
  using Bare = std::remove_const_t<T>;
  if constexpr (form_of<Bare>() == Form::fields) {
    return visit_fields(value, visit, PartsOf<Bare>());
  } else if constexpr (form_of<Bare>() == Form::tuple) {
    return std::apply([&](auto&... part) { return (visit(part) && ...); }, value);
  } else {
    for (auto& element : value)
      if (!visit(element)) return false;
    return true;
  }
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
