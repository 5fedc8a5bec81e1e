// Tells the programmer why a type is not a message type.
#pragma once
#include <chrono>
#include <functional>

#include "verbline/detail/encoding/fields.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

template <class T>
inline constexpr bool is_time_point = false;
template <class Clock, class Unit>
inline constexpr bool is_time_point<std::chrono::time_point<Clock, Unit>> = true;

template <class T>
concept HoldsAddress = std::is_pointer_v<T> || std::is_reference_v<T> || std::is_member_pointer_v<T> ||
                       !std::is_same_v<std::unwrap_reference_t<T>, T> ||
                       requires {
  typename T::iterator_category;
}
|| requires {
  typename T::element_type;  // spans and smart pointers
};

// Whether a value can be made for a decoder to fill in.
template <class T>
inline constexpr bool has_blank = std::is_default_constructible_v<T> || std::is_trivially_copyable_v<T>;

template <class T>
constexpr bool check_field_list() {
  using Named = NamedMembers<T>;
  static_assert(Named::are_data_members(),
                "message_fields and message_omitted take pointers to data members");
  if constexpr (Named::are_data_members()) {
    static_assert(!Named::repeat_one(), "a member is named twice in message_fields and message_omitted");
    static_assert(
        Named::repeat_one() || !Named::miss_one(),
        "message_fields misses a member: add it, or name it in message_omitted if it must not travel");
  }
  return Named::are_data_members();
}

template <class T>
constexpr bool check_reflected() {
  constexpr Obstacle obstacle = obstacle_in<T>();
  constexpr bool has_address = obstacle == Obstacle::not_aggregate && HoldsAddress<T>;
  static_assert(!has_address && obstacle != Obstacle::reference,
                "an address means nothing to a peer: send the value, a std::vector or a verbline::Buffer");
  static_assert(obstacle != Obstacle::not_aggregate || has_address,
                "this class has constructors or private members: list its message_fields, or specialise "
                "verbline::Codec");
  static_assert(obstacle != Obstacle::uncounted,
                "this struct has a reference, or too many members to count: hold values, and list its "
                "message_fields");
  static_assert(
      obstacle != Obstacle::base,
      "this struct has a base class: make the base a member, or list all members in message_fields");
  static_assert(obstacle != Obstacle::a_union,
                "a union does not say which member it holds: use std::variant");
  static_assert(obstacle != Obstacle::tuple_protocol,
                "std::tuple_size hides this struct's members: list its message_fields");
  static_assert(obstacle != Obstacle::bit_field,
                "a bit-field cannot travel: use a whole integer, or specialise verbline::Codec");
  static_assert(
      !requires { T::message_omitted; }, "message_omitted needs message_fields beside it");
  return obstacle == Obstacle::none;
}

// For a type that is none of the built-in ones. It does not compile unless the type is a struct with fields.
template <class T>
constexpr bool check_struct() {
  if constexpr (!std::is_class_v<T> || is_time_point<T>) {
    constexpr bool is_long_double = std::is_same_v<T, long double>;
    static_assert(!HoldsAddress<T>,
                  "an address means nothing to a peer: send the value, a std::vector or a verbline::Buffer");
    static_assert(!std::is_union_v<T>, "a union does not say which member it holds: use std::variant");
    static_assert(!is_long_double, "long double has padding, and differs between hosts: use double");
    static_assert(!is_time_point<T>,
                  "this clock's time means nothing on another host: send a duration, or system_clock's time");
    static_assert(HoldsAddress<T> || std::is_union_v<T> || is_long_double || is_time_point<T>,
                  "not a message type: specialise verbline::Codec");
    return false;
  } else if constexpr (HasFieldList<T>) {
    return check_field_list<T>();
  } else {
    return check_reflected<T>();
  }
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
