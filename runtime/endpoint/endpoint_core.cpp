#include "runtime/endpoint/endpoint_core.hpp"

#include "base/failure.hpp"
#include "runtime/channel/receiving/directory.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

bool is_final(State state) { return state == State::closed || state == State::failed; }

}  // namespace

bool EndpointCore::open_channel(const ChannelRequest& request) {
  check_mailbox_name(request.mailbox);
  const Carries carries = request.type.carries;
  const std::lock_guard lock(mutex_);
  if (facts_.refusal || (facts_.winding_down && carries != Carries::messages)) {
    request.outbox->mark_ended(facts_.refusal ? *facts_.refusal : *facts_.winding_down);
    return false;
  }
  if (const std::size_t most = ChannelCounts::limit(carries, loop_->context().config);
      channels_.of(carries) >= most) {
    throw errorf(
        Errc::out_of_memory, "{} at {}: the endpoint already has {} {}", request.outbox->spec().operation,
        *facts_.address, most,
        is_stream(carries)
            ? "streams (one counts until both sides have ended it); end some, or raise Config::max_streams"
            : "outboxes and callers (a destroyed one counts until its messages are taken); reuse them, or "
              "raise Config::max_channels");
  }
  list({request.outbox, request.mailbox, carries, true});
  std::shared_ptr<Succession> succession =
      carries == Carries::messages ? succession_of(request.mailbox) : nullptr;
  loop_->remote().post([self = shared_from_this(), request] { self->place(request); });
  if (succession)
    request.outbox->join(std::move(succession));  // the loop waits for our lock before it places it
  ++channels_.of(carries);
  ++facts_.unplaced_channels;
  return true;
}

// Swept only when it would have to grow, since the application may keep any number of ended ones.
void EndpointCore::list(Listed channel) {
  if (outboxes_.size() == outboxes_.capacity()) {
    std::erase_if(outboxes_, [](const Listed& each) { return each.outbox.expired(); });
    std::erase_if(successions_, [](const auto& each) { return each.second.expired(); });
    outboxes_.reserve(2 * outboxes_.size());
  }
  outboxes_.push_back(std::move(channel));
}

void EndpointCore::on_channel_answered(const std::string& name, Carries carries,
                                       const std::shared_ptr<OutboxState>& outbox) {
  const std::lock_guard lock(mutex_);
  list({outbox, name, carries, false});
}

std::vector<EndpointCore::Listed> EndpointCore::channels() const {
  const std::lock_guard lock(mutex_);
  return outboxes_;
}

std::shared_ptr<CallerState> EndpointCore::open_caller(const std::string& service, const ChannelType& type,
                                                       CallerRole role) {
  check_mailbox_name(service);
  auto caller = std::make_shared<CallerState>(
      *loop_, Endpoint(shared_from_this()), arena,
      CallerState::Spec{service, type, role, *this, fact(&Facts::max_message_bytes)});
  open_channel({service, type, caller->requests(), caller, {}, role == CallerRole::first});
  return caller;
}

void EndpointCore::tell_of_end(std::weak_ptr<CallerState> caller) {
  const std::lock_guard lock(mutex_);
  if (const auto told = is_final(facts_.state) ? caller.lock() : nullptr) return told->on_endpoint_ended();
  if (callers_to_tell_.size() == callers_to_tell_.capacity()) {
    std::erase_if(callers_to_tell_, [](const auto& each) { return each.expired(); });
    callers_to_tell_.reserve(2 * callers_to_tell_.size());
  }
  callers_to_tell_.push_back(std::move(caller));
}

std::shared_ptr<Succession> EndpointCore::succession_of(const std::string& mailbox) {
  std::weak_ptr<Succession>& known = successions_[mailbox];
  std::shared_ptr<Succession> succession = known.lock();
  if (!succession) known = succession = std::make_shared<Succession>();
  return succession;
}

std::shared_ptr<ShareTable> EndpointCore::shares() {
  const std::lock_guard lock(mutex_);
  if (!shares_) shares_ = std::make_shared<ShareTable>(*loop_->context().platform);
  return shares_;
}

std::shared_ptr<TransferState> EndpointCore::begin_transfer(Direction direction, Buffer memory,
                                                            const ShareName& share,
                                                            std::span<const Extent> extents,
                                                            const TransferOptions& options) {
  auto transfer = std::make_shared<TransferState>(*loop_, direction, fact(&Facts::address));
  transfer->set_limits(options);
  try {
    TransferState::Order order = TransferState::make_order(direction, std::move(memory), share, extents);
    if (!place_here(transfer, order)) post_transfer(transfer, std::move(order));
  } catch (const Error& error) {
    transfer->finish(error);
  }
  return transfer;
}

void EndpointCore::post_transfer(const std::shared_ptr<TransferState>& transfer, TransferState::Order order) {
  const Loop::Serving serving(loop_.get());
  Task begin = [self = shared_from_this(), transfer, order = std::move(order)]() mutable {
    self->place(transfer, std::move(order));
  };
  const std::lock_guard lock(mutex_);
  if (facts_.refusal) throw Error(*facts_.refusal);
  loop_->remote().post(std::move(begin));
  ++facts_.unplaced_channels;
}

void EndpointCore::note_placed() {
  const std::lock_guard lock(mutex_);
  --facts_.unplaced_channels;
}

void EndpointCore::on_channel_freed(Carries carries) {
  const std::lock_guard lock(mutex_);
  --channels_.of(carries);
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
    throw errorf(Errc::timed_out, "wait_connected: no link to {} after {}; the endpoint is still trying",
                 peer_title(fact(&Facts::name), *fact(&Facts::address)), duration_text(timeout));
  }
  if (!connected() && is_final(fact(&Facts::state))) throw refusal();
}

bool EndpointCore::is_connected() const {
  const std::lock_guard lock(mutex_);
  if (is_final(facts_.state)) throw Error(*facts_.refusal);
  return facts_.was_connected && (facts_.state == State::connected || facts_.state == State::closing);
}

bool EndpointCore::is_listed() const {
  const std::lock_guard lock(mutex_);
  return !is_final(facts_.state) && (is_dialled() || facts_.was_connected);
}

bool EndpointCore::takes_calls() const {
  const std::lock_guard lock(mutex_);
  return facts_.state == State::connected && !facts_.refusal && !facts_.winding_down;
}

void EndpointCore::note_change() noexcept {
  changed_.notify();
  if (const auto watcher = setup_.watcher.lock()) watcher->wake();
}

void EndpointCore::wind_down(const Error& why) noexcept {
  {
    const std::lock_guard lock(mutex_);
    if (facts_.winding_down) return;
    facts_.winding_down = why;
  }
  wind_down_asked_.post(shared_from_this());
  note_change();
}

void EndpointCore::close(Linger linger) noexcept {
  const std::lock_guard lock(mutex_);
  if (!is_final(facts_.state)) facts_.state = State::closing;
  refuse_locked(make_error(Errc::closed, [&] {
    return fmt::format("the endpoint to {} was closed", peer_title(facts_.name, *facts_.address));
  }));
  if (linger) linger_ = std::min(linger_.value_or(forever), *linger);
  closes_while_progress_ |= !linger;
  close_asked_.post(shared_from_this());
}

void EndpointCore::set_peer(std::string address, const Greeting& greeting) {
  const std::lock_guard lock(mutex_);
  facts_.address = std::make_shared<const std::string>(std::move(address));
  facts_.name = greeting.name;
  facts_.instance = greeting.instance;
  facts_.max_message_bytes = greeting.max_message_bytes;
}

void EndpointCore::note_outage(std::string cause) {
  const std::lock_guard lock(mutex_);
  facts_.last_outage = std::move(cause);
}

void EndpointCore::set_protection(const Handshake& handshake) {
  const std::lock_guard lock(mutex_);
  facts_.identity = handshake.identity();
  facts_.binding = handshake.channel_binding();
  facts_.encrypted = handshake.seals_frames();
}

void EndpointCore::report(State state) {
  if (!is_final(state)) {
    const std::lock_guard lock(mutex_);
    facts_.was_connected |= state == State::connected;
    if (facts_.state != State::closing) facts_.state = state;
  }
  note_change();
  if (untold_.size() == untold_.capacity()) untold_.pop_back();
  untold_.push_back(state);
  loop_->defer(tell_, shared_from_this());
}

void EndpointCore::tell_observers() {
  for (const State state : std::exchange(untold_, {}))
    observers_.tell(loop_->context(), Endpoint(shared_from_this()), state);
  std::unique_lock lock(mutex_);
  if (!is_final(facts_.state)) return;
  const auto callers = std::exchange(callers_to_tell_, {});
  lock.unlock();
  for (const auto& weak : callers)
    if (const auto caller = weak.lock()) caller->on_endpoint_ended();
}

void EndpointCore::refuse_sends(const Error& why) {
  const std::lock_guard lock(mutex_);
  refuse_locked(why);
}

void EndpointCore::refuse_locked(const Error& why) {
  if (facts_.refusal) return;
  facts_.refusal = why;
  for (const Listed& each : outboxes_)
    if (const auto outbox = each.is_ours ? each.outbox.lock() : nullptr) outbox->refuse(why);
}

void EndpointCore::set_ended(State state, const Error& why) noexcept {
  {
    const std::lock_guard lock(mutex_);
    facts_.state = state;
    if (state == State::failed) facts_.error = why;
    facts_.refusal = why;
    for (const Listed& each : std::exchange(outboxes_, {}))
      if (const auto outbox = each.is_ours ? each.outbox.lock() : nullptr) outbox->mark_ended(why);
  }
  note_change();
}

}  // namespace verbline::VERBLINE_ABI::detail
