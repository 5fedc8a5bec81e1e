#include "runtime/pool/storage.hpp"

#include "base/failure.hpp"
#include "verbline/detail/encoding/coder.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {
namespace {

constexpr std::size_t kHeapAlignment = 64;  // made by hand, since malloc's aligned forms are slow

class HeapStorage final : public Storage {
 public:
  HeapStorage(std::size_t size, std::shared_ptr<Budget> budget)
      : Storage(nullptr),
        start_(static_cast<std::byte*>(operator new(size + kHeapAlignment))),
        size_(size),
        budget_(std::move(budget)) {
    if (budget_) budget_->heap_bytes += size_;
  }
  ~HeapStorage() override {
    operator delete(start_);
    if (budget_) budget_->heap_bytes -= size_;
  }

  std::byte* data() const { return start_ + -reinterpret_cast<std::uintptr_t>(start_) % kHeapAlignment; }

 private:
  std::byte* start_;
  std::size_t size_;
  std::shared_ptr<Budget> budget_;
};

// Storage that holds the application's callback, and through it or its parent any number of other Buffers.
class ChainedStorage final : public Storage, public HeldReleases::Held {
 public:
  static std::shared_ptr<ChainedStorage> make(std::shared_ptr<MemoryRange> range) {
    return {new ChainedStorage(std::move(range)), &destroy};
  }

  ~ChainedStorage() override {
    try {
      if (released) released();
    } catch (...) {  // a destructor cannot pass it on, and a Buffer may have outlived every log
    }
  }

  Buffer whole;
  PlainFunction<> released;

 private:
  using Storage::Storage;

  // Beyond a small depth, the rest of a chain is destroyed in a loop rather than on the stack.
  static void destroy(ChainedStorage* storage) noexcept {
    if (storage->stamp.inherited()) return abandon(storage);  // `released` runs in the parent
    if (HeldReleases::current != nullptr) return HeldReleases::current->add(*storage);
    constexpr unsigned kMaxDepth = 16;
    thread_local unsigned depth = 0;
    thread_local ChainedStorage* waiting = nullptr;
    storage->next_ = std::exchange(waiting, storage);
    if (depth == kMaxDepth) return;
    ++depth;
    while (waiting != nullptr) delete std::exchange(waiting, waiting->next_);
    --depth;
  }

  ChainedStorage* next_ = nullptr;
};

}  // namespace

Buffer heap_buffer(std::size_t size, std::shared_ptr<Budget> budget) {
  auto storage = std::make_shared<HeapStorage>(size, std::move(budget));
  std::byte* data = storage->data();
  return {std::move(storage), data, size};
}

Buffer buffer_of_no_runtime(std::size_t size) { return heap_buffer(size); }

Buffer zeroed_heap_buffer(std::size_t size, std::shared_ptr<Budget> budget) {
  Buffer buffer = heap_buffer(size, std::move(budget));
  std::memset(buffer.data(), 0, size);
  return buffer;
}

Buffer lent_buffer(const std::shared_ptr<Budget>& budget, std::span<std::byte> memory, Task released) {
  const auto range = MemoryRange::borrow(budget, Use::buffers, memory);
  Buffer buffer(ChainedStorage::make(range), memory.data(), memory.size());
  range->on_release(std::move(released));  // last, so that it does not run if this call throws
  return buffer;
}

void require_cpu_access(const Buffer& buffer) {
  if (Storage::cpu_access(buffer)) return;
  throw Error(
      Errc::unsupported,
      "a Buffer with MemoryOptions::cpu_access = false cannot be part of a message, which may have to be "
      "copied; move it with Endpoint::share, read and write");
}

Buffer copy_to_buffer(Bytes bytes) {
  if (bytes.empty()) return {};
  Buffer buffer = heap_buffer(bytes.size());
  std::memcpy(buffer.data(), bytes.data(), bytes.size());
  return buffer;
}

}  // namespace detail

Buffer Buffer::slice(std::size_t offset, std::size_t size, detail::PlainFunction<> released) const {
  if (!detail::lies_within(offset, size, this->size())) {
    throw detail::errorf(Errc::bad_config,
                         "Buffer::slice: {} bytes at offset {} do not fit in a Buffer of {} bytes", size,
                         offset, this->size());
  }
  if (!released) return {storage_, data() + offset, size};
  auto storage = detail::ChainedStorage::make(detail::Storage::range_of(*this));
  storage->whole = *this;
  storage->released = std::move(released);
  return {std::move(storage), data() + offset, size};
}

}  // namespace VERBLINE_ABI
}  // namespace verbline
