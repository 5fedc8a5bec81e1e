// The message type that is a numpy.ndarray or a torch.Tensor in Python.
#pragma once
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "verbline/buffer.hpp"
#include "verbline/error.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

// A plain value, whose copies share the Buffer. A C++ receiver gets whatever the peer wrote, so read the
// elements through values(), which checks them.
struct Tensor {
  static constexpr std::string_view message_name = "verbline.Tensor";

  std::string dtype;  // as numpy and torch name it: "float32", "bfloat16", "int64", "datetime64[ns]"
  std::vector<std::int64_t> shape;
  Buffer data;  // in C order

  // Throws type_mismatch unless it has that dtype, and malformed unless its shape and T fit its bytes.
  template <class T>
  std::span<T> values(std::string_view expected_dtype) const {
    if (dtype != expected_dtype)
      throw Error(Errc::type_mismatch, "the Tensor's dtype is not " + std::string(expected_dtype));
    std::uint64_t bytes = sizeof(T);
    bool fits = reinterpret_cast<std::uintptr_t>(data.data()) % alignof(T) == 0;
    for (const std::int64_t length : shape)
      fits &= length >= 0 && !__builtin_mul_overflow(bytes, length, &bytes);
    if (!fits || bytes != data.size())
      throw Error(Errc::malformed, "the Tensor's shape does not fit its bytes");
    return {reinterpret_cast<T*>(data.data()), data.size() / sizeof(T)};
  }
};

}  // namespace VERBLINE_ABI
}  // namespace verbline
