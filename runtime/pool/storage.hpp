#pragma once

#include "base/list.hpp"
#include "runtime/pool/memory_range.hpp"
#include "verbline/buffer.hpp"

namespace verbline::VERBLINE_ABI::detail {

// What the copies of a Buffer share. Its destructor gives the memory back.
class Storage : public Interface {
 public:
  explicit Storage(std::shared_ptr<MemoryRange> range) : range_(std::move(range)) {}

  // Null for heap memory and for what was inherited, which no device can reach.
  static std::shared_ptr<MemoryRange> range_of(const Buffer& buffer) {
    return buffer.storage_ && !buffer.storage_->stamp.inherited() ? buffer.storage_->range_ : nullptr;
  }

  static bool cpu_access(const Buffer& buffer) {
    return !buffer.storage_ || !buffer.storage_->range_ || buffer.storage_->range_->cpu_access();
  }
  static bool never_copied(const Buffer& buffer) {
    return buffer.storage_ && buffer.storage_->range_ && buffer.storage_->range_->never_copied();
  }
  static bool rules_out(const Buffer& buffer, const ProtectionDomain& domain) {
    return buffer.storage_ && buffer.storage_->range_ && buffer.storage_->range_->rules_out(domain);
  }
  static bool is_only_copy(const Buffer& buffer) { return buffer.storage_.use_count() == 1; }

  const ForkStamp stamp;

 private:
  std::shared_ptr<MemoryRange> range_;
};

// Keeps `released` callbacks from running wherever their Buffers happen to be dropped. One thread at a time.
class HeldReleases : Immovable {
 public:
  struct Held : ListHook<>, Interface {};
  // Holds those of this thread's Buffers; or with null, none.
  class Scope : Immovable {
   public:
    explicit Scope(HeldReleases* holder) : outer_(std::exchange(current, holder)) {}
    ~Scope() { current = outer_; }

   private:
    HeldReleases* outer_;
  };
  static inline constinit thread_local HeldReleases* current = nullptr;

  bool empty() const { return held_.empty(); }
  void add(Held& storage) { held_.push_back(storage); }
  std::size_t run() {
    std::size_t count = 0;
    for (; !empty(); ++count) delete &take_front(held_);
    return count;
  }

 private:
  List<Held> held_;
};

// Counted in the budget's heap_bytes, if one is given. Throws std::bad_alloc.
Buffer heap_buffer(std::size_t size, std::shared_ptr<Budget> = nullptr);
Buffer zeroed_heap_buffer(std::size_t size, std::shared_ptr<Budget> = nullptr);
// Over the application's own memory.
Buffer lent_buffer(const std::shared_ptr<Budget>&, std::span<std::byte>, Task released);

}  // namespace verbline::VERBLINE_ABI::detail
