#pragma once
#include "runtime/mailbox/handler_mailbox.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Runtime::serve: a handler whose senders are callers. Thread-safe.
class Service final : public HandlerMailbox {
 public:
  Service(std::shared_ptr<Context>, Spec, Consumer handler);

  Acceptance accept_channel(const ChannelContext&, Metadata) override;
};

}  // namespace verbline::VERBLINE_ABI::detail
