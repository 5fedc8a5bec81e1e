#pragma once
#include <algorithm>
#include <atomic>

#include "verbline/detail/function.hpp"
#include "verbline/message.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace detail {

// Consecutive messages of one channel, handed to typed code with one indirect call.
struct MessageBatch {
  const std::byte* next = nullptr;
  const std::byte* end = nullptr;
  std::uint32_t count = 0;
  // The batch stops early when `interruptions` changes: a pause, a close or a full outbox.
  std::uint32_t interruptions_seen = 0;
  const std::atomic<std::uint32_t>* interruptions = nullptr;
  const Origin* origin = nullptr;
  // Set for a large message, which comes alone and has no length before it.
  const std::vector<Buffer>* attachments = nullptr;
  void* decoded = nullptr;  // as in a Decoder
};

// Walks a MessageBatch in registers, and writes back how far it came.
class BatchReader : Immovable {
 public:
  explicit BatchReader(MessageBatch& batch)
      : batch_(batch),
        next_(batch.next),
        count_(batch.count),
        interruptions_(batch.interruptions),
        interruptions_seen_(batch.interruptions_seen) {}
  ~BatchReader() {
    batch_.next = next_;
    batch_.count = count_;
  }

  [[gnu::always_inline]] Decoder next(std::uint32_t stride) {
    --count_;
    if (stride != 0) return {{std::exchange(next_, next_ + stride), stride}};
    if (batch_.attachments != nullptr)
      return {.body = {std::exchange(next_, batch_.end), batch_.end},
              .attachments = *batch_.attachments,
              .decoded = batch_.decoded};
    // Lengths were checked on arrival, but a shared-memory peer could have changed them since.
    Decoder in{{next_, batch_.end}};
    LengthPrefix prefix;
    Bytes body;
    if (in.get(&prefix, sizeof prefix) && in.take(prefix.following, body) && prefix.padding != 0) [[unlikely]]
      body = body.subspan(std::min(prefix.padding, prefix.following));
    next_ = in.body.data();
    return {body};
  }

  bool empty() const { return count_ == 0; }
  bool is_at_check() const { return count_ % 8 == 7; }  // for what costs too much to do for every message
  bool goes_on() const {
    return count_ != 0 && interruptions_->load(std::memory_order_relaxed) == interruptions_seen_;
  }

 private:
  MessageBatch& batch_;
  const std::byte* next_;
  std::uint32_t count_;
  const std::atomic<std::uint32_t>* const interruptions_;
  const std::uint32_t interruptions_seen_;
};

// Takes at least one message from the batch. A message that was begun stays taken, also when this throws.
using Consumer = Function<void(MessageBatch&)>;

template <class T, class Visit>
void visit_messages(MessageBatch& batch, Visit& visit) {
  refuse_lazy_coroutine<Visit, Message<T>&>();
  const Origin& origin = *batch.origin;
  BatchReader reader(batch);
  // A message that could not be translated comes alone. Asking here spares the loop that question.
  if (holds<Form::fields, T>() && origin.max_decoded_bytes == 0) [[unlikely]] {
    Message<T> message(origin, reader.next(stride_of<T>));
    return void(visit(message));
  }
  do {
    if (holds<Form::fields, T>() && origin.max_decoded_bytes == 0) __builtin_unreachable();
    Message<T> message(origin, reader.next(stride_of<T>));
    visit(message);
  } while (reader.goes_on());
}

}  // namespace detail
}  // namespace VERBLINE_ABI
}  // namespace verbline
