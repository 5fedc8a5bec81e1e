// The public handle.
#include "verbline/endpoint.hpp"

#include "runtime/channel/receiving/directory.hpp"
#include "runtime/endpoint/endpoint_core.hpp"
#include "runtime/rpc/caller_state.hpp"
#include "runtime/stream/stream_use.hpp"
#include "runtime/topic/subscription.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

namespace {

using Facts = detail::EndpointCore::Facts;
using SharedCore = std::shared_ptr<detail::EndpointCore>;

bool is_inherited(const SharedCore& core) { return core && core->loop().context().stamp.inherited(); }
bool is_usable(const SharedCore& core) { return core && !is_inherited(core); }

void refuse_if_inherited(const SharedCore& core) {
  if (is_inherited(core)) throw Error(detail::inherited_error());
}

template <class Member>
Member fact_or_blank(const SharedCore& core, Member Facts::*member) {
  return is_usable(core) ? core->fact(member) : Member();
}

}  // namespace

const Error& detail::empty_handle_error() {
  // Never destroyed, since the application's exit code may still need it.
  static const Error& error =
      *new Error(Errc::closed, "the handle is empty: it was default-constructed or moved from");
  return error;
}

std::string_view to_string(State state) noexcept {
  constexpr std::array<std::string_view, 6> kStateNames{"connecting", "connected", "recovering",
                                                        "closing",    "closed",    "failed"};
  const auto index = static_cast<std::size_t>(state);
  return index < kStateNames.size() ? kStateNames[index] : "unknown";
}

std::shared_ptr<detail::OutboxCore> Endpoint::open_outbox(std::string_view mailbox, detail::ChannelType type,
                                                          OutboxOptions options) const {
  if (!core_) return nullptr;
  refuse_if_inherited(core_);
  const detail::OutboxState::Spec spec{
      "send to " + detail::quote(mailbox), id(), {type.stride}, std::max<std::size_t>(options.max_bytes, 1)};
  auto outbox = std::make_shared<detail::OutboxState>(core_->loop(), core_->arena, spec);
  core_->open_channel(
      {std::string(mailbox), std::move(type), outbox, std::make_shared<detail::OutboxUse>(outbox)});
  return outbox;
}

std::shared_ptr<detail::CallerCore> Endpoint::open_caller(
    std::string_view service,
    detail::ChannelType type) const {  // NOLINT(performance-unnecessary-value-param): as the others
  if (!core_) return nullptr;
  refuse_if_inherited(core_);
  return core_->open_caller(std::string(service), type, detail::CallerRole::first);
}

std::shared_ptr<detail::StreamCore> Endpoint::open_stream(std::string_view name, detail::ChannelType type,
                                                          StreamOptions options) const {
  if (!core_) return nullptr;
  refuse_if_inherited(core_);
  detail::check_mailbox_name(name);
  (void)detail::encode_metadata(options.metadata);
  const std::size_t window = options.window_bytes.value_or(detail::kDefaultWindowBytes);
  if (window == 0 || window > detail::kMaxWindowBytes) {
    throw detail::errorf(Errc::bad_config,
                         "stream {}: StreamOptions::window_bytes must be from 1 byte to 1 GiB; it is {}",
                         detail::quote(name), window);
  }
  auto stream = std::make_shared<detail::StreamState>(
      core_->loop(), *this, core_->arena, "stream", std::string(name), type.stride, type.back_stride,
      MailboxOptions{options.window_bytes, std::max(window, MailboxOptions().max_bytes)});
  stream->metadata = options.metadata;
  stream->is_opener = true;
  if (!core_->open_channel({std::string(name), std::move(type), stream->out,
                            std::make_shared<detail::StreamUse>(stream), std::move(options.metadata)})) {
    stream->was_turned_down = true;
    stream->note_peer_gone();
    stream->end_receiving(*core_->why_no_calls());
  }
  return stream;
}

std::shared_ptr<detail::SubscriptionCore> Endpoint::open_subscription(std::string_view topic,
                                                                      detail::ChannelType type) const {
  if (!core_) return nullptr;
  refuse_if_inherited(core_);
  const auto stream =
      std::make_shared<detail::StreamState>(core_->loop(), *this, core_->arena, "topic", std::string(topic),
                                            type.stride, type.back_stride, MailboxOptions());
  auto subscription = std::make_shared<detail::SubscriptionState>(stream);
  if (!core_->open_channel({std::string(topic), std::move(type), stream->out, subscription}))
    stream->end_receiving(*core_->why_no_calls());
  return subscription;
}

Share Endpoint::share(Buffer memory, Permit permit) const {
  if (!core_) return {};
  refuse_if_inherited(core_);

  return Share(core_->shares()->add(core_->loop(), std::move(memory), permit));
}

Transfer Endpoint::read(Buffer into, const RemoteMemory& from, std::span<const Extent> extents,
                        const TransferOptions& options) const {
  if (!core_) return {};
  refuse_if_inherited(core_);
  return Transfer(
      core_->begin_transfer(detail::Direction::read, std::move(into), from.name_, extents, options));
}

Transfer Endpoint::write(Buffer from, const RemoteMemory& into, std::span<const Extent> extents,
                         const TransferOptions& options) const {
  if (!core_) return {};
  refuse_if_inherited(core_);
  return Transfer(
      core_->begin_transfer(detail::Direction::write, std::move(from), into.name_, extents, options));
}

void Endpoint::wait_connected(Timeout timeout) const {
  if (!core_) throw Error(detail::empty_handle_error());
  refuse_if_inherited(core_);
  core_->wait_connected(timeout);
}

bool Endpoint::is_connected() const {
  if (!core_) throw Error(detail::empty_handle_error());
  refuse_if_inherited(core_);
  return core_->is_connected();
}

std::shared_ptr<detail::Alarm> Endpoint::make_alarm() const {
  return is_usable(core_) ? core_->make_alarm() : nullptr;
}

void Endpoint::close() const {
  if (is_usable(core_)) core_->close(std::nullopt);
}

void Endpoint::close(Timeout linger) const {
  if (is_usable(core_)) core_->close(linger);
}

void Endpoint::replace_link() const {
  if (is_usable(core_)) core_->replace_link();
}

std::uint64_t Endpoint::id() const { return core_ ? core_->id() : 0; }
std::string Endpoint::peer_name() const { return fact_or_blank(core_, &Facts::name); }
std::uint64_t Endpoint::peer_instance() const { return fact_or_blank(core_, &Facts::instance); }
std::string Endpoint::peer_key() const {
  return fact_or_blank(core_, &Facts::was_connected) ? core_->key()->name : std::string();
}
std::string Endpoint::peer_identity() const {
  return is_usable(core_) && core_->loop().context().config.tls ? core_->fact(&Facts::identity) : peer_key();
}

std::string Endpoint::channel_binding() const { return fact_or_blank(core_, &Facts::binding); }

bool Endpoint::encrypted() const { return fact_or_blank(core_, &Facts::encrypted); }

std::string Endpoint::peer_address() const {
  const auto address = fact_or_blank(core_, &Facts::address);
  return address ? *address : std::string();
}

State Endpoint::state() const {
  if (is_inherited(core_)) return State::failed;
  return core_ ? core_->fact(&Facts::state) : State::closed;
}

std::optional<Error> Endpoint::error() const {
  return is_inherited(core_) ? detail::inherited_error() : fact_or_blank(core_, &Facts::error);
}

EndpointStats Endpoint::stats() const {
  if (!core_) return {};
  const detail::EndpointCounters& counters = core_->counters;
  return {counters.messages_sent.get(), counters.messages_received.get(), counters.recoveries.get(),
          counters.frames_replayed.get(), counters.credit_stalls.get()};
}

}  // namespace VERBLINE_ABI
}  // namespace verbline
