#include "runtime/endpoint/endpoint_core.hpp"

#include "base/failure.hpp"
#include "runtime/mailbox/directory.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

bool is_final(State state) { return state == State::closed || state == State::failed; }

}  // namespace

void EndpointCore::open_channel(ChannelRequest request) {
  check_mailbox_name(request.mailbox);
  const std::lock_guard lock(mutex_);
  if (facts_.refusal) return request.outbox->mark_ended(*facts_.refusal);
  if (const unsigned most = loop_->context().config.max_channels; channels_ >= most) {
    throw errorf(Errc::out_of_memory,
                 "{} at {}: the endpoint already has {} outboxes and callers (a destroyed one counts until "
                 "its messages are taken); reuse them, or raise Config::max_channels",
                 request.outbox->spec().operation, facts_.address, most);
  }
  note_outbox(request.outbox);
  const std::shared_ptr<OutboxState> outbox = request.outbox;
  std::shared_ptr<Succession> succession = request.opener ? nullptr : succession_of(request.mailbox);
  loop_->remote().post([self = shared_from_this(), placed = std::move(request)] { self->place(placed); });
  if (succession) outbox->join(std::move(succession));  // the loop waits for our lock before it places it
  ++channels_;
  ++facts_.unplaced_channels;
}

// Swept only when it would have to grow, since the application may keep any number of ended ones.
void EndpointCore::note_outbox(const std::shared_ptr<OutboxState>& outbox) {
  if (outboxes_.size() == outboxes_.capacity()) {
    std::erase_if(outboxes_, [](const auto& each) { return each.expired(); });
    std::erase_if(successions_, [](const auto& each) { return each.second.expired(); });
    outboxes_.reserve(2 * outboxes_.size());
  }
  outboxes_.push_back(outbox);
}

std::shared_ptr<Succession> EndpointCore::succession_of(const std::string& mailbox) {
  std::weak_ptr<Succession>& known = successions_[mailbox];
  std::shared_ptr<Succession> succession = known.lock();
  if (!succession) known = succession = std::make_shared<Succession>();
  return succession;
}

void EndpointCore::open_stream(const std::shared_ptr<StreamState>& stream, ChannelType type) {
  const std::lock_guard lock(mutex_);
  if (facts_.refusal) {
    stream->out->mark_ended(*facts_.refusal);
    stream->note_peer_gone();
    return stream->end_receiving(*facts_.refusal);
  }
  if (const unsigned most = loop_->context().config.max_streams; streams_ >= most) {
    throw errorf(Errc::out_of_memory,
                 "{} to {}: the endpoint already has {} streams (one counts until both sides have ended it); "
                 "end some, or raise Config::max_streams",
                 stream->title, facts_.address, most);
  }
  note_outbox(stream->out);
  loop_->remote().post([self = shared_from_this(), stream, placed = std::move(type)] {
    self->note_placed();
    self->session != nullptr ? self->session->add_stream(stream, placed) : stream->turn_down(self->refusal());
  });
  ++streams_;
  ++facts_.unplaced_channels;
}

void EndpointCore::on_stream_freed() {
  const std::lock_guard lock(mutex_);
  --streams_;
}

std::shared_ptr<ShareTable> EndpointCore::shares() {
  const std::lock_guard lock(mutex_);
  if (!shares_) shares_ = std::make_shared<ShareTable>(*loop_->context().platform);
  return shares_;
}

std::shared_ptr<TransferState> EndpointCore::begin_transfer(Direction direction, Buffer memory,
                                                            const ShareName& share,
                                                            std::span<const Extent> extents) {
  auto transfer = std::make_shared<TransferState>(*loop_, direction, fact(&Facts::address));
  try {
    Task place = [self = shared_from_this(), transfer,
                  order = TransferState::make_order(direction, std::move(memory), share, extents)]() mutable {
      self->note_placed();
      if (self->session != nullptr) return self->session->add_transfer(transfer, std::move(order));
      order.memory = {};
      transfer->finish(self->refusal());
    };
    const std::lock_guard lock(mutex_);
    if (facts_.refusal) throw Error(*facts_.refusal);
    loop_->remote().post(std::move(place));
    ++facts_.unplaced_channels;
  } catch (const Error& error) {
    transfer->finish(error);
  }
  return transfer;
}

void EndpointCore::note_placed() {
  const std::lock_guard lock(mutex_);
  --facts_.unplaced_channels;
}

void EndpointCore::place(const ChannelRequest& request) {
  note_placed();
  if (session != nullptr) return session->add_channel(request);
  request.turn_down(refusal());
}

void EndpointCore::on_channel_freed() {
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
    throw errorf(Errc::timed_out, "wait_connected: no link to {} after {}; the endpoint is still trying",
                 fact(&Facts::address), duration_text(timeout));
  }
  if (!connected() && is_final(fact(&Facts::state))) throw refusal();
}

bool EndpointCore::is_connected() const {
  const std::lock_guard lock(mutex_);
  if (is_final(facts_.state)) throw Error(*facts_.refusal);
  return facts_.was_connected && (facts_.state == State::connected || facts_.state == State::closing);
}

void EndpointCore::close(Linger linger) noexcept {
  const std::lock_guard lock(mutex_);
  if (!is_final(facts_.state)) facts_.state = State::closing;
  refuse_locked(
      make_error(Errc::closed, [&] { return fmt::format("the endpoint to {} was closed", facts_.address); }));
  if (linger) linger_ = std::min(linger_.value_or(forever), *linger);
  closes_while_progress_ |= !linger;
  close_asked_.post(shared_from_this());
}

void EndpointCore::on_close_asked() {
  std::unique_lock lock(mutex_);
  const Linger linger = std::exchange(linger_, std::nullopt);
  const bool while_progress = std::exchange(closes_while_progress_, false);
  lock.unlock();
  if (session != nullptr && linger) session->close(refusal(), linger);
  if (session != nullptr && while_progress) session->close(refusal(), std::nullopt);
}

void EndpointCore::replace_link() {
  loop_->remote().post([self = shared_from_this()] {
    if (self->session != nullptr) self->session->replace_link();
  });
}

void EndpointCore::set_peer(std::string address, std::string name, std::uint64_t instance) {
  const std::lock_guard lock(mutex_);
  facts_.address = std::move(address);
  facts_.name = std::move(name);
  facts_.instance = instance;
}

void EndpointCore::report(State state) {
  if (!is_final(state)) {
    const std::lock_guard lock(mutex_);
    facts_.was_connected |= state == State::connected;
    if (facts_.state != State::closing) facts_.state = state;
  }
  changed_.notify();
  if (untold_.size() == untold_.capacity()) untold_.pop_back();
  untold_.push_back(state);
  loop_->defer(tell_, shared_from_this());
}

void EndpointCore::tell_observers() {
  for (const State state : std::exchange(untold_, {}))
    observers_.tell(loop_->context(), Endpoint(shared_from_this()), state);
}

void EndpointCore::refuse_sends(const Error& why) {
  const std::lock_guard lock(mutex_);
  refuse_locked(why);
}

void EndpointCore::refuse_locked(const Error& why) {
  if (facts_.refusal) return;
  facts_.refusal = why;
  for (const auto& weak : outboxes_)
    if (const auto outbox = weak.lock()) outbox->refuse(why);
}

void EndpointCore::set_ended(State state, const Error& why) noexcept {
  {
    const std::lock_guard lock(mutex_);
    facts_.state = state;
    if (state == State::failed) facts_.error = why;
    facts_.refusal = why;
    for (const auto& weak : std::exchange(outboxes_, {}))
      if (const auto outbox = weak.lock()) outbox->mark_ended(why);
  }
  changed_.notify();
}

}  // namespace verbline::VERBLINE_ABI::detail
