#include "runtime/channel/outbox_use.hpp"
#include "base/failure.hpp"
#include "runtime/channel/channel.hpp"

namespace verbline::VERBLINE_ABI::detail {

void OutboxUse::on_closed(const ClosedRecord& record) {
  ChannelSender& sender = *channel_->sender();
  const Error why =
      sender.cancelled() ? *sender.finish_reason() : channel_->peer_error(record.errc, record.reason);
  const bool mistake = record.errc == Errc::no_such_mailbox || record.errc == Errc::type_mismatch ||
                       record.errc == Errc::refused;
  if (mistake || unconfirmed() != 0) warn_of(why);
  sender.end(why);
  give_up(record.started, 0, why);  // those that had reached the handler can still be answered
}

void OutboxUse::review() {
  ChannelSender& sender = *channel_->sender();
  if (!sender.window().settled() || sender.ended()) return;
  const Error why = *sender.finish_reason();
  if (why.errc() == Errc::too_large) warn_of(why);
  sender.end(why);
  give_up(sender.window().packed(), 0, why);
}

FinishRecord OutboxUse::farewell() {
  return {0, channel_->sender()->cancelled() ? std::optional(Errc::cancelled) : std::nullopt};
}

void OutboxUse::begin_closing(const Error& why) { channel_->sender()->finish(why); }

bool OutboxUse::settled() const {
  const ChannelLife& life = channel_->life();
  return life.state() == ChannelLife::State::unopened ? channel_->sender()->window().settled()
                                                      : life.end_sent();
}

void OutboxUse::end(const Error& why) noexcept {
  if (channel_ == nullptr) return give_up(0, 0, why);
  ChannelSender& sender = *channel_->sender();
  const ChannelLife::State state = channel_->life().state();
  if (state == ChannelLife::State::opening && !sender.ended() && outbox_->producer.published != 0) {
    warn_of(make_error(Errc::no_such_mailbox, [&] {
      return channel_->context.links.peer_title() +
             ": the endpoint ended before a mailbox of that name had answered; check the name";
    }));
  } else if (!sender.ended() && (unconfirmed() != 0 || (state == ChannelLife::State::unopened &&
                                                        why.errc() == Errc::out_of_memory))) {
    warn_of(why);
  }
  sender.end(why);
  give_up(0, sender.window().packed(), why);
}

// Calls are left out, since each reports its own end, and so is what the application itself gave up.
std::uint64_t OutboxUse::unconfirmed() const {
  const ChannelSender& sender = *channel_->sender();
  const bool counts = channel_->carries == Carries::messages && !sender.cancelled();
  return counts ? outbox_->producer.published - sender.window().confirmed() : 0;
}

void OutboxUse::warn_of(const Error& why) const noexcept {
  if (is_quiet_) return;
  if_memory_allows([&] {
    const std::string topic = fmt::format("{} {}", outbox_->spec().operation, to_string(why.errc()));
    std::string line = outbox_->error_for(why).what();
    if (const std::uint64_t count = unconfirmed(); count != 0)
      line += fmt::format(" (unconfirmed messages dropped: {})", count);
    outbox_->loop().context().log.write(LogLevel::warning, line, topic, channel_->context.links.subject());
  });
}

}  // namespace verbline::VERBLINE_ABI::detail
