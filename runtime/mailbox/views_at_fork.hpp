#pragma once

#include "verbline/detail/encoding/message_batch.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Stands round a handler's call. Its messages may lie in a link's shared memory, which a child of fork() does
// not inherit. So if the handler forks, the child gets a copy of them at the same address.
class ViewsAtFork : Immovable {
 public:
  explicit ViewsAtFork(const MessageBatch& batch) { current = &batch; }
  ~ViewsAtFork() { current = nullptr; }

  static constinit thread_local const MessageBatch* current;
};

}  // namespace verbline::VERBLINE_ABI::detail
