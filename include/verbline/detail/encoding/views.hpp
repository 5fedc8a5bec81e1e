// A message's string_views point at the bytes where it arrived, until it is kept.
#pragma once
#include <memory>

#include "verbline/detail/encoding/message_type.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Points those views of `value` that lie in `from` at the same bytes of `to`.
template <class T>
void move_views(T& value, Bytes from, const char* to) {
  if constexpr (!holds<Form::view, T>()) {
    return;
  } else if constexpr (form_of<T>() == Form::view) {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(value.data()) - reinterpret_cast<std::uintptr_t>(from.data());
    if (offset <= from.size() && value.size() <= from.size() - offset) value = {to + offset, value.size()};
  } else if constexpr (form_of<T>() == Form::optional) {
    if (value) move_views(detail::writable(*value), from, to);
  } else if constexpr (form_of<T>() == Form::variant) {
    std::visit([&](auto& alternative) { move_views(detail::writable(alternative), from, to); }, value);
  } else if constexpr (form_of<T>() == Form::map) {
    for (auto& entry : value) move_views(detail::writable(entry.second), from, to);
  } else if constexpr (form_of<T>() != Form::set) {
    visit_parts(value, [&](auto& part) { return move_views(detail::writable(part), from, to), true; });
  }
}

// The bytes behind a value's views. For a type without views it does nothing. Only its functions look into T,
// whose Codec or fields may be declared after a class that holds a Message of it.
template <class T>
class ViewedBytes {
 public:
  [[gnu::always_inline]] explicit ViewedBytes([[maybe_unused]] Bytes lent = {}) {
    if constexpr (holds<Form::view, T>()) std::construct_at(&bytes_, Either{lent});
  }
  ViewedBytes(const ViewedBytes&) = delete;
  ViewedBytes& operator=(const ViewedBytes&) = delete;
  [[gnu::always_inline]] ~ViewedBytes() {
    if constexpr (holds<Form::view, T>()) std::destroy_at(&bytes_);
  }

  // Two steps, so that a value is moved only once nothing can fail.
  void keep([[maybe_unused]] const ViewedBytes& other) {
    if constexpr (holds<Form::view, T>()) {
      const auto& [lent, kept] = other.bytes_;
      const auto* chars = reinterpret_cast<const char*>(lent.data());
      bytes_ = {{}, lent.empty() ? kept : std::make_shared<const std::string>(chars, lent.size())};
    }
  }
  void adopt([[maybe_unused]] std::optional<T>& value, [[maybe_unused]] const ViewedBytes& other) const {
    if constexpr (holds<Form::view, T>()) {
      if (value && !other.bytes_.lent.empty()) move_views(*value, other.bytes_.lent, bytes_.kept->data());
    }
  }

 private:
  struct Either {
    Bytes lent;
    std::shared_ptr<const std::string> kept{};
  };
  union {
    Either bytes_;
  };
};

template <class T>
inline constexpr bool moves_safely = std::is_nothrow_move_constructible_v<T> && !holds<Form::view, T>();

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
