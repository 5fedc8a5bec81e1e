#include "runtime/bulk/paged/granted_read.hpp"

#include "base/probe.hpp"
#include "runtime/bulk/paged/grant.hpp"

namespace verbline::VERBLINE_ABI::detail {

void GrantedRead::prepare(TransferState::Order order) {
  routes = grant_.keys();
  cpu_access = Storage::cpu_access(order.memory);
  parts.push_back(std::move(order.memory));
  extents = std::move(order.extents);
  rewind();
  size_class = size_class_of(order.bytes);
  record_ = order.record;
  bytes_ = order.bytes;
}

void GrantedRead::begin(std::shared_ptr<GrantedRead> self, std::shared_ptr<TransferState> handle) noexcept {
  VERBLINE_PROBE("grant.used");
  self_ = std::move(self);
  handle_ = std::move(handle);
  handle_->serve_with(review_);
  review_soon();
}

void GrantedRead::stop(const Error& why) noexcept {
  if (failure_) return;
  failure_ = why;
  links_.reads.abandon(*this);
  review_soon();
}

void GrantedRead::on_read(Fetch& /*fetch*/, std::size_t bytes) {
  links_.loop().counters.paged_bytes_read.add(bytes);
  if (bytes != 0) ++links_.counters.progress;
  if (!reads_in_flight()) review_soon();
}

void GrantedRead::review() {
  if (!handle_) return;  // a pin for another rail was made after the end
  if (!failure_ && handle_->cancelled()) stop(TransferState::cancellation());
  if (failure_ || !has_pieces()) {
    if (!reads_in_flight()) finish();
  } else if (links_.is_up() && links_.reads.start(self_) == Route::State::impossible) {
    start_over();
  }
}

// None of its READs is in flight.
void GrantedRead::start_over() noexcept {
  if (failure_) return finish();
  VERBLINE_PROBE("grant.left");
  const std::shared_ptr<GrantedRead> self = std::move(self_);
  events = nullptr;
  review_.unlink();
  grant_.start_over(*this, std::exchange(handle_, {}),
                    {record_, std::move(parts.front()), std::move(extents), bytes_});
}

void GrantedRead::finish() noexcept {
  std::shared_ptr<GrantedRead> self = std::move(self_);
  if (failure_) events = nullptr;
  review_.unlink();
  parts.clear();
  exact_pins = {};
  std::exchange(handle_, {})->finish(failure_);
  grant_.leave(*this, failure_ ? nullptr : std::move(self));
}

}  // namespace verbline::VERBLINE_ABI::detail
