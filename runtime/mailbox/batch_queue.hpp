#pragma once
#include <boost/circular_buffer.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <memory>
#include <vector>

#include "runtime/channel/receiving/inlet.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Copies of batches, in order, in blocks that are recycled. One thread at a time uses the queue, but an
// Entry keeps its bytes alive wherever it goes.
class BatchQueue {
 public:
  struct Block {
    std::unique_ptr<std::byte[]> bytes;  // NOLINT(modernize-avoid-c-arrays): left uninitialised
    std::size_t capacity = 0;
    std::size_t used = 0;
    std::atomic<std::uint32_t> references{0};

    friend void intrusive_ptr_add_ref(Block* block) {
      block->references.fetch_add(1, std::memory_order_relaxed);
    }
    friend void intrusive_ptr_release(Block* block) {
      if (block->references.fetch_sub(1, std::memory_order_acq_rel) == 1) delete block;
    }
  };
  struct Entry {
    ReceivedBatch batch;
    std::shared_ptr<Inlet> sender;
    boost::intrusive_ptr<Block> block;
    std::shared_ptr<ReceivedLarge> large{};
  };

  bool empty() const { return entries_.empty(); }
  // Leaves room to put back, without allocating, as many entries as are `lent`.
  void push(Inlet&, const ReceivedBatch&, std::size_t lent = 0);
  Entry pop();
  Entry pop_one_message();
  void put_back(Entry entry) { entries_.push_front(std::move(entry)); }

 private:
  Block& block_with_room(std::size_t bytes, std::size_t window_bytes);

  boost::circular_buffer<Entry> entries_;
  std::vector<boost::intrusive_ptr<Block>> blocks_;  // the last is being filled; the others wait for reuse
};

}  // namespace verbline::VERBLINE_ABI::detail
