// The half of OutboxState that follows its channel: confirmation, closing, and telling the application.
#include "base/failure.hpp"
#include "runtime/channel/receiving/inlet.hpp"
#include "runtime/channel/sending/outbox_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The old one is destroyed without the lock.
template <class Held>
void OutboxState::replace(std::shared_ptr<Held>& place, Held callback) {
  auto other = callback ? std::make_shared<Held>(std::move(callback)) : nullptr;
  const std::lock_guard lock(mutex_);
  place.swap(other);
}

Error OutboxState::error_for(const Error& cause) const noexcept {
  return make_error(cause.errc(), [&] { return fmt::format("{}: {}", spec_.operation, cause.what()); });
}

void OutboxState::refuse(const Error& why) {
  std::unique_lock lock(mutex_);
  if (!error_) error_ = error_for(why);
  producer.attention.fetch_or(ProducerCursor::kRefusing);
  lock.unlock();
  changed_.notify();
}

std::optional<Error> OutboxState::error() const {
  if (inherited()) return inherited_error();
  const std::lock_guard lock(mutex_);
  if (!ended_ && confirmed() != producer.published) return std::nullopt;
  note_told();
  return error_;
}

std::optional<Error> OutboxState::why_closed() const {
  if (inherited()) return inherited_error();
  const std::lock_guard lock(mutex_);
  note_told();
  return error_;
}

void OutboxState::note_told() const {
  if (!error_) return;
  told_ = error_->errc();
  if (ended_) context_.losses.on_told(loss_);
}

void OutboxState::note_told_otherwise() {
  const std::lock_guard lock(mutex_);
  was_told_otherwise_ = true;
  if (ended_) context_.losses.on_told(loss_);
}

// An opener that has finished may never look at its stream again. For any other, a stream that its reader has
// ended has lost nothing that was wanted, and one that broke earlier has told whoever used it.
bool OutboxState::is_loss(const Error& why) const {
  const Errc errc = why.errc();
  if (told_ == errc || cancelled_ || was_told_otherwise_) return false;
  if (owes_delivery) return true;
  if (spec_.kind != Kind::stream) return spec_.kind == Kind::messages;
  return context_.shutting_down && errc != Errc::mailbox_closed && errc != Errc::remote_error &&
         errc != Errc::cancelled && errc != Errc::peer_closed;
}

std::uint64_t OutboxState::seal() {
  const std::lock_guard lock(mutex_);
  if (!sealed_at_) sealed_at_ = producer.published.load();
  return *sealed_at_;
}

void OutboxState::mark_ended(const Error& why) {
  {
    const std::lock_guard lock(mutex_);
    if (ended_) return;
    publish_confirmed();
    error_ = error_for(why);
    producer.attention.fetch_or(ProducerCursor::kRefusing);
    if (!sealed_at_) sealed_at_ = producer.published.load();
    if (*sealed_at_ > confirmed() && is_loss(why))
      context_.losses.add(loss_, *sealed_at_ - confirmed(), *error_);
    ended_ = true;
  }
  changed_.notify();
}

void OutboxState::end(const Error& why) {
  mark_ended(why);
  end_turn();
  std::unique_lock lock(mutex_);
  const std::list<OutgoingLarge> unsent = std::exchange(larges_, {});
  lock.unlock();
  ask(kNotify);
}

void OutboxState::join(std::shared_ptr<Succession> succession) noexcept {
  succession_ = std::move(succession);
}

void OutboxState::end_turn() noexcept {
  if (succession_ && !std::exchange(turn_is_over_, true)) succession_->on_done(turn_);
}

OutgoingLarge OutboxState::take_large() {
  const std::lock_guard lock(mutex_);
  OutgoingLarge large = std::move(larges_.front());
  larges_.pop_front();
  return large;
}

void OutboxState::begin_trimming() {
  queue_.free_spares();
  if ((producer.attention & ProducerCursor::kUnfenced) != 0) return;
  producer.attention.fetch_or(ProducerCursor::kTrimming);
  loop_->note_flags_set();
}

// A writer that begins after the fence sees the flag, and takes the lock before it touches the queue.
void OutboxState::trim() {
  loop_->fence();
  const std::lock_guard lock(mutex_);
  if ((producer.attention & ProducerCursor::kTrimming) != 0 && !producer.writing &&
      producer.published == confirmed())
    queue_.free_segments();
}

void OutboxState::set_link(std::size_t frame_room, Scheme scheme) {
  scheme_ = scheme;
  frame_room_ = spec_.format.stride != 0 && spec_.format.stride <= frame_room / 16
                    ? frame_room - frame_room % spec_.format.stride
                    : frame_room;
  if (loop_->manual()) producer.limit = producer.cursor;  // so that the next send sees them
}

// A Buffer's `released` runs before its message is seen to be confirmed.
void OutboxState::set_confirmed(std::uint64_t messages, std::uint64_t bytes) {
  latest_confirmed_ = {messages, bytes};
  if (!loop_->holds_releases()) publish_confirmed();
}

void OutboxState::publish_confirmed() {
  confirmed_bytes_.store(latest_confirmed_.second, std::memory_order_release);
  confirmed_.store(latest_confirmed_.first, std::memory_order_release);
}

bool OutboxState::waits_for_confirmation() const {
  const std::uint64_t carried = full_at_carried_;
  return carried - std::min<std::uint64_t>(carried, confirmed_bytes_) >= max_unconfirmed_bytes_;
}

bool OutboxState::has_paused_senders() const {
  const std::lock_guard lock(mutex_);
  return !paused_.empty();
}

void OutboxState::notify() {
  publish_confirmed();
  const bool last_time = ended_;
  const bool has_room = refusing() || room_at({full_at_queued_, full_at_carried_}) != 0;
  if (has_room) room_wanted_ = false;
  changed_.notify();
  if (has_room) report_room();
  report_confirmed();
  if (loop_->is_borrowed() && has_callbacks_) return notify_soon();  // one was set just now
  if (last_time && !loop_->is_borrowed())
    drop_callbacks();  // they may hold the handle that would otherwise drop them
}

void OutboxState::report_room() {
  std::unique_lock lock(mutex_);
  const auto paused = std::exchange(paused_, {});
  const auto callback =
      on_writable_ && !loop_->is_borrowed() && writable_owed_.exchange(false) ? on_writable_ : nullptr;
  lock.unlock();
  paused.resume();
  if (!callback) return;
  if (const CallbackGate::Entry entry(callbacks_, false); entry)
    context_.guard("an on_writable callback", *callback);
}

void OutboxState::report_confirmed() {
  const std::uint64_t messages = confirmed();
  std::unique_lock lock(mutex_);
  if (!on_confirmed_ || loop_->is_borrowed() || (messages == reported_confirmed_ && ended_ == reported_end_))
    return;
  reported_confirmed_ = messages;
  reported_end_ = ended_;
  const auto callback = on_confirmed_;
  lock.unlock();
  if (const CallbackGate::Entry entry(callbacks_, false); entry)
    context_.guard("an on_confirmed callback", [&] { (*callback)(messages); });
}

void OutboxState::on_writable(PlainFunction<> callback) {
  refuse_if_inherited();
  has_callbacks_ = true;
  replace(on_writable_, std::move(callback));
  if (writable_owed_ || ended_) ask(kNotify);
}

void OutboxState::on_confirmed(PlainFunction<std::uint64_t> callback) {
  refuse_if_inherited();
  has_callbacks_ = true;
  replace(on_confirmed_, std::move(callback));
  ask(kNotify);
}

void OutboxState::end_callbacks() noexcept {
  callbacks_.close();
  drop_callbacks();
}

void OutboxState::drop_callbacks() noexcept {
  replace(on_writable_, {});
  replace(on_confirmed_, {});
}

void OutboxState::cancel() noexcept {
  cancelled_ = true;
  refuse(make_error(Errc::cancelled, [] { return kCancelledHere; }));
  ask(kCancelled);
}

void OutboxState::on_handle_destroyed() noexcept {
  end_callbacks();
  if (spec_.kind == Kind::stream && !refusing()) cancel();
  has_handle = false;
  changed_.notify();
  if (succession_) succession_->on_handle_destroyed(turn_);
  ask(kHandleDestroyed);
}

}  // namespace verbline::VERBLINE_ABI::detail
