#include "runtime/endpoint/endpoint_core.hpp"

#include "runtime/base/failure.hpp"
#include "runtime/base/text.hpp"
#include "runtime/endpoint/connection.hpp"

namespace verbline::detail {
namespace {

bool is_final(State state) { return state == State::closed || state == State::failed; }

}  // namespace

EndpointCore::EndpointCore(Loop& loop, std::uint64_t id, std::string address)
    : loop_(loop.shared_from_this()),
      id_(id),
      changed_(loop.context()),
      facts_{.address = std::move(address)} {}

ChannelOrder EndpointCore::open_channel(std::string_view mailbox, ChannelType type, OutboxOptions options) {
  check_mailbox_name(mailbox);
  const Outlet::Spec spec{text(type.calls ? "call to " : "send to ", quote(mailbox)), type.stride,
                          type.calls ? kRequestHeadBytes : 0, std::max<std::size_t>(options.max_bytes, 1)};
  ChannelOrder order{std::string(mailbox), std::move(type), std::make_shared<Outlet>(*loop_, spec)};
  if (order.type.calls)
    order.calls = std::make_shared<Calls>(order.outlet,
                                          Origin{Endpoint(shared_from_this()), order.mailbox,
                                                 loop_->context().config.max_decoded_bytes, nullptr, true});

  const std::lock_guard lock(mutex_);
  if (refusal_) {
    order.outlet->mark_ended(*refusal_);
    return order;
  }
  if (const unsigned most = loop_->context().config.max_channels; channels_ >= most) {
    throw Error(Errc::out_of_memory,
                text(spec.operation, " at ", facts_.address, ": the endpoint already has ", most,
                     " outboxes and callers (a destroyed one counts until its messages are taken); "
                     "reuse them, or raise Config::max_channels"));
  }
  if (outlets_.size() >= 2 * channels_ + 16)
    std::erase_if(outlets_, [](const auto& outlet) { return outlet.expired(); });
  outlets_.push_back(order.outlet);
  loop_->post([self = shared_from_this(), order] { self->place(order); });
  ++channels_;
  ++unplaced_;
  return order;
}

void EndpointCore::place(const ChannelOrder& order) {
  {
    const std::lock_guard lock(mutex_);
    --unplaced_;
  }
  if (connection != nullptr) return connection->add_channel(order);
  order.turn_down(refusal());
}

Error EndpointCore::refusal() const {
  const std::lock_guard lock(mutex_);
  return *refusal_;
}

void EndpointCore::on_channel_ended() {
  const std::lock_guard lock(mutex_);
  --channels_;
}

void EndpointCore::wait_connected(Duration timeout) {
  // An endpoint that connects and closes during the wait has still connected.
  const bool connected_before = fact(&Facts::was_connected);
  const auto connected = [&] {
    const std::lock_guard lock(mutex_);
    const bool live = facts_.state == State::connected || facts_.state == State::closing;
    return facts_.was_connected && (live || !connected_before);
  };
  if (!changed_.wait("wait_connected", timeout,
                     [&] { return connected() || is_final(fact(&Facts::state)); })) {
    throw Error(Errc::timed_out, text("wait_connected: no link to ", fact(&Facts::address), " after ",
                                      timeout, "; the endpoint is still trying"));
  }
  if (!connected() && is_final(fact(&Facts::state))) throw refusal();
}

void EndpointCore::close(Duration linger) noexcept {
  const std::lock_guard lock(mutex_);
  if (!is_final(facts_.state)) facts_.state = State::closing;
  refuse_locked(
      make_error(Errc::closed, [&] { return text("the endpoint to ", facts_.address, " was closed"); }));
  linger_ = std::min(linger_, linger);
  loop_->post(close_asked_, shared_from_this());
}

void EndpointCore::on_close_asked() {
  std::unique_lock lock(mutex_);
  const Duration linger = std::exchange(linger_, forever);
  lock.unlock();
  if (connection != nullptr) connection->close(refusal(), linger);
}

void EndpointCore::replace_link() {
  loop_->post([self = shared_from_this()] {
    if (self->connection != nullptr) self->connection->replace_link();
  });
}

void EndpointCore::set_peer(std::string address, std::string name, std::uint64_t instance) {
  const std::lock_guard lock(mutex_);
  facts_.address = std::move(address);
  facts_.name = std::move(name);
  facts_.instance = instance;
}

void EndpointCore::set_state(State state) {
  {
    const std::lock_guard lock(mutex_);
    facts_.was_connected |= state == State::connected;
    if (facts_.state != State::closing) facts_.state = state;
  }
  changed_.notify();
}

void EndpointCore::refuse_sends(const Error& why) {
  const std::lock_guard lock(mutex_);
  refuse_locked(why);
}

void EndpointCore::refuse_locked(const Error& why) {
  if (refusal_) return;
  refusal_ = why;
  for (const auto& weak : outlets_) {
    if (const auto outlet = weak.lock()) outlet->refuse(why);
  }
}

void EndpointCore::set_ended(State state, const Error& why) noexcept {
  {
    const std::lock_guard lock(mutex_);
    facts_.state = state;
    if (state == State::failed) facts_.error = why;
    refusal_ = why;
    for (const auto& weak : std::exchange(outlets_, {})) {
      if (const auto outlet = weak.lock()) outlet->mark_ended(why);
    }
  }
  changed_.notify();
}

}  // namespace verbline::detail
