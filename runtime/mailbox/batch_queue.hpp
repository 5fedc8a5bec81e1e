#pragma once
#include <boost/circular_buffer.hpp>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <memory>
#include <vector>

#include "base/time.hpp"
#include "runtime/protocol/channel_credit.hpp"
#include "verbline/detail/message_batch.hpp"

namespace verbline::detail {

class MailboxSender;

// A large message that has arrived whole.
struct ReceivedLarge : std::enable_shared_from_this<ReceivedLarge> {
  Buffer body;
  std::vector<Buffer> attachments;
  std::uint64_t bytes = 0;  // which it has claimed from its mailbox
  std::uint64_t cost = 0;
};

// Messages of one channel on their way to the application. Everything is lent.
struct ReceivedBatch {
  const std::byte* data = nullptr;
  std::size_t length = 0;
  std::size_t count = 0;
  TimePoint time{};
  ReceivedLarge* large = nullptr;

  std::uint64_t cost() const { return large != nullptr ? large->cost : batch_cost(length, count); }
  std::uint64_t size() const { return large != nullptr ? large->bytes : length; }
  // Removes what was taken from a MessageBatch of these messages, and returns it.
  ReceivedBatch take_up_to(const MessageBatch& run) {
    const auto taken = static_cast<std::size_t>(run.next - data);
    const std::size_t messages = count - run.count;
    length -= taken;
    count = run.count;
    return {std::exchange(data, run.next), taken, messages, time,
            messages != 0 ? std::exchange(large, nullptr) : nullptr};
  }
  void clear() {
    length = count = 0;
    large = nullptr;
  }
};

// Copies of arrivals, in order, in blocks that are recycled. One thread at a time uses the queue, but an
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
    ReceivedBatch arrival;
    std::shared_ptr<MailboxSender> inlet;
    boost::intrusive_ptr<Block> block;
    std::shared_ptr<ReceivedLarge> large{};
  };

  bool empty() const { return entries_.empty(); }
  // Leaves room to put back, without allocating, as many entries as are `lent`.
  void push(MailboxSender&, const ReceivedBatch&, std::size_t lent = 0);
  Entry pop();
  Entry pop_one_message();
  void put_back(Entry entry) { entries_.push_front(std::move(entry)); }

 private:
  Block& block_with_room(std::size_t bytes);

  boost::circular_buffer<Entry> entries_;
  std::vector<boost::intrusive_ptr<Block>> blocks_;  // the last is being filled; the others wait for reuse
};

}  // namespace verbline::detail
