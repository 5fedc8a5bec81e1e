#include "runtime/stream/stream_state.hpp"

#include "base/failure.hpp"

namespace verbline::inline VERBLINE_ABI::detail {
namespace {

MailboxOptions for_one_stream(MailboxOptions options) {
  if (options.window_bytes == MailboxOptions::growing_window)
    options.window_bytes = StreamState::kDefaultWindow;
  options.max_bytes = std::min(options.max_bytes, std::max(StreamState::kMostHeld, options.window_bytes));
  return options;
}

}  // namespace

StreamState::StreamState(Loop& loop, Endpoint endpoint, const std::string& name, std::uint32_t out_stride,
                         std::uint32_t in_stride, MailboxOptions options, Metadata its_metadata)
    : title("stream " + quote(name)),
      out(std::make_shared<OutboxState>(
          loop, OutboxState::Spec{"send on " + title, {out_stride}, kMostHeld, OutboxState::Kind::stream})),
      in(std::make_shared<QueueMailbox>(
          loop, MailboxState::Spec{name, {{}, in_stride}, for_one_stream(std::move(options))}, title,
          false)) {
  metadata = std::move(its_metadata);
  peer = std::move(endpoint);
  out->set_terms(kDefaultWindow, SIZE_MAX);
}

void StreamState::finish() {
  out->refuse_if_inherited();
  const Error why(Errc::closed, "it was finished");
  {
    const std::lock_guard lock(mutex_);
    finished_ |= !out->refusing();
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

void StreamState::end_sending(const Error& why) {
  out->refuse(why);
  out->ask(OutboxState::kHandleDestroyed);
}

// `closed` would say that the peer had finished, and `timed_out` that more may come.
void StreamState::end_receiving(const Error& cause) noexcept {
  const bool misleads = cause.errc() == Errc::closed || cause.errc() == Errc::timed_out;
  const Errc errc = misleads ? Errc::cancelled : cause.errc();
  in->close_with(
      share(make_error(errc, [&] { return fmt::format("receive from {}: {}", title, cause.what()); })));
}

FinishRecord StreamState::farewell(const Error& why_sealed) const {
  const std::lock_guard lock(mutex_);
  if (finished_ && why_sealed.errc() != Errc::too_large) return {};
  if (failure_) return {0, Errc::remote_error, *failure_};
  return {
      0, Errc::remote_error,
      why_sealed.errc() == Errc::too_large ? why_sealed.what() : "the Stream was destroyed without finish()"};
}

std::optional<std::string> StreamState::failure() const {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace verbline::detail
