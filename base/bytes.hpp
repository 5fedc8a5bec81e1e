#pragma once
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "verbline/detail/coder.hpp"

namespace verbline::detail {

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
  std::string_view get_text() { return chars_of(take(get<std::uint16_t>())); }
  Bytes rest() const { return rest_; }
  bool ok() const { return ok_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

// Appends to a vector.
class ByteWriter {
 public:
  explicit ByteWriter(ByteVector& out) : out_(out) {}

  void put_bytes(Bytes bytes) {
    const std::size_t at = out_.size();
    out_.resize(at + bytes.size());
    std::copy(bytes.begin(), bytes.end(), out_.data() + at);
  }
  template <class T>
  void put(const T& value) {
    put_bytes(plain_bytes(value));
  }
  // A 16-bit length, then at most `longest` bytes.
  void put_text(std::string_view chars, std::uint16_t longest) {
    chars = chars.substr(0, longest);
    put(static_cast<std::uint16_t>(chars.size()));
    put_bytes(bytes_of(chars));
  }

 private:
  ByteVector& out_;
};

}  // namespace verbline::detail
