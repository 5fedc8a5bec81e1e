#include "bench/program/echo.hpp"

#include <memory>
#include <utility>

namespace bench {

Echo::Echo(Client& client, const Options& options, std::uint64_t run, std::function<void()> on_echo)
    : client_(client), on_echo_(std::move(on_echo)) {
  with_message_type(options.size, options.style, [&]<class T>(std::type_identity<T>) {
    const auto source = std::make_shared<Source<T>>(client.runtime(), options.size);
    const auto outbox = std::make_shared<verbline::Outbox<T>>(
        client.endpoint().outbox<T>(mailbox_name(run, 0), {options.outbox_bytes}));
    send_ = [source, outbox](Stamp stamp) { outbox->send(source->stamped(stamp)); };
    const auto receive = [this, size = options.size](verbline::Message<T>& message) {
      on_echo_();
      lanes_.check(stamp_of(message, size));
      returned_.store(returned_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    };
    registration_ = client.runtime().on<T>(kEchoMailbox, receive, mailbox_options(options.window_bytes));
  });
}

void Echo::verify(std::uint64_t messages) {
  require_none_wrong(lanes_.wrong());
  client_.tally(messages);
}

}  // namespace bench
