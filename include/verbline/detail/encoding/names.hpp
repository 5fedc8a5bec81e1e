// The names of types, members and enumerators, as the compiler spells them in a function's own name.
#pragma once
#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "verbline/detail/encoding/bindings.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

template <auto Value>
struct VerblineSpelled;
template <class T>
struct VerblineSpelledType;

// clang 14 takes the address of a member as a template argument only inside a struct.
struct WrappedAddress {
  MemberAddress address;
};

template <class... Items>
const char* spelling_of() {
  return __PRETTY_FUNCTION__;
}

// The unqualified name in each item of a spelling but the last, which only marks the end. It is empty for an
// item that has none, and leaves out a type's template arguments.
VERBLINE_API std::vector<std::string> parse_spelling(std::string_view);

template <auto... Values>
std::vector<std::string> value_names() {
  return parse_spelling(spelling_of<VerblineSpelled<Values>..., VerblineSpelled<0>>());
}

template <class T>
std::string type_name() {
  return parse_spelling(spelling_of<VerblineSpelledType<T>, VerblineSpelled<0>>()).at(0);
}

// A field with its position, or an enumerator with its value.
struct Label {
  std::string name;
  std::int64_t value = 0;
};

// An enum cannot be asked for its enumerators, so these values are tried: -8 to 1,023, and the further powers
// of two.
template <class Integer>
struct LikelyValues {
  static constexpr int kDigits = std::numeric_limits<Integer>::digits;
  static constexpr int kNegative = std::is_signed_v<Integer> ? 8 : 0;
  static constexpr int kSmallDigits = std::min(kDigits, 10);
  static constexpr int kSmall = 1 << kSmallDigits;
  static constexpr int kCount = kNegative + kSmall + kDigits - kSmallDigits;

  static constexpr Integer at(int index) {
    index -= kNegative;
    return index < kSmall ? static_cast<Integer>(index)
                          : static_cast<Integer>(std::uint64_t{kSmall} << (index - kSmall) % 64);
  }
};

template <class Enum>
constexpr Enum as_enum(std::underlying_type_t<Enum> value) {
  return static_cast<Enum>(value);
}

// An enum without a fixed type has only the values that its enumerators' bits can make. Some compilers take
// no other as a constant, and a plain 0 has no name either.
template <class Enum, auto Value>
constexpr auto if_in_range() {
  if constexpr (requires { typename std::integral_constant<Enum, as_enum<Enum>(Value)>; }) {
    return as_enum<Enum>(Value);
  } else {
    return 0;
  }
}

template <class Enum, class Values, int... Index>
std::vector<std::string> names_of_values(std::integer_sequence<int, Index...>) {
  if constexpr (requires { Enum{Values::at(0)}; }) {
    return value_names<Enum{Values::at(Index)}...>();
  } else {
    return value_names<if_in_range<Enum, Values::at(Index)>()...>();
  }
}

template <class Enum>
std::vector<Label> find_enumerators() {
  using Values = LikelyValues<std::underlying_type_t<Enum>>;
  // clang instantiates the enumerators of a template's enum only once a name is looked up in it.
  [[maybe_unused]] constexpr bool kLookedUp = requires { Enum::any_name; };
  std::vector<std::string> names =
      names_of_values<Enum, Values>(std::make_integer_sequence<int, Values::kCount>());
  std::vector<Label> labels;
  for (int index = 0; std::string & name : names) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a number
    const auto value = static_cast<std::int64_t>(Values::at(index++));
    if (!name.empty()) labels.push_back({std::move(name), value});
  }
  return labels;
}

template <class Enum>
const std::vector<Label>& enumerators_of() {
  // Never destroyed, since the application's exit code may still open channels.
  static const std::vector<Label>& labels = *new std::vector<Label>(find_enumerators<Enum>());
  return labels;
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
