#pragma once
#include <boost/container/static_vector.hpp>
#include <memory>

#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Heap memory that one progress thread's links seal frames into and open them into. A link holds a block only
// while it needs it, so a few serve all of them and stay in the cache.
class SpareBlocks : Immovable {
 public:
  struct Block {
    std::unique_ptr<std::byte[]> data;
    std::size_t size = 0;
  };

  Block take(std::size_t least) {  // throws std::bad_alloc
    while (!spare_.empty()) {
      Block block = std::move(spare_.back());
      spare_.pop_back();
      if (block.size >= least) return block;
    }
    const std::size_t size = std::max(least, kLeastBytes);
    return {std::make_unique_for_overwrite<std::byte[]>(size), size};
  }

  void give_back(Block block) noexcept {
    if (block.data && spare_.size() < spare_.capacity()) spare_.push_back(std::move(block));
  }

 private:
  static constexpr std::size_t kLeastBytes = 132 << 10;  // two frames of TCP, or one of shared memory

  boost::container::static_vector<Block, 4> spare_;
};

}  // namespace verbline::VERBLINE_ABI::detail
