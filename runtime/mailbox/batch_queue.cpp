#include "runtime/mailbox/batch_queue.hpp"

#include "runtime/mailbox/mailbox_sender.hpp"

namespace verbline::detail {
namespace {

constexpr std::size_t kFirstBlockBytes = 1 << 10;
constexpr std::size_t kLargestBlockBytes = 64 << 10;
constexpr std::size_t kMaxKeptBlocks = 16;

}  // namespace

void BatchQueue::push(MailboxSender& inlet, const ReceivedBatch& arrival, std::size_t lent) {
  if (entries_.reserve() <= lent) entries_.set_capacity(2 * (entries_.size() + lent) + 4);
  if (arrival.large != nullptr) {
    return entries_.push_back(
        {arrival, inlet.shared_from_this(), nullptr, arrival.large->shared_from_this()});
  }
  Block& block = block_with_room(arrival.length);
  std::byte* place = block.bytes.get() + block.used;
  std::memcpy(place, arrival.data, arrival.length);
  block.used += arrival.length;
  if (!entries_.empty() && entries_.back().inlet.get() == &inlet && entries_.back().block == &block) {
    ReceivedBatch& last = entries_.back().arrival;
    // A request's remaining time counts from its own arrival.
    if (last.data + last.length == place && (!inlet.carries_calls() || last.time == arrival.time)) {
      last.length += arrival.length;
      last.count += arrival.count;
      return;
    }
  }
  entries_.push_back(
      {{place, arrival.length, arrival.count, arrival.time}, inlet.shared_from_this(), &block});
}

BatchQueue::Entry BatchQueue::pop() {
  Entry entry = std::move(entries_.front());
  entries_.pop_front();
  return entry;
}

BatchQueue::Entry BatchQueue::pop_one_message() {
  Entry& front = entries_.front();
  if (front.arrival.count == 1) return pop();
  MessageBatch run{front.arrival.data, front.arrival.data + front.arrival.length,
                   static_cast<std::uint32_t>(front.arrival.count)};
  BatchReader(run).next(front.inlet->stride());
  return {front.arrival.take_up_to(run), front.inlet, front.block};
}

BatchQueue::Block& BatchQueue::block_with_room(std::size_t bytes) {
  const auto unused = [](const Block& block) {
    return block.references.load(std::memory_order_acquire) == 1;
  };
  std::size_t capacity = kFirstBlockBytes;
  if (!blocks_.empty()) {
    Block& last = *blocks_.back();
    if (unused(last)) last.used = 0;
    if (last.capacity - last.used >= bytes) return last;
    capacity = std::min(2 * last.capacity, kLargestBlockBytes);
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

}  // namespace verbline::detail
