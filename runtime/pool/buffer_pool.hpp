#pragma once
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <tuple>

#include "runtime/pool/storage.hpp"

namespace verbline::detail {

// The memory of Buffers: best fit within slabs, which are kept while they are in use. Its books are kept
// apart from the slabs, because a peer may be able to write to those. Thread-safe; Buffers keep it alive.
class BufferPool : public std::enable_shared_from_this<BufferPool>, Immovable {
 public:
  explicit BufferPool(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}

  std::optional<Buffer> try_allocate(std::size_t size);
  Buffer allocate_or_use_heap(std::size_t size);  // throws std::bad_alloc
  std::size_t used_bytes() const;

  // These hand over slabs to be destroyed: every empty one, or those that have stood empty for some seconds.
  std::vector<std::shared_ptr<Region>> trim_all() { return trim(true); }
  std::vector<std::shared_ptr<Region>> trim_idle(TimePoint now);

 private:
  class Block;
  struct Slab {
    std::shared_ptr<Region> region;
    std::map<std::size_t, std::size_t> gaps{};  // offset to size
    std::size_t used = 0;
    bool used_lately = true;
  };
  struct Gap {
    std::size_t size;
    std::uint64_t slab;  // older slabs first, so that newer ones empty
    std::size_t offset;
    bool operator<(const Gap& other) const {
      return std::tie(size, slab, offset) < std::tie(other.size, other.slab, other.offset);
    }
  };

  std::optional<Buffer> carve(std::size_t size, std::size_t padded, std::shared_ptr<Region> new_slab);
  std::vector<std::shared_ptr<Region>> trim(bool all);
  void give_back(Gap);
  void add_gap(Slab&, const Gap&);
  void remove_gap(Slab&, Gap);

  const std::shared_ptr<Budget> budget_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, Slab> slabs_;
  std::set<Gap> gaps_;
  std::uint64_t slabs_made_ = 0;
  std::size_t used_ = 0;
  TimePoint next_trim_{};
};

}  // namespace verbline::detail
