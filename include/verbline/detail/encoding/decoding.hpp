// Untrusted bytes to values. A `Whole` value is all of its message, so it needs no length of its own.
#pragma once
#include "verbline/detail/encoding/message_type.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Makes a value in `out`, which starts empty. After a failure it may hold part of a value.
template <bool Whole, class T>
bool decode(Decoder& in, std::optional<T>& out);

// Replaces a value that has just been made.
template <bool Whole, class T>
bool decode_into(Decoder& in, T& target);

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

// Checks a plain value after it has been copied, since a peer in shared memory could change the original.
template <class T>
[[gnu::always_inline]] inline bool has_valid_bools([[maybe_unused]] const T& value) {
  if constexpr (!holds<Form::boolean, T>()) {
    return true;
  } else if constexpr (form_of<T>() == Form::boolean) {
    return *reinterpret_cast<const unsigned char*>(&value) <= 1;
  } else {
    return visit_parts(value, [](const auto& part) { return has_valid_bools(part); });
  }
}

template <class T>
T zeroed() {
  return std::bit_cast<T>(std::array<std::byte, sizeof(T)>{});
}

// Whether a value is made first and filled in where it lies, so that no copy disturbs its padding.
template <class T>
inline constexpr bool decodes_in_place =
    has_blank<T>&& form_of<T>() != Form::codec&& form_of<T>() != Form::variant;

template <class T>
[[gnu::always_inline]] inline T& emplace_blank(std::optional<T>& out) {
  if constexpr (std::is_default_constructible_v<T>) {
    return out.emplace();
  } else {
    return out.emplace(zeroed<T>());
  }
}

// Reads the count of a container, and charges `unit` bytes of memory for each element. The caller leaves the
// level of nesting that this enters.
template <bool Whole, class Element>
bool begin_elements(Decoder& in, std::size_t unit, std::uint64_t& count) {
  constexpr std::size_t kLeast = std::max<std::size_t>(fixed_size<Element>(), 1);
  count = in.body.size() / kLeast;
  if (!(Whole && fixed_size<Element>() != 0) && (!in.get_varint(count) || count > in.body.size() / kLeast))
    return false;
  return ++in.nesting <= kMaxNesting && in.allot(count, unit);
}

template <bool Whole, class T>
bool decode_plain_elements(Decoder& in, std::vector<T>& out) {
  Decoder elements;
  if (!take_sequence<Whole>(in, sizeof(T), elements.body) || !in.allot(elements.body.size())) return false;
  const std::size_t count = elements.body.size() / sizeof(T);
  if constexpr (std::is_default_constructible_v<T>) {
    out.resize(count);
  } else {
    out = std::vector<T>(count, zeroed<T>());
  }
  elements.get(out.data(), elements.body.size());
  return !holds<Form::boolean, T>() || std::all_of(out.begin(), out.end(), has_valid_bools<T>);
}

template <bool Whole, class T>
bool decode_elements(Decoder& in, std::vector<T>& out) {
  std::uint64_t count = 0;
  if (!begin_elements<Whole, T>(in, sizeof(T), count)) return false;
  out.clear();
  out.reserve(count);
  for (; count > 0; --count) {
    if constexpr (decodes_in_place<T> && std::is_default_constructible_v<T> && !std::is_same_v<T, bool>) {
      if (!decode_into<false>(in, out.emplace_back())) return false;
    } else {
      std::optional<T> element;
      if (!decode<false>(in, element)) return false;
      out.push_back(std::move(*element));
    }
  }
  --in.nesting;
  return true;
}

// For maps and sets. A key that comes twice is malformed, since one of its values would be lost.
template <class T>
bool decode_entries(Decoder& in, T& out) {
  constexpr std::size_t kNodeOverhead = 6 * sizeof(void*);  // its links or buckets, and the allocator's own
  std::uint64_t count = 0;
  if (!begin_elements<false, ElementOf<T>>(in, sizeof(typename T::value_type) + kNodeOverhead, count))
    return false;
  out.clear();
  for (std::uint64_t done = 0; done < count; ++done) {
    std::optional<ElementOf<T>> key;
    if (!decode<false>(in, key)) return false;
    if constexpr (form_of<T>() == Form::set) {
      out.emplace_hint(out.end(), std::move(*key));
    } else {
      std::optional<std::remove_cv_t<typename T::mapped_type>> value;
      if (!decode<false>(in, value)) return false;
      out.emplace_hint(out.end(), std::move(*key), std::move(*value));
    }
    if (out.size() == done) return false;
  }
  --in.nesting;
  return true;
}

template <class T, class... Alternatives, std::size_t... Index>
bool decode_variant(Decoder& in, std::optional<T>& out, TypeList<Alternatives...>,
                    std::index_sequence<Index...>) {
  std::uint64_t index = 0;
  const auto decode_as = [&]<class Alternative>(auto place, std::optional<Alternative> value) {
    return decode<false>(in, value) && (out.emplace(place, std::move(*value)), true);
  };
  return in.get_varint(index) &&
         ((index == Index && decode_as(std::in_place_index<Index>, std::optional<Alternatives>())) || ...);
}

// For a tuple with a part that has no default constructor.
template <class T, class... Parts>
bool decode_tuple(Decoder& in, std::optional<T>& out, TypeList<Parts...>) {
  const auto decode_all = [&](std::optional<Parts>... part) {
    return (decode<false>(in, part) && ...) && (out.emplace(std::move(*part)...), true);
  };
  return decode_all(std::optional<Parts>()...);
}

template <class T>
bool decode_optional(Decoder& in, std::optional<T>& target) {
  bool present = false;
  target.reset();
  // An empty optional would otherwise keep what its memory held before. Zeros are empty as well.
  if constexpr (std::is_trivially_copyable_v<std::optional<T>>)
    std::memset(static_cast<void*>(&target), 0, sizeof target);
  if (!decode_flag(in, present)) return false;
  if (!present) return true;
  if constexpr (std::is_const_v<T>) {
    std::optional<std::remove_const_t<T>> value;
    return decode<false>(in, value) && (target.emplace(std::move(*value)), true);
  } else {
    return decode<false>(in, target);
  }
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

template <bool Whole, class T>
bool decode_into(Decoder& in, T& target) {
  constexpr Form form = form_of<T>();
  if constexpr (is_plain<T>()) {
    return in.get(std::addressof(target), sizeof target) && has_valid_bools(target);
  } else if constexpr (form == Form::fields || form == Form::tuple || form == Form::array) {
    if constexpr (form == Form::fields) clear_padding(target);
    if (bool unused = false; is_hollow<T>()) return decode_flag(in, unused);
    return visit_parts(target, [&in](auto& part) { return decode_into<false>(in, detail::writable(part)); });
  } else if constexpr (form == Form::optional) {
    return decode_optional(in, target);
  } else if constexpr (has_plain_elements<T>()) {
    return decode_plain_elements<Whole>(in, target);
  } else if constexpr (form == Form::vector) {
    return decode_elements<Whole>(in, target);
  } else if constexpr (form == Form::map || form == Form::set) {
    return decode_entries(in, target);
  } else if constexpr (form == Form::opaque) {
    return false;
  } else {
    std::optional<T> value;
    if (!decode<Whole>(in, value)) return false;
    if constexpr (std::is_move_assignable_v<T>) {
      target = std::move(*value);
    } else {
      static_assert(std::is_nothrow_move_constructible_v<T>,
                    "a receiver cannot replace this member: give it an assignment, or a noexcept move");
      std::destroy_at(std::addressof(target));
      std::construct_at(std::addressof(target), std::move(*value));
    }
    return true;
  }
}

template <bool Whole, class T>
bool decode(Decoder& in, std::optional<T>& out) {
  constexpr Form form = form_of<T>();
  if constexpr (form == Form::codec) {
    return decode_with_codec<Whole>(in, out);
  } else if constexpr (form == Form::buffer) {
    return decode_buffer<Whole>(in, out);
  } else if constexpr (form == Form::string || form == Form::view) {
    Bytes bytes;
    if (!take_sequence<Whole>(in, 1, bytes) || (form == Form::string && !in.allot(bytes.size())))
      return false;
    out.emplace(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return true;
  } else if constexpr (form == Form::variant) {
    return decode_variant(in, out, PartsOf<T>(), std::make_index_sequence<PartsOf<T>::size>());
  } else if constexpr (decodes_in_place<T>) {
    return decode_into<Whole>(in, emplace_blank(out));
  } else if constexpr (form == Form::tuple) {
    return decode_tuple(in, out, PartsOf<T>());
  } else {
    static_assert(form != Form::array,
                  "a receiver cannot make this array: give its element a default constructor");
    return false;
  }
}

enum class Decoded : std::uint8_t { whole, malformed, over_limit, no_memory };

// A very large message is decoded on a helper thread, since that would silence a progress thread's links.
template <class T>
struct DecodedAhead {
  std::optional<T> value;
  Decoded result{};
};
template <class T>
constexpr bool can_decode_ahead() {
  return fixed_size<T>() == 0 && !holds<Form::view, T>() && std::is_nothrow_move_constructible_v<T>;
}

// Fills `out` from all of a message, or leaves it empty.
template <class T>
[[gnu::always_inline]] inline Decoded decode_message(Decoder in, std::uint64_t may_allocate,
                                                     std::optional<T>& out) {
  // So the runtime marks another version's message that made no sense, since any bytes might decode as this.
  if (holds<Form::fields, T>() && may_allocate == 0) [[unlikely]]
    return Decoded::malformed;
  if constexpr (is_plain<T>() &&
                (std::is_nothrow_default_constructible_v<T> || !std::is_default_constructible_v<T>)) {
    if (in.body.size() != sizeof(T) || !in.attachments.empty()) return Decoded::malformed;
    std::memcpy(static_cast<void*>(std::addressof(emplace_blank(out))), in.body.data(), sizeof(T));
    if (has_valid_bools(*out)) [[likely]]
      return Decoded::whole;
    out.reset();
    return Decoded::malformed;
  }
  if constexpr (can_decode_ahead<T>()) {
    if (auto* ahead = static_cast<DecodedAhead<T>*>(in.decoded)) [[unlikely]] {
      if (ahead->value) out.emplace(std::move(*ahead->value));
      return ahead->result;
    }
  }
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

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
