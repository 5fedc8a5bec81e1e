#pragma once
#include "runtime/mailbox/handler_mailbox.hpp"
#include "runtime/stream/stream_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Runtime::accept: a handler whose every sender has one message, its Stream. So it is paused, and kept
// from overlapping, as any handler is. Thread-safe.
class StreamAcceptor final : public HandlerMailbox {
 public:
  StreamAcceptor(std::shared_ptr<Context>, Spec, Function<void(std::shared_ptr<StreamCore>)> handler);

  Acceptance accept_channel(const ChannelContext&, Metadata) override;
  // From a Callback. `settled` runs, on any thread, once the handler has it or never will. The result
  // takes the offer back, on the same loop.
  Task offer(Loop&, std::shared_ptr<StreamState>, Task settled);
};

}  // namespace verbline::VERBLINE_ABI::detail
