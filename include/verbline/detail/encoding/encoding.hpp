// Values to bytes. A `Whole` value is all of its message, so it needs no length of its own.
#pragma once
#include <algorithm>
#include <functional>
#include <memory>

#include "verbline/detail/encoding/decoding.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

template <bool Whole, class Out>
void put_length(Out& out, std::size_t length) {
  if constexpr (!Whole) put_varint(out, length);
}

// `Out` is a Measure or one of the encoders.
template <bool Whole, class T, class Out>
void encode(const T& value, Out& out) {
  constexpr Form form = form_of<T>();
  [[maybe_unused]] const auto encode_part = [&out](const auto& part) {
    return encode<false>(part, out), true;
  };
  if constexpr (is_plain<T>()) {
    out.put(std::addressof(value), sizeof value);
  } else if constexpr (fixed_size<T>() != 0 && std::is_same_v<Out, Measure>) {
    out.body += fixed_size<T>();
  } else if constexpr (form == Form::codec) {
    const std::size_t size = Codec<T>::size(value);
    put_length<Whole>(out, size);
    out.fill(size, [&](std::span<std::byte> room) { Codec<T>::encode(value, room); });
  } else if constexpr (form == Form::fields || form == Form::tuple || form == Form::array) {
    if constexpr (is_hollow<T>()) encode_part(false);
    visit_parts(value, encode_part);
  } else if constexpr (form == Form::buffer) {
    if constexpr (std::is_same_v<Out, Measure>) require_cpu_access(value);
    const bool attached = is_attached(value.size(), out.attached());
    put_length<Whole>(out, attached ? 0 : value.size() + 1);
    attached ? out.attach(value) : out.put(value.data(), value.size());
  } else if constexpr (form == Form::optional) {
    encode<false>(value.has_value(), out);
    if (value) encode<false>(*value, out);
  } else if constexpr (form == Form::variant) {
    put_varint(out, value.index());
    std::visit(encode_part, value);
  } else if constexpr (form == Form::string || form == Form::view || has_plain_elements<T>()) {
    put_length<Whole>(out, value.size());
    out.put(value.data(), value.size() * sizeof(typename T::value_type));
  } else if constexpr (form != Form::opaque) {
    put_length<(Whole && form == Form::vector && fixed_size<ElementOf<T>>() != 0)>(out, value.size());
    for (const typename T::value_type& element : value) encode_part(element);
  }
}

template <class T>
Measure measure(const T& value) {
  Measure size;
  if constexpr (fixed_size<T>() != 0) {
    size.body = fixed_size<T>();
  } else {
    encode<true>(value, size);
  }
  return size;
}

template <class T>
[[gnu::always_inline]] inline void encode_message(const T& value, std::size_t measured, Encoder& out) {
  if constexpr (holds<Form::codec, T>()) {
    BoundedEncoder bounded{out, measured};
    encode<true>(value, bounded);
    if (bounded.left != 0) throw_size_changed();
  } else {
    encode<true>(value, out);
  }
}

// Comes before each message of a type that has no stride. The padding lies between the two.
struct LengthPrefix {
  std::uint16_t following = 0;  // the bytes of the padding and the message
  std::uint16_t padding = 0;

  constexpr std::size_t length() const { return std::size_t{following} - padding; }
};

// A message's bytes, in the value that they were moved into.
struct TakenOver {
  Bytes bytes;
  std::shared_ptr<const void> owner;
};

// Whether a whole message's encoding lies in its value as it is.
template <class T>
constexpr bool is_contiguous() {
  return is_plain<T>() || has_plain_elements<T>() || form_of<T>() == Form::string ||
         form_of<T>() == Form::view;
}

template <class T>
Bytes contiguous_bytes(const T& value) {
  if constexpr (is_plain<T>()) {
    return std::as_bytes(std::span(std::addressof(value), 1));
  } else {
    return std::as_bytes(std::span(value));
  }
}

// A value about to be sent, with its type erased. It points at the value.
struct ErasedValue {
  Measure size;
  const void* value;
  void (*write)(const ErasedValue&, Encoder&);
  bool runs_codec = false;                          // `write` runs the application's code
  TakenOver (*take)(const ErasedValue&) = nullptr;  // if the value may be moved from
  const std::byte* source = nullptr;                // if `write` is one copy, where that begins
};

template <class T>
ErasedValue erase_type(const T& value, const Measure& size) {
  const auto write = [](const ErasedValue& erased, Encoder& out) {
    encode_message(*static_cast<const T*>(erased.value), erased.size.body, out);
  };
  ErasedValue erased{size, &value, write, holds<Form::codec, T>()};
  if constexpr (is_contiguous<T>()) erased.source = contiguous_bytes(value).data();
  return erased;
}

// For a whole message of `size` bytes that `fill` writes.
template <class Fill>
ErasedValue erase_fill(Fill* const& fill, std::size_t size) {
  const auto write = [](const ErasedValue& value, Encoder& out) {
    out.fill(value.size.body, std::ref(**static_cast<Fill* const*>(value.value)));
  };
  return {{size}, &fill, write, true};
}

// Asked of every overload of a send, so it must not need T to be complete.
template <class T>
inline constexpr bool is_string_or_vector = std::is_same_v<T, std::string>;
template <class Element>
inline constexpr bool is_string_or_vector<std::vector<Element>> = true;
template <class T>
concept CanBeTakenOver = is_string_or_vector<T>;

template <CanBeTakenOver T>
ErasedValue erase_moved(T& value) {
  ErasedValue erased = erase_type(value, measure(value));
  if constexpr (is_contiguous<T>()) {
    erased.take = [](const ErasedValue& moved) {
      const auto owner =
          std::make_shared<const T>(std::move(*static_cast<T*>(const_cast<void*>(moved.value))));
      return TakenOver{contiguous_bytes(*owner), owner};
    };
  }
  return erased;
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
