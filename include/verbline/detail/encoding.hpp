// Values to bytes and back. A `Whole` value is all of its message, so it needs no length of its own.
#pragma once
#include <algorithm>
#include <functional>

#include "verbline/detail/message_type.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

template <bool Whole, class Out>
void put_length(Out& out, std::size_t length) {
  if constexpr (!Whole) put_varint(out, length);
}

// `Out` is a Measure or one of the encoders.
template <bool Whole, class T, class Out>
void encode(const T& value, Out& out) {
  constexpr Form form = form_of<T>();
  if constexpr (is_plain<T>() || form == Form::boolean) {
    out.put(&value, sizeof value);
  } else if constexpr (form == Form::codec) {
    const std::size_t size = Codec<T>::size(value);
    put_length<Whole>(out, size);
    out.fill(size, [&](std::span<std::byte> room) { Codec<T>::encode(value, room); });
  } else if constexpr (form == Form::fields) {
    if constexpr (std::tuple_size_v<decltype(T::message_fields)> == 0) encode<false>(false, out);
    std::apply([&](auto... field) { (encode<false>(value.*field, out), ...); }, T::message_fields);
  } else if constexpr (form == Form::buffer) {
    if constexpr (std::is_same_v<Out, Measure>) require_cpu_access(value);
    const bool attached = is_attached(value.size(), out.attached());
    put_length<Whole>(out, attached ? 0 : value.size() + 1);
    attached ? out.attach(value) : out.put(value.data(), value.size());
  } else if constexpr (form == Form::optional) {
    encode<false>(value.has_value(), out);
    if (value) encode<false>(*value, out);
  } else if constexpr (form == Form::array) {
    if (value.empty()) encode<false>(false, out);
    for (const auto& element : value) encode<false>(element, out);
  } else if constexpr (is_plain<typename T::value_type>()) {
    put_length<Whole>(out, value.size());
    out.put(value.data(), value.size() * sizeof(typename T::value_type));
  } else {
    put_varint(out, value.size());
    for (const auto& element : value) encode<false, typename T::value_type>(element, out);
  }
}

template <bool Whole, class T>
bool decode(Decoder& in, std::optional<T>& out);

template <class T>
bool decode_into(Decoder& in, T& target) {
  if constexpr (is_plain<T>()) {
    return in.get(&target, sizeof target);
  } else {
    std::optional<T> value;
    if (!decode<false>(in, value)) return false;
    target = std::move(*value);
    return true;
  }
}

inline bool decode_flag(Decoder& in, bool& flag) {
  std::uint8_t byte = 0;
  if (!in.get(&byte, 1)) return false;
  flag = byte != 0;
  return byte <= 1;
}

// The bytes of a counted sequence of `unit`-byte elements.
template <bool Whole>
bool take_sequence(Decoder& in, std::size_t unit, Bytes& taken) {
  std::uint64_t count = in.body.size() / unit;
  if (!Whole && (!in.get_varint(count) || count > in.body.size() / unit)) return false;
  return in.take(count * unit, taken);
}

template <bool Whole>
bool decode_buffer(Decoder& in, std::optional<Buffer>& out) {
  std::uint64_t tag = in.attachments.empty() ? in.body.size() + 1 : 0;
  if (!Whole && !in.get_varint(tag)) return false;
  if (Bytes copied; tag != 0) {
    constexpr std::size_t kOverhead = Whole ? 0 : 128;  // of each of possibly many small Buffers
    if (!in.take(tag - 1, copied) || !in.allot(copied.empty() ? 0 : copied.size() + kOverhead)) return false;
    out = copy_to_buffer(copied);
    return true;
  }
  if (in.attachments.empty()) return false;
  out = in.attachments.front();
  in.attachments = in.attachments.subspan(1);
  return true;
}

template <bool Whole, class T>
bool decode_plain_elements(Decoder& in, std::vector<T>& out) {
  Decoder elements;
  if (!take_sequence<Whole>(in, sizeof(T), elements.body) || !in.allot(elements.body.size())) return false;
  if constexpr (std::is_default_constructible_v<T>) {
    out.resize(elements.body.size() / sizeof(T));
    return elements.get(out.data(), elements.body.size());
  } else {
    out.reserve(elements.body.size() / sizeof(T));
    for (std::optional<T> element; decode<false>(elements, element);) out.push_back(*element);
    return true;
  }
}

template <class T>
bool decode_elements(Decoder& in, std::vector<T>& out) {
  std::uint64_t count = 0;
  if (!in.get_varint(count) || count > in.body.size() || ++in.nesting > kMaxNesting) return false;
  if (!in.allot(count, sizeof(T))) return false;
  out.reserve(count);
  for (; count > 0; --count) {
    std::optional<T> element;
    if (!decode<false>(in, element)) return false;
    out.push_back(std::move(*element));
  }
  --in.nesting;
  return true;
}

template <bool Whole, class T>
bool decode_with_codec(Decoder& in, std::optional<T>& out) {
  try {
    Bytes bytes;
    if (!take_sequence<Whole>(in, 1, bytes)) return false;
    if (std::optional<T> value = Codec<T>::decode(bytes)) out.emplace(std::move(*value));
    return out.has_value();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (...) {  // a decoder that throws has said that the bytes are malformed
    return false;
  }
}

// `out` starts empty. After a failure it may hold part of a value.
template <bool Whole, class T>
bool decode(Decoder& in, std::optional<T>& out) {
  constexpr Form form = form_of<T>();
  [[maybe_unused]] bool flag = false;
  [[maybe_unused]] Bytes bytes;
  if constexpr (is_plain<T>() && std::is_default_constructible_v<T>) {
    return in.get(&out.emplace(), sizeof(T));
  } else if constexpr (is_plain<T>()) {
    std::array<std::byte, sizeof(T)> image{};
    return in.get(image.data(), sizeof(T)) && (out.emplace(std::bit_cast<T>(image)), true);
  } else if constexpr (form == Form::boolean) {
    return decode_flag(in, out.emplace());
  } else if constexpr (form == Form::codec) {
    return decode_with_codec<Whole>(in, out);
  } else if constexpr (form == Form::fields) {
    T& value = out.emplace();
    if constexpr (std::tuple_size_v<decltype(T::message_fields)> == 0) return decode_flag(in, flag);
    return std::apply([&](auto... field) { return (decode_into(in, value.*field) && ...); },
                      T::message_fields);
  } else if constexpr (form == Form::buffer) {
    return decode_buffer<Whole>(in, out);
  } else if constexpr (form == Form::optional) {
    T& value = out.emplace();
    return decode_flag(in, flag) && (!flag || decode<false>(in, value));
  } else if constexpr (form == Form::array) {
    T& value = out.emplace();
    if (value.empty()) return decode_flag(in, flag);
    return std::all_of(value.begin(), value.end(), [&](auto& element) { return decode_into(in, element); });
  } else if constexpr (form == Form::view) {
    if (!take_sequence<Whole>(in, 1, bytes)) return false;
    out.emplace(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return true;
  } else if constexpr (form == Form::string) {
    if (!take_sequence<Whole>(in, 1, bytes) || !in.allot(bytes.size())) return false;
    out.emplace(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return true;
  } else if constexpr (is_plain<typename T::value_type>()) {
    return decode_plain_elements<Whole>(in, out.emplace());
  } else {
    return decode_elements(in, out.emplace());
  }
}

enum class Decoded : std::uint8_t { whole, malformed, over_limit, no_memory };

// Fills `out` from all of a message, or leaves it empty.
template <class T>
[[gnu::always_inline]] inline Decoded decode_message(Decoder in, std::uint64_t may_allocate,
                                                     std::optional<T>& out) {
  if constexpr (is_plain<T>() && std::is_default_constructible_v<T>) {
    if (in.body.size() != sizeof(T) || !in.attachments.empty()) return Decoded::malformed;
    std::memcpy(static_cast<void*>(&out.emplace()), in.body.data(), sizeof(T));
    return Decoded::whole;
  }
  // So the runtime marks another version's message that made no sense, since any bytes might decode as this.
  if (fixed_size<T>() != 0 && holds<Form::fields, T>() && may_allocate == 0) return Decoded::malformed;
  in.may_allocate = may_allocate;
  try {
    if (decode<true>(in, out) && in.body.empty() && in.attachments.empty()) return Decoded::whole;
  } catch (const std::bad_alloc&) {  // the receiver still learns of the message, and a caller gets its answer
    out.reset();
    return Decoded::no_memory;
  } catch (...) {  // from a constructor of the application's
  }
  out.reset();
  return in.over_limit ? Decoded::over_limit : Decoded::malformed;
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

// A value about to be sent, with its type erased. It points at the value.
struct ErasedValue {
  Measure size;
  const void* value;
  void (*write)(const ErasedValue&, Encoder&);
  bool runs_codec = false;  // `write` runs the application's code
};

template <class T>
ErasedValue erase_type(const T& value, const Measure& size) {
  return {size, &value,
          [](const ErasedValue& value, Encoder& out) {
            encode_message(*static_cast<const T*>(value.value), value.size.body, out);
          },
          holds<Form::codec, T>()};
}

// For a whole message of `size` bytes that `fill` writes.
template <class Fill>
ErasedValue erase_fill(Fill* const& fill, std::size_t size) {
  const auto write = [](const ErasedValue& value, Encoder& out) {
    out.fill(value.size.body, std::ref(**static_cast<Fill* const*>(value.value)));
  };
  return {{size}, &fill, write, true};
}

// Whether a whole message's encoding lies in its value as it is.
template <class T>
constexpr bool is_contiguous() {
  constexpr Form form = form_of<T>();
  if constexpr (form == Form::vector) {
    return is_plain<typename T::value_type>();
  } else {
    return is_plain<T>() || form == Form::string || form == Form::view;
  }
}

template <class T>
Bytes contiguous_bytes(const T& value) {
  if constexpr (is_plain<T>()) {
    return std::as_bytes(std::span(&value, 1));
  } else {
    return std::as_bytes(std::span(value));
  }
}

}  // namespace verbline::detail
