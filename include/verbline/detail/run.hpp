#pragma once
#include <algorithm>
#include <atomic>

#include "verbline/detail/function.hpp"
#include "verbline/message.hpp"

namespace verbline::detail {

class Responder;

// Consecutive messages of one channel, handed to typed code with one indirect call.
struct Run {
  Bytes bytes;
  std::uint32_t count = 0;
  bool large = false;  // one message, whose body has no length before it
  std::span<const Buffer> attachments{};
  const Origin* origin = nullptr;
  Responder* responder = nullptr;  // for requests
  // The run stops early when this changes: a pause, a close or a full outbox.
  const std::atomic<std::uint32_t>* interruptions = nullptr;
  std::uint32_t interruptions_seen = 0;

  // Lengths were checked on arrival, but a shared-memory peer could have changed them since.
  Decoder next(std::uint32_t stride) {
    --count;
    if (stride != 0) {
      const Bytes body(bytes.data(), stride);
      bytes = bytes.subspan(stride);
      return {body};
    }
    if (large) return {std::exchange(bytes, {}), attachments};
    Decoder in{bytes};
    std::uint32_t length = 0;
    Bytes body;
    if (in.get(&length, sizeof length)) in.take(length, body);
    bytes = in.body;
    return {body};
  }

  bool goes_on() const {
    return count != 0 && interruptions->load(std::memory_order_relaxed) == interruptions_seen;
  }
};

// Takes at least one message from the run. A message that was begun stays taken, also when this throws.
using Consumer = Function<void(Run&)>;

template <class T, class Visit>
void visit_messages(Run& run, Visit& visit) {
  do {
    Message<T> message(*run.origin, run.next(stride_of<T>));
    visit(message);
  } while (run.goes_on());
}

}  // namespace verbline::detail
