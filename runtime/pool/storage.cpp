#include "runtime/pool/storage.hpp"

#include "runtime/base/text.hpp"
#include "verbline/detail/coder.hpp"

namespace verbline {
namespace detail {
namespace {

constexpr std::align_val_t kHeapAlignment{64};

class HeapStorage final : public Storage {
 public:
  HeapStorage(std::size_t size, std::shared_ptr<Budget> budget)
      : Storage(nullptr),
        data(static_cast<std::byte*>(operator new(size, kHeapAlignment))),
        size_(size),
        budget_(std::move(budget)) {
    if (budget_) budget_->heap_bytes += size_;
  }
  ~HeapStorage() override {
    operator delete(data, kHeapAlignment);
    if (budget_) budget_->heap_bytes -= size_;
  }

  std::byte* const data;

 private:
  std::size_t size_;
  std::shared_ptr<Budget> budget_;
};

class SliceStorage final : public Storage {
 public:
  SliceStorage(const Buffer& whole, std::function<void()> released)
      : Storage(region_of(whole)), whole_(whole), released_(std::move(released)) {}
  ~SliceStorage() override {
    try {
      released_();
    } catch (...) {  // a destructor cannot pass it on, and a Buffer may have outlived every log
    }
  }

 private:
  Buffer whole_;
  std::function<void()> released_;
};

}  // namespace

Buffer heap_buffer(std::size_t size, std::shared_ptr<Budget> budget) {
  auto storage = std::make_shared<HeapStorage>(size, std::move(budget));
  std::byte* data = storage->data;
  return {std::move(storage), data, size};
}

Buffer lent_buffer(std::shared_ptr<Budget> budget, std::span<std::byte> memory, Task released) {
  auto region = std::make_shared<Region>(std::move(budget), Use::buffers, memory, std::move(released));
  return {std::make_shared<Storage>(std::move(region)), memory.data(), memory.size()};
}

Buffer copy_to_buffer(Bytes bytes) {
  if (bytes.empty()) return {};
  Buffer buffer = heap_buffer(bytes.size());
  std::memcpy(buffer.data(), bytes.data(), bytes.size());
  return buffer;
}

}  // namespace detail

Buffer Buffer::slice(std::size_t offset, std::size_t size, std::function<void()> released) const {
  if (offset > this->size() || size > this->size() - offset) {
    throw Error(Errc::bad_config, detail::text("Buffer::slice: ", size, " bytes at offset ", offset,
                                               " do not fit in a Buffer of ", this->size(), " bytes"));
  }
  return {released ? std::make_shared<detail::SliceStorage>(*this, std::move(released)) : storage_,
          data() + offset, size};
}

}  // namespace verbline
