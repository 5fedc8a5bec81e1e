#include "runtime/mailbox/batch_queue.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kFirstBlockBytes = 1 << 10;
constexpr std::size_t kLargestBlockBytes = 64 << 10;
constexpr std::size_t kMaxKeptBlocks = 16;

}  // namespace

void BatchQueue::push(Inlet& sender, const ReceivedBatch& batch, std::size_t lent) {
  if (entries_.reserve() <= lent) entries_.set_capacity(2 * (entries_.size() + lent) + 4);
  if (batch.large != nullptr)
    return entries_.push_back({batch, sender.shared_from_this(), nullptr, batch.large->shared_from_this()});
  Block& block = block_with_room(batch.length, sender.mailbox().spec().window_bytes);
  std::byte* place = block.bytes.get() + block.used;
  std::memcpy(place, batch.data, batch.length);
  block.used += batch.length;
  if (!entries_.empty() && entries_.back().sender.get() == &sender && entries_.back().block == &block) {
    ReceivedBatch& last = entries_.back().batch;
    // Whoever answers a message may need to know when it came.
    if (last.data + last.length == place && (!sender.format().two_way || last.time == batch.time)) {
      last.length += batch.length;
      last.count += batch.count;
      return;
    }
  }
  entries_.push_back({{place, batch.length, batch.count, batch.time}, sender.shared_from_this(), &block});
}

BatchQueue::Entry BatchQueue::pop() {
  Entry entry = std::move(entries_.front());
  entries_.pop_front();
  return entry;
}

BatchQueue::Entry BatchQueue::pop_one_message() {
  Entry& front = entries_.front();
  if (front.batch.count == 1) return pop();
  return {front.batch.take_first(1, front.sender->format().stride), front.sender, front.block};
}

BatchQueue::Block& BatchQueue::block_with_room(std::size_t bytes, std::size_t window_bytes) {
  const auto unused = [](const Block& block) {
    return block.references.load(std::memory_order_acquire) == 1;
  };
  std::size_t capacity = kFirstBlockBytes;
  if (!blocks_.empty()) {
    Block& last = *blocks_.back();
    if (unused(last)) last.used = 0;
    if (last.capacity - last.used >= bytes) return last;
    // A full queue then holds little more than its window.
    capacity =
        std::min(2 * last.capacity, std::clamp(window_bytes / 4, kFirstBlockBytes, kLargestBlockBytes));
  }
  capacity = std::max(capacity, bytes);

  boost::intrusive_ptr<Block> block;
  if (!blocks_.empty() && (unused(*blocks_.front()) || blocks_.size() == kMaxKeptBlocks)) {
    if (unused(*blocks_.front()) && blocks_.front()->capacity >= capacity) block = blocks_.front();
    blocks_.erase(blocks_.begin());
  }
  if (!block) block = new Block{decltype(Block::bytes)(new std::byte[capacity]), capacity};
  block->used = 0;
  return *blocks_.emplace_back(std::move(block));
}

}  // namespace verbline::VERBLINE_ABI::detail
