#include "runtime/stream/stream_state.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr const char* kPeerCancelled = "its Stream was cancelled, or destroyed without finish()";

MailboxState::Spec inbox_spec(const std::string& name, std::uint32_t stride, MailboxOptions options) {
  MailboxState::Spec spec{name, {{}, stride}, std::move(options)};
  if (spec.window_grows) spec.window_bytes = StreamState::kDefaultWindow;
  spec.max_large_bytes = std::max(StreamState::kMostHeld, spec.window_bytes);
  return spec;
}

}  // namespace

StreamState::StreamState(Loop& loop, Endpoint endpoint, std::shared_ptr<QueueArena> arena,
                         std::string_view noun, const std::string& name, std::uint32_t out_stride,
                         std::uint32_t in_stride, MailboxOptions options)
    : title(fmt::format("{} {}", noun, quote(name))),
      out(std::make_shared<OutboxState>(
          loop, std::move(arena),
          OutboxState::Spec{
              "send on " + title, endpoint.id(), {out_stride}, kMostHeld, OutboxState::Kind::stream})),
      in(std::make_shared<QueueMailbox>(loop, inbox_spec(name, in_stride, std::move(options)), title, true)) {
  peer = std::move(endpoint);
  out->set_window(kDefaultWindow);
  in->on_failure_told = [sender = std::weak_ptr(out)] {
    if (const auto outbox = sender.lock()) outbox->note_told_otherwise();
  };
}

void StreamState::finish() {
  out->refuse_if_inherited();
  const Error why(Errc::closed, kFinishedHere);
  {
    const std::lock_guard lock(mutex_);
    finished_ |= !out->refusing();
    out->owes_delivery = finished_ && is_opener;
  }
  end_sending(why);
}

void StreamState::fail(std::string_view reason) {
  out->refuse_if_inherited();
  const Error why(Errc::cancelled, "fail() was called");
  {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = reason.substr(0, kMaxReasonBytes);
  }
  end_sending(why);
  end_receiving(why);
}

void StreamState::cancel() {
  out->refuse_if_inherited();
  const SharedError why = receive_error(Error(Errc::cancelled, kCancelledHere));
  out->cancel();
  in->close_with(why);
  in->drop_unread(why);
}

std::stop_token StreamState::stop_token() {
  out->refuse_if_inherited();
  const std::lock_guard lock(mutex_);
  if (!stop_.stop_possible()) {
    stop_ = std::stop_source();
    if (peer_gone_) stop_.request_stop();
  }
  return stop_.get_token();
}

void StreamState::note_peer_gone() noexcept {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(peer_gone_, true) && stop_.stop_possible())
    out->loop().defer(stop_due_, shared_from_this());
}

void StreamState::end_sending(const Error& why) {
  out->refuse(why);
  out->ask(OutboxState::kFinished);
}

// `closed` would say that the peer had finished, and `timed_out` that more may come.
SharedError StreamState::receive_error(const Error& cause) const noexcept {
  const bool misleads = cause.errc() == Errc::closed || cause.errc() == Errc::timed_out;
  const Errc errc = misleads ? Errc::cancelled : cause.errc();
  return share(make_error(errc, [&] { return fmt::format("receive from {}: {}", title, cause.what()); }));
}

void StreamState::end_receiving(const Error& cause) noexcept { in->close_with(receive_error(cause)); }

FinishRecord StreamState::farewell(const Error& why_sealed) const {
  const std::lock_guard lock(mutex_);
  if (out->is_cancelled()) return {0, Errc::cancelled, kPeerCancelled};
  if (why_sealed.errc() == Errc::too_large) return {0, Errc::remote_error, why_sealed.what()};
  if (finished_) return {};
  return {0, Errc::remote_error, failure_.value_or(why_sealed.what())};
}

ClosedRecord StreamState::why_not_reading() const {
  const std::lock_guard lock(mutex_);
  if (out->is_cancelled()) return {0, 0, Errc::cancelled, kPeerCancelled};
  if (failure_) return {0, 0, Errc::remote_error, *failure_};
  if (finished_) return {0, 0, Errc::mailbox_closed, "its Stream was destroyed"};
  return {0, 0, Errc::cancelled, kPeerCancelled};
}

std::optional<std::string> StreamState::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace verbline::VERBLINE_ABI::detail
