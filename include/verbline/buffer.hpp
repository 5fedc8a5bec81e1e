#pragma once
#include <cstddef>
#include <functional>
#include <memory>

#include "verbline/detail/callback.hpp"
#include "verbline/export.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {
class Storage;
}

// Registered memory, shared by copies and slices; one above 32 KiB travels without being copied. Its bytes
// must not change until each send of it is confirmed, its outbox has closed, or its call has ended: no outbox
// reports an end while a peer could still read. A received Buffer owns its bytes and can be kept or sent on;
// with the pool full it is heap memory. Copies may be used on any threads and outlive the Runtime. Nothing
// blocks.
class VERBLINE_API Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<detail::Storage> storage, std::byte* data, std::size_t size)  // for the runtime
      : storage_(std::move(storage)), data_(data), size_(size) {}

  std::byte* data() const { return storage_ ? data_ : nullptr; }
  std::size_t size() const { return storage_ ? size_ : 0; }
  // `released` runs once, on any thread, when the slice's last copy is gone and no send or READ can touch it.
  // A slice's runs before that of the Buffer it was cut from, however deeply they nest. Throws bad_config for
  // a range outside this Buffer; `released` never runs if the call throws.
  Buffer slice(std::size_t offset, std::size_t size, detail::PlainFunction<> released = {}) const;

 private:
  friend class detail::Storage;

  std::shared_ptr<detail::Storage> storage_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

namespace detail {
VERBLINE_API Buffer buffer_of_no_runtime(std::size_t size);  // uninitialised; for the Python package
}

}  // namespace VERBLINE_ABI
}  // namespace verbline
