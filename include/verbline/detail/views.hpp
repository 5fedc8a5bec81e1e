// A message's string_views point at the bytes where it arrived, until it is kept.
#pragma once
#include <memory>

#include "verbline/detail/message_type.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// Points those views of `value` that lie in `from` at the same bytes of `to`.
template <class T>
void move_views(T& value, Bytes from, const char* to) {
  if constexpr (!holds<Form::view, T>()) {
    return;
  } else if constexpr (form_of<T>() == Form::view) {
    const auto offset =
        reinterpret_cast<std::uintptr_t>(value.data()) - reinterpret_cast<std::uintptr_t>(from.data());
    if (offset <= from.size() && value.size() <= from.size() - offset) value = {to + offset, value.size()};
  } else if constexpr (form_of<T>() == Form::fields) {
    std::apply([&](auto... field) { (move_views(value.*field, from, to), ...); }, T::message_fields);
  } else if constexpr (form_of<T>() == Form::optional) {
    if (value) move_views(*value, from, to);
  } else {
    for (auto& element : value) move_views(element, from, to);
  }
}

// The bytes behind a value's views. A type without views has none.
template <class T, bool = holds<Form::view, T>()>
struct ViewedBytes {
  explicit ViewedBytes(Bytes /*lent*/ = {}) {}
  void keep(const ViewedBytes& /*other*/) {}
  void adopt(std::optional<T>& /*value*/, const ViewedBytes& /*other*/) const {}
};

template <class T>
class ViewedBytes<T, true> {
 public:
  explicit ViewedBytes(Bytes lent = {}) : lent_(lent) {}

  // Two steps, so that a value is moved only once nothing can fail.
  void keep(const ViewedBytes& other) {
    const auto* chars = reinterpret_cast<const char*>(other.lent_.data());
    kept_ =
        other.lent_.empty() ? other.kept_ : std::make_shared<const std::string>(chars, other.lent_.size());
    lent_ = {};
  }
  void adopt(std::optional<T>& value, const ViewedBytes& other) const {
    if (value && !other.lent_.empty()) move_views(*value, other.lent_, kept_->data());
  }

 private:
  Bytes lent_;
  std::shared_ptr<const std::string> kept_;
};

template <class T>
inline constexpr bool moves_safely = std::is_nothrow_move_constructible_v<T> && !holds<Form::view, T>();

}  // namespace verbline::detail
