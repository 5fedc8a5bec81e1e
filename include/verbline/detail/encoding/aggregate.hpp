// Counts the members of an aggregate by the initialisers that it takes, and finds what rules out binding
// them.
#pragma once
#include <tuple>
#include <utility>

#include "verbline/codec.hpp"
#include "verbline/detail/encoding/bindings.hpp"

// The probes below are incomplete initialisations, by conversions that are never called.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

template <class T>
concept HasCodec = requires {
  Codec<T>::name();
};

// Initialises a member whose type passes the test. The qualifiers let a member's own converting constructor
// win, where it would be ambiguous. The deleted conversion keeps a nested aggregate from being entered.
template <class Test>
struct Probe {
  template <class Member>
  requires(Test::template passes<Member>) operator Member() const&&;
  template <class Member>
  requires(!Test::template passes<Member>) operator Member() const&& = delete;
};

struct AnyType {
  template <class>
  static constexpr bool passes = true;
};
struct BareUnion {
  template <class Member>
  static constexpr bool passes = std::is_union_v<Member> && !HasCodec<Member>;
};
template <class T>
struct BaseOf {
  template <class Member>
  static constexpr bool passes = std::is_base_of_v<Member, T> && !std::is_same_v<Member, T>;
};

template <std::size_t>
using Any = Probe<AnyType>;

template <class T, class... Middle, std::size_t... Before, std::size_t... After>
constexpr bool takes_between(std::index_sequence<Before...>, std::index_sequence<After...>) {
  return requires { T{Any<Before>{}..., Middle{}..., Any<After>{}...}; };
}
template <class T, std::size_t Before, std::size_t After, class... Middle>
inline constexpr bool takes = takes_between<T, Middle...>(std::make_index_sequence<Before>(),
                                                          std::make_index_sequence<After>());

template <class T, std::size_t... Before, std::size_t... After>
constexpr bool takes_braces(std::index_sequence<Before...>, std::index_sequence<After...>) {
  return requires { T{Any<Before>{}..., {}, Any<After>{}...}; };
}

inline constexpr std::size_t kUncounted = kMaxReflectedMembers + 1;

template <class T, std::size_t Filled = 0>
constexpr std::size_t count_by_braces() {
  if constexpr (Filled == kMaxReflectedMembers) {
    return Bindings<Filled>::template fill<T, Any<0>> ? kUncounted : Filled;
  } else if constexpr (Bindings<Filled + 1>::template fill<T>) {
    return count_by_braces<T, Filled + 1>();
  } else {
    return Bindings<Filled>::template fill<T> && !Bindings<Filled>::template fill<T, Any<0>> ? Filled
                                                                                             : kUncounted;
  }
}

// The most values that a T takes, where a C array takes one for each element.
template <class T, std::size_t Values = 0>
constexpr std::size_t count_values() {
  if constexpr (Values == kUncounted || (takes<T, Values, 0> && !takes<T, Values + 1, 0>)) {
    return Values;
  } else {
    return count_values<T, Values + 1>();
  }
}

// How many of the `Left` values from `At` on belong to the member that begins there.
template <class T, std::size_t At, std::size_t Left, std::size_t Span = 1>
constexpr std::size_t values_in_member() {
  if constexpr (Span > Left) {
    return 1;
  } else if constexpr (takes_braces<T>(std::make_index_sequence<At>(),
                                       std::make_index_sequence<Left - Span>())) {
    return Span;
  } else {
    return values_in_member<T, At, Left, Span + 1>();
  }
}

template <class T, std::size_t Values, std::size_t At = 0>
constexpr std::size_t count_by_values() {
  if constexpr (Values == kUncounted) {
    return kUncounted;
  } else if constexpr (At == Values) {
    return 0;
  } else {
    return 1 + count_by_values<T, Values, At + values_in_member<T, At, Values - At>()>();
  }
}

template <class T>
inline constexpr bool takes_empty_braces = count_by_braces<T>() != kUncounted;

// The bases and members of an aggregate, or kUncounted. Counting by values is slow, so it is kept for one
// with a member that has no default constructor.
template <class T>
inline constexpr std::size_t element_count = [] {
  if constexpr (takes_empty_braces<T>) {
    return count_by_braces<T>();
  } else {
    return count_by_values<T, count_values<T>()>();
  }
}();

// How many of a counted aggregate's bases and members pass the test.
template <class T, class Test>
constexpr std::size_t count_passing() {
  if constexpr (takes_empty_braces<T>) {
    return []<std::size_t... At>(std::index_sequence<At...>) {
      return (std::size_t{Bindings<At>::template fill<T, Probe<Test>>} + ... + 0);
    }
    (std::make_index_sequence<element_count<T>>());
  } else {
    return []<std::size_t... At>(std::index_sequence<At...>) {
      return (std::size_t{takes<T, At, sizeof...(At) - At - 1, Probe<Test>>} + ... + 0);
    }
    (std::make_index_sequence<count_values<T>()>());
  }
}

template <class T>
using BindingsOf = Bindings<element_count<T>>;
template <class T>
using DeclaredTypes = decltype(BindingsOf<T>::types(std::declval<T&>()));

enum class Obstacle { none, not_aggregate, uncounted, base, a_union, tuple_protocol, reference, bit_field };

// Why the members of a class cannot be found without a list.
template <class T>
constexpr Obstacle obstacle_in() {
  if constexpr (!std::is_aggregate_v<T>) {
    return Obstacle::not_aggregate;
  } else if constexpr (element_count<T> == kUncounted) {
    return Obstacle::uncounted;
  } else if constexpr (count_passing<T, BaseOf<T>>() != 0) {
    return Obstacle::base;
  } else if constexpr (count_passing<T, BareUnion>() != 0) {
    return Obstacle::a_union;
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    return Obstacle::tuple_protocol;
  } else if constexpr ([]<class... Types>(TypeList<Types...>) {
                         return (std::is_reference_v<Types> || ...);
                       }(DeclaredTypes<T>())) {
    return Obstacle::reference;
  } else if constexpr (decltype(BindingsOf<T>::has_bit_field(std::declval<T&>()))::value) {
    return Obstacle::bit_field;
  } else {
    return Obstacle::none;
  }
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline

#pragma GCC diagnostic pop
