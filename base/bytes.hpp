#pragma once
#include <algorithm>
#include <string_view>

#include "verbline/detail/encoding/coder.hpp"

namespace verbline::VERBLINE_ABI::detail {

using ByteVector = std::vector<std::byte>;

inline Bytes bytes_of(std::string_view chars) { return std::as_bytes(std::span(chars)); }
inline std::string_view chars_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class T>
Bytes plain_bytes(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

// Reads untrusted bytes. Past the end it gives zeros and ok() turns false, so one check covers a parse.
class ByteReader {
 public:
  explicit ByteReader(Bytes bytes) : rest_(bytes) {}

  Bytes take(std::size_t size) {
    if (size > rest_.size()) ok_ = false;
    if (!ok_) return {};
    const Bytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }
  template <class T>
  T get() {
    const Bytes taken = take(sizeof(T));
    return ok_ ? load<T>(taken.data()) : T{};
  }
  template <class... Fields>
  void read(Fields&... fields) {
    ((fields = get<Fields>()), ...);
  }
  std::string_view get_text() { return chars_of(take(get<std::uint16_t>())); }
  Bytes rest() const { return rest_; }
  bool ok() const { return ok_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

// A 16-bit length, then at most `longest` bytes.
struct WireText {
  std::string_view chars;
  std::uint16_t longest;
};

// Gives `out` each field: spans and WireText as they say, and anything else as its own bytes.
template <class Out, class Field>
void put_field(Out& out, const Field& field) {
  if constexpr (std::is_same_v<Field, WireText>) {
    const Bytes chars = bytes_of(field.chars.substr(0, field.longest));
    put_field(out, static_cast<std::uint16_t>(chars.size()));
    put_field(out, chars);
  } else if constexpr (std::is_same_v<Field, Bytes>) {
    out.put(field.data(), field.size());
  } else {
    out.put(&field, sizeof field);
  }
}

template <class... Fields>
void append(ByteVector& out, const Fields&... fields) {
  Measure size;
  (put_field(size, fields), ...);
  out.resize(out.size() + size.body);
  Encoder to{out.data() + out.size() - size.body};
  (put_field(to, fields), ...);
}

template <class... Fields>
ByteVector pack(const Fields&... fields) {
  ByteVector out;
  append(out, fields...);
  return out;
}

// Whatever the numbers, nothing overflows.
constexpr bool lies_within(std::uint64_t offset, std::uint64_t size, std::uint64_t limit) {
  return offset <= limit && size <= limit - offset;
}

}  // namespace verbline::VERBLINE_ABI::detail
