// The members of a struct that travel: those of its message_fields, or else all of them.
#pragma once
#include <algorithm>
#include <cstring>
#include <memory>
#include <new>

#include "verbline/detail/encoding/aggregate.hpp"
#include "verbline/detail/encoding/names.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

template <class T>
concept HasFieldList = requires {
  T::message_fields;
};

template <class Pointer>
struct Pointee;
template <class Member, class Class>
struct Pointee<Member Class::*> {
  using Type = std::remove_cv_t<Member>;
  using Owner = Class;
};

template <class T>
constexpr auto omitted_members() {
  if constexpr (requires { T::message_omitted; }) {
    return T::message_omitted;
  } else {
    return std::tuple();
  }
}

template <class T>
struct Fields {
  template <class... Declared>
  static TypeList<std::remove_cv_t<Declared>...> unqualified(TypeList<Declared...>);
  using Types = decltype(unqualified(DeclaredTypes<T>()));

  [[gnu::always_inline]] static constexpr auto addresses(const T& value) {
    return BindingsOf<T>::addresses(value);
  }
  static std::vector<std::string> names() {
    return []<std::size_t... At>(std::index_sequence<At...>) {
      [[maybe_unused]] constexpr auto all = addresses(kSpecimen<T>.value);
      return value_names<WrappedAddress{all[At]}...>();
    }
    (std::make_index_sequence<Types::size>());
  }
  static constexpr bool is_in_memory_order() { return true; }
};

template <HasFieldList T>
struct Fields<T> {
  template <class... Pointers>
  static TypeList<typename Pointee<Pointers>::Type...> pointees(std::tuple<Pointers...>);
  using Types = decltype(pointees(T::message_fields));

  [[gnu::always_inline]] static constexpr auto addresses(const T& value) {
    return addresses(value, std::make_index_sequence<Types::size>());
  }
  static std::vector<std::string> names() {
    return []<std::size_t... At>(std::index_sequence<At...>) {
      return value_names<std::get<At>(T::message_fields)...>();
    }
    (std::make_index_sequence<Types::size>());
  }
  // Members of different bases, or of different access, have no order that a constant expression may ask for.
  static constexpr bool is_in_memory_order() {
    if constexpr (requires { typename std::bool_constant<ascends<T>()>; }) {
      return ascends<T>();
    } else {
      return false;
    }
  }

 private:
  template <std::size_t... At>
  [[gnu::always_inline]] static constexpr auto addresses([[maybe_unused]] const T& value,
                                                         std::index_sequence<At...>) {
    return std::array<MemberAddress, sizeof...(At)>{__builtin_addressof(value.*kPointer<At>)...};
  }
  template <std::size_t At>
  static constexpr auto kPointer = std::get<At>(T::message_fields);

  template <class Same>
  static constexpr bool ascends() {
    const auto all = addresses(kSpecimen<Same>.value);
    for (std::size_t at = 1; at < all.size(); ++at) {
#ifdef __clang__  // clang 14 orders pointers to void only where it is asked to fold an expression
      if (!(__builtin_constant_p(0) ? all[at - 1] < all[at] : false)) return false;
#else
      if (!(all[at - 1] < all[at])) return false;
#endif
    }
    return true;
  }
};

// The members that a struct names in message_fields and message_omitted.
template <class T, class = decltype(std::tuple_cat(T::message_fields, omitted_members<T>()))>
struct NamedMembers;

template <class T, class... Pointers>
struct NamedMembers<T, std::tuple<Pointers...>> {
  static constexpr bool are_data_members() { return (std::is_member_object_pointer_v<Pointers> && ...); }

  static constexpr bool repeat_one() {
    const auto count = [](auto... all) { return (times_among(all, all...) + ... + 0); };
    return std::apply(count, std::tuple_cat(T::message_fields, omitted_members<T>())) != sizeof...(Pointers);
  }

  // Whether `Part`, which is T or a base of it, certainly has a member that is not named.
  template <class Part = T>
  static constexpr bool miss_one() {
    if constexpr (!std::is_aggregate_v<Part>) {
      return leave_room<Part>();
    } else if constexpr (element_count<Part> == kUncounted) {
      return leave_room<Part>();
    } else {
      constexpr std::size_t named =
          (std::size_t{std::is_same_v<typename Pointee<Pointers>::Owner, Part>} + ... + 0);
      return named + count_passing<Part, BaseOf<Part>>() < element_count<Part> ||
             count_passing<Part, IncompleteBaseOf<Part>>() != 0;
    }
  }

 private:
  template <class Part>
  struct IncompleteBaseOf {
    template <class Member>
    static constexpr bool passes = [] {
      if constexpr (BaseOf<Part>::template passes<Member>) {
        return miss_one<Member>();
      } else {
        return false;
      }
    }();
  };

  template <class Pointer, class... Others>
  static constexpr std::size_t times_among(Pointer one, Others... others) {
    const auto is_same = [one]<class Other>([[maybe_unused]] Other other) -> std::size_t {
      if constexpr (std::is_same_v<Pointer, Other>) {
        return one == other;
      } else {
        return 0;
      }
    };
    return (is_same(others) + ...);
  }

  // The members of other classes cannot be counted, but the class may be larger than padding can explain.
  template <class Part>
  static constexpr bool leave_room() {
    constexpr std::size_t unit = std::has_unique_object_representations_v<Part> ? 1 : alignof(Part);
    constexpr std::size_t most = ((std::is_base_of_v<typename Pointee<Pointers>::Owner, Part>
                                       ? (sizeof(typename Pointee<Pointers>::Type) + unit - 1) / unit * unit
                                       : 0) +
                                  ... + 0);
    return std::is_standard_layout_v<Part> && !std::is_empty_v<Part> && sizeof(Part) > most;
  }
};

// Calls `visit` with a member. One of a packed struct is visited in a copy, since a reference must be
// aligned.
template <class Member, class Whole, class Visit>
[[gnu::always_inline]] inline bool visit_member(MemberAddress address, Visit& visit) {
  using Seen = std::conditional_t<std::is_const_v<Whole>, const Member, Member>;
  void* const place = const_cast<void*>(address);
  if constexpr (alignof(Member) > alignof(Whole) && std::is_trivially_copyable_v<Member>) {
    alignas(Member) std::byte copy[sizeof(Member)];
    const bool goes_on = visit(*static_cast<Seen*>(std::memcpy(copy, place, sizeof copy)));
    if constexpr (!std::is_const_v<Whole>) std::memcpy(place, copy, sizeof copy);
    return goes_on;
  } else {
    return visit(*static_cast<Seen*>(place));
  }
}

template <class T, class Visit, class... Members>
[[gnu::always_inline]] inline bool visit_fields(T& value, Visit& visit, TypeList<Members...>) {
  [[maybe_unused]] const auto addresses = Fields<std::remove_const_t<T>>::addresses(value);
  [[maybe_unused]] std::size_t at = 0;
  return (visit_member<Members, T>(addresses[at++], visit) && ...);
}

// Zeroes the bytes between and after the members, which would otherwise keep what the memory held before.
template <class T>
[[gnu::always_inline]] inline void clear_padding([[maybe_unused]] T& value) {
  if constexpr (obstacle_in<T>() == Obstacle::none && !std::is_empty_v<T>) {
    auto* const start = reinterpret_cast<char*>(std::addressof(value));
    char* end = start;
    const auto clear_up_to = [&end](MemberAddress address, std::size_t size) {
      char* const next = static_cast<char*>(const_cast<void*>(address));
      if (next > end) std::memset(end, 0, static_cast<std::size_t>(next - end));
      end = std::max(end, next + size);
    };
    [&]<class... Members>(TypeList<Members...>) {
      const auto addresses = BindingsOf<T>::addresses(value);
      std::size_t at = 0;
      (clear_up_to(addresses[at++], sizeof(Members)), ...);
    }(DeclaredTypes<T>());
    clear_up_to(start + sizeof(T), 0);
  }
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
