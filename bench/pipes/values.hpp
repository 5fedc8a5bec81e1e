// The types of message that verbline's ways carry. Each is made in about a given size, and holds a stamp.
#pragma once
#include <google/protobuf/wrappers.pb.h>

#include <array>
#include <optional>
#include <vector>

#include "bench/pipes/harness.hpp"
#include "verbline/protobuf.hpp"

namespace bench::pipes {

using Words = std::array<std::uint64_t, 4>;
using Numbers = std::vector<std::uint64_t>;
using Protobuf = google::protobuf::BytesValue;

struct Fields {
  std::uint32_t version = 1;
  std::string key = "user/1234";
  std::optional<double> score = 0.5;
  Numbers numbers;
};

inline void resize(Words& value, std::size_t size) {
  if (size != sizeof value) throw std::invalid_argument("this way has messages of 32 bytes only");
}
inline void resize(std::string& value, std::size_t size) { value.assign(size, kFiller); }
inline void resize(Numbers& value, std::size_t size) { value.resize(size / sizeof(std::uint64_t)); }
inline void resize(Fields& value, std::size_t size) { resize(value.numbers, size); }
inline void resize(Protobuf& value, std::size_t size) { resize(*value.mutable_value(), size); }

template <class Range>
std::span<std::byte> bytes_of(Range& value) {
  return std::as_writable_bytes(std::span(value));
}
inline std::span<std::byte> bytes_of(Fields& value) { return bytes_of(value.numbers); }
inline std::span<std::byte> bytes_of(Protobuf& value) { return bytes_of(*value.mutable_value()); }

template <class T>
T make_value(std::size_t size) {
  T value{};
  resize(value, size);
  return value;
}

template <class T>
T& stamped(T& value, Stamp stamp) {
  const std::span<std::byte> bytes = bytes_of(value);
  write_stamp(bytes.data(), bytes.size(), stamp);
  return value;
}

template <class T>
Stamp stamp_of(T& value) {
  const std::span<std::byte> bytes = bytes_of(value);
  return read_stamp(bytes.data(), bytes.size());
}

}  // namespace bench::pipes
