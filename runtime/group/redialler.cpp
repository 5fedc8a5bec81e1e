#include "runtime/group/redialler.hpp"

#include "base/failure.hpp"
#include "runtime/protocol/backoff.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

constexpr Backoff kRedialBackoff{16ms, 2s};

}  // namespace

void Redialler::dial(EndpointTable& endpoints, Loop& loop, const std::weak_ptr<Routine>& watcher) {
  dial_.thread = loop.index();
  dialled_at_ = loop.context().platform->now();
  endpoint_ = endpoints.connect(dial_, watcher);
}

TimePoint Redialler::review(EndpointTable& endpoints, Loop& loop, const std::weak_ptr<Routine>& watcher) {
  if (endpoint_) {
    const std::optional<Error> why = endpoint_->why_no_calls();
    if (!why) return kNever;
    rest(loop, *why);
  }
  if (loop.now() < dial_at_) return dial_at_;
  try {
    dial(endpoints, loop, watcher);
    return kNever;
  } catch (const Error& error) {
    rest(loop, error);
    return dial_at_;
  }
}

// The pause grows while endpoints keep ending soon after they were dialled. A server that was asked to drain
// is not failing, however often that happens.
void Redialler::rest(Loop& loop, const Error& why) noexcept {
  const bool drained = endpoint_ && endpoint_->fact(&EndpointCore::Facts::winding_down);
  endpoint_.reset();
  last_failure_ = why;
  brief_lives_ = drained || loop.now() - dialled_at_ > kRedialBackoff.longest ? 0 : brief_lives_ + 1;
  std::byte random{};
  loop.context().platform->fill_random({&random, 1});
  dial_at_ = loop.now() + jittered(kRedialBackoff.pause(brief_lives_), random);
}

std::string Redialler::trouble() const {
  if (endpoint_ && endpoint_->fact(&EndpointCore::Facts::state) == State::recovering)
    return fmt::format("{} is recovering", peer_place(Endpoint(endpoint_)));
  return last_failure_ ? last_failure_->what() : fmt::format("{} has not answered yet", address());
}

}  // namespace verbline::VERBLINE_ABI::detail
