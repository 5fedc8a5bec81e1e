// Arrays of other libraries, seen through the buffer protocol or DLPack.
#pragma once
#include <boost/container/small_vector.hpp>

#include "python/native/port.hpp"

namespace verbline::python {

// An object's memory as DLPack describes it. It keeps that alive, and is made and destroyed with the GIL.
struct PackedArray {
  using Numbers = boost::container::small_vector<std::int64_t, 4>;

  static bool is_offered_by(py::handle object);
  explicit PackedArray(py::handle object);

  std::span<std::byte> contiguous_bytes() const;  // throws BufferError unless they are in C order

  py::object capsule;
  std::byte* data = nullptr;
  bool is_on_host = false;
  char kind = 0;  // 'i' or 'u' for integers
  std::size_t item_bytes = 0;
  Numbers shape;
  Numbers strides;  // in bytes
};

// The numbers of an array of any integer type and layout, or of a sequence, row by row. With `columns` it
// must have that many; with 0 it must be flat. Throws TypeError, or ValueError also for a negative number.
std::vector<std::uint64_t> integers_in(py::handle, std::size_t columns);

}  // namespace verbline::python
