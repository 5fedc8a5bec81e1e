#include "base/text.hpp"
#include "runtime/runtime_core.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

std::string_view kind_of(Carries carries) {
  constexpr std::array<std::string_view, 4> kKinds{"messages", "calls", "stream", "topic"};
  return kKinds[static_cast<std::size_t>(carries)];
}

std::string endpoint_status(const std::shared_ptr<EndpointCore>& core) {
  using Facts = EndpointCore::Facts;
  std::vector<std::string> channels;
  std::uint64_t backlog = 0;
  for (const EndpointCore::Listed& channel : core->channels()) {
    const std::shared_ptr<OutboxState> outbox = channel.outbox.lock();
    if (!outbox || outbox->has_ended()) continue;
    const std::uint64_t confirmed = outbox->confirmed();
    const std::uint64_t sent = std::max(confirmed, outbox->producer.published.load());
    backlog += sent - confirmed;
    channels.push_back(fmt::format(R"({{"name":{},"kind":"{}","sent":{},"backlog":{}}})",
                                   string_literal(channel.name), kind_of(channel.carries), sent,
                                   sent - confirmed));
  }
  const Endpoint endpoint(core);
  const EndpointStats stats = endpoint.stats();
  const std::optional<std::string> outage = core->fact(&Facts::last_outage);
  return fmt::format(
      R"({{"id":{},"peer":{},"state":"{}","path":{},"dialled":{},"draining":{},"recoveries":{},)"
      R"("messages_sent":{},"messages_received":{},"backlog":{},"last_error":{},"channels":[{}]}})",
      endpoint.id(), string_literal(endpoint.peer_name()), to_string(endpoint.state()),
      string_literal(endpoint.peer_address()), core->is_dialled(),
      core->fact(&Facts::winding_down).has_value(), stats.recoveries, stats.messages_sent,
      stats.messages_received, backlog, outage ? string_literal(*outage) : "null", fmt::join(channels, ","));
}

std::string mailbox_status(const std::shared_ptr<MailboxState>& mailbox) {
  return fmt::format(R"({{"name":{},"kind":"{}","messages":{},"bytes":{}}})",
                     string_literal(mailbox->spec().name), kind_of(mailbox->spec().type.carries),
                     mailbox->stats.messages.load(), mailbox->stats.bytes.load());
}

}  // namespace

// The instance is a string, since many readers of JSON would round so large a number.
std::string RuntimeCore::status() const {
  auto listed = endpoints.all();
  std::erase_if(listed, [](const auto& each) { return !each->is_listed(); });
  auto mailboxes = endpoints.directory.all();
  std::erase_if(mailboxes, [](const auto& each) { return each->spec().name == kProbeMailbox; });
  return fmt::format(R"({{"name":{},"instance":"{}","draining":{},"endpoints":[{}],"mailboxes":[{}]}})",
                     string_literal(context->config.name), context->instance, listeners->is_draining(),
                     joined(listed, ",", endpoint_status), joined(mailboxes, ",", mailbox_status));
}

}  // namespace verbline::VERBLINE_ABI::detail
