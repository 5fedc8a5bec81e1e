// What the language can only spell for one number of members at a time.
//
// Boost.PFR hands members out as references, which g++ binds to a temporary if the member is packed or a
// bit-field, and which hide a member that is itself a reference. These bindings give addresses and declared
// types instead.
#pragma once
#include <array>
#include <cstddef>
#include <type_traits>

#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

inline constexpr std::size_t kMaxReflectedMembers = 100;

template <class... Types>
struct TypeList {
  static constexpr std::size_t size = sizeof...(Types);
};

// Has the addresses of a T's members at compile time, without making a T.
template <class T>
union Specimen {
  constexpr Specimen() : none() {}
  constexpr ~Specimen() {}  // NOLINT(modernize-use-equals-default): T's may make that deleted
  char none;
  T value;
};
#ifdef __clang__  // clang 14 takes a union for a literal type only if all its members are
template <class T>
[[clang::no_destroy]] inline const Specimen<T> kSpecimen{};
#else
template <class T>
inline constexpr Specimen<T> kSpecimen{};
#endif

using MemberAddress = const volatile void*;

template <std::size_t Count>
struct Bindings;

template <>
struct Bindings<0> {
  template <class T, class... More>
  static constexpr bool fill = requires {
    T{More{}...};
  };
  static TypeList<> types(auto&);
  static std::false_type has_bit_field(auto&);
  static constexpr std::array<MemberAddress, 0> addresses(const auto&) { return {}; }
};

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
// VERBLINE_UP_TO_n(f, tens) applies f to the names of that decade's members, up to the one that ends in n.
#define VERBLINE_UP_TO_0(f, tens) f(m##tens##0)
#define VERBLINE_UP_TO_1(f, tens) VERBLINE_UP_TO_0(f, tens), f(m##tens##1)
#define VERBLINE_UP_TO_2(f, tens) VERBLINE_UP_TO_1(f, tens), f(m##tens##2)
#define VERBLINE_UP_TO_3(f, tens) VERBLINE_UP_TO_2(f, tens), f(m##tens##3)
#define VERBLINE_UP_TO_4(f, tens) VERBLINE_UP_TO_3(f, tens), f(m##tens##4)
#define VERBLINE_UP_TO_5(f, tens) VERBLINE_UP_TO_4(f, tens), f(m##tens##5)
#define VERBLINE_UP_TO_6(f, tens) VERBLINE_UP_TO_5(f, tens), f(m##tens##6)
#define VERBLINE_UP_TO_7(f, tens) VERBLINE_UP_TO_6(f, tens), f(m##tens##7)
#define VERBLINE_UP_TO_8(f, tens) VERBLINE_UP_TO_7(f, tens), f(m##tens##8)
#define VERBLINE_UP_TO_9(f, tens) VERBLINE_UP_TO_8(f, tens), f(m##tens##9)
// VERBLINE_BEFORE_n(f) applies it to all members of the earlier decades.
#define VERBLINE_BEFORE_0(f)
#define VERBLINE_BEFORE_1(f) VERBLINE_UP_TO_9(f, 0),
#define VERBLINE_BEFORE_2(f) VERBLINE_BEFORE_1(f) VERBLINE_UP_TO_9(f, 1),
#define VERBLINE_BEFORE_3(f) VERBLINE_BEFORE_2(f) VERBLINE_UP_TO_9(f, 2),
#define VERBLINE_BEFORE_4(f) VERBLINE_BEFORE_3(f) VERBLINE_UP_TO_9(f, 3),
#define VERBLINE_BEFORE_5(f) VERBLINE_BEFORE_4(f) VERBLINE_UP_TO_9(f, 4),
#define VERBLINE_BEFORE_6(f) VERBLINE_BEFORE_5(f) VERBLINE_UP_TO_9(f, 5),
#define VERBLINE_BEFORE_7(f) VERBLINE_BEFORE_6(f) VERBLINE_UP_TO_9(f, 6),
#define VERBLINE_BEFORE_8(f) VERBLINE_BEFORE_7(f) VERBLINE_UP_TO_9(f, 7),
#define VERBLINE_BEFORE_9(f) VERBLINE_BEFORE_8(f) VERBLINE_UP_TO_9(f, 8),
#define VERBLINE_EACH(f, tens, units) VERBLINE_BEFORE_##tens(f) VERBLINE_UP_TO_##units(f, tens)

#define VERBLINE_NAME(member) member
#define VERBLINE_BRACES(member) {}
#define VERBLINE_TYPE(member) decltype(member)
#define VERBLINE_ADDRESS(member) __builtin_addressof(member)

// A bit-field has no sizeof. clang 14 cannot ask that of a binding, but there only a bit-field is read when
// a reference is bound to it, and reading the specimen is not a constant expression.
#ifdef __clang__
#define VERBLINE_HAS_BIT_FIELD(tens, units)                            \
  static constexpr bool bind(const auto& whole) {                      \
    auto& [VERBLINE_EACH(VERBLINE_NAME, tens, units)] = whole;         \
    return bind_references(VERBLINE_EACH(VERBLINE_NAME, tens, units)); \
  }                                                                    \
  template <class T>                                                   \
  static auto has_bit_field(T&) {                                      \
    return std::bool_constant<!BindsWithoutReading<Bindings, T>>();    \
  }
constexpr bool bind_references(const auto&...) { return true; }
template <class Binder, class T>
concept BindsWithoutReading = requires {
  typename std::bool_constant<Binder::bind(kSpecimen<T>.value)>;
};
#else
#define VERBLINE_SIZE(member) void(sizeof(member))
#define VERBLINE_HAS_BIT_FIELD(tens, units)                                                  \
  static auto has_bit_field(auto& whole) {                                                   \
    [[maybe_unused]] auto& [VERBLINE_EACH(VERBLINE_NAME, tens, units)] = whole;              \
    return std::bool_constant<!requires { (VERBLINE_EACH(VERBLINE_SIZE, tens, units)); }>(); \
  }
#endif

// `fill` says whether a T takes this many empty initialisers, and then `More`. Each fills a whole member,
// also a C array.
#define VERBLINE_BINDINGS(tens, units)                                                                       \
  template <>                                                                                                \
  struct Bindings<10 * tens + units + 1> {                                                                   \
    template <class T, class... More>                                                                        \
    static constexpr bool fill = requires {                                                                  \
      T{VERBLINE_EACH(VERBLINE_BRACES, tens, units), More{}...};                                             \
    };                                                                                                       \
    static auto types(auto& whole) {                                                                         \
      [[maybe_unused]] auto& [VERBLINE_EACH(VERBLINE_NAME, tens, units)] = whole;                            \
      return TypeList<VERBLINE_EACH(VERBLINE_TYPE, tens, units)>();                                          \
    }                                                                                                        \
    [[gnu::always_inline]] static constexpr auto addresses(const auto& whole) {                              \
      auto& [VERBLINE_EACH(VERBLINE_NAME, tens, units)] = whole;                                             \
      return std::array<MemberAddress, 10 * tens + units + 1>{VERBLINE_EACH(VERBLINE_ADDRESS, tens, units)}; \
    }                                                                                                        \
    VERBLINE_HAS_BIT_FIELD(tens, units)                                                                      \
  };
#define VERBLINE_DECADE(tens)                                                                                 \
  VERBLINE_BINDINGS(tens, 0) VERBLINE_BINDINGS(tens, 1) VERBLINE_BINDINGS(tens, 2) VERBLINE_BINDINGS(tens, 3) \
  VERBLINE_BINDINGS(tens, 4) VERBLINE_BINDINGS(tens, 5) VERBLINE_BINDINGS(tens, 6) VERBLINE_BINDINGS(tens, 7) \
  VERBLINE_BINDINGS(tens, 8) VERBLINE_BINDINGS(tens, 9)
VERBLINE_DECADE(0) VERBLINE_DECADE(1) VERBLINE_DECADE(2) VERBLINE_DECADE(3) VERBLINE_DECADE(4)
VERBLINE_DECADE(5) VERBLINE_DECADE(6) VERBLINE_DECADE(7) VERBLINE_DECADE(8) VERBLINE_DECADE(9)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
