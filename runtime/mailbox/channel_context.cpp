#include "runtime/mailbox/channel_context.hpp"

#include "runtime/mailbox/receive_stream.hpp"
#include "runtime/mailbox/send_stream.hpp"

namespace verbline::detail {

ChannelContext::ChannelContext(Loop& its_loop, SessionLink& its_carrier, Directory& its_directory,
                               Endpoint handle, EndpointCounters& its_counters)
    : loop(its_loop),
      context(its_loop.context()),
      carrier(its_carrier),
      directory(its_directory),
      endpoint(std::move(handle)),
      counters(its_counters),
      credit_timer([this] {
        hurry_credit();
        carrier.transmit_soon();
      }) {}

ChannelContext::~ChannelContext() = default;

void ChannelContext::hurry_credit() {
  for (ReceiveStream& stream : credit_owed) stream.credit_is_due = true;
  credit_due.splice(credit_due.end(), credit_owed);
  credit_timer.cancel();
}

}  // namespace verbline::detail
