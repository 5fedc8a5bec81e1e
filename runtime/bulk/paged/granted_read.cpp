#include "runtime/bulk/paged/granted_read.hpp"

#include "base/probe.hpp"
#include "runtime/bulk/paged/grant.hpp"

namespace verbline::VERBLINE_ABI::detail {

bool GrantedRead::begin(const std::shared_ptr<GrantedRead>& read,
                        const std::shared_ptr<TransferState>& handle, TransferState::Order& order) {
  read->routes = read->grant_.keys();
  read->parts.push_back(std::move(order.memory));
  read->extents = std::move(order.extents);
  read->rewind();
  read->size_class = size_class_of(order.bytes);
  read->cpu_access = Storage::cpu_access(read->parts.front());
  if (read->links_.reads.start(read) != Route::State::ready) {
    read->give_back(order);
    return false;
  }
  VERBLINE_PROBE("grant.used");
  read->self_ = read;
  read->handle_ = handle;
  read->record_ = order.record;
  read->bytes_ = order.bytes;
  handle->serve_with(read->review_);
  return true;
}

void GrantedRead::give_back(TransferState::Order& order) noexcept {
  order.memory = std::move(parts.front());
  order.extents = std::move(extents);
  parts.clear();
}

void GrantedRead::stop(const Error& why) noexcept {
  if (failure_) return;
  failure_ = why;
  links_.reads.abandon(*this);
  links_.loop().schedule(review_);
}

void GrantedRead::on_read(Fetch& /*fetch*/, std::size_t bytes) {
  links_.loop().counters.paged_bytes_read.add(bytes);
  if (bytes != 0) ++links_.counters.progress;
  if (!reads_in_flight()) links_.loop().schedule(review_);
}

void GrantedRead::review() noexcept {
  if (!failure_ && handle_->cancelled()) stop(TransferState::cancellation());
  if (!reads_in_flight() && (failure_ || !has_pieces())) finish();
}

void GrantedRead::on_link_retired() noexcept {
  if (failure_) return finish();
  VERBLINE_PROBE("grant.left");
  TransferState::Order order{record_, {}, {}, bytes_};
  give_back(order);
  events = nullptr;
  review_.unlink();
  const std::shared_ptr<GrantedRead> self = std::move(self_);
  grant_.start_over(*this, std::exchange(handle_, {}), std::move(order));
}

void GrantedRead::finish() noexcept {
  const std::shared_ptr<TransferState> handle = std::move(handle_);
  std::shared_ptr<GrantedRead> self = std::move(self_);
  if (failure_) events = nullptr;
  review_.unlink();
  parts.clear();
  exact_pins = {};
  handle->finish(failure_);
  grant_.leave(*this, failure_ ? nullptr : std::move(self));
}

}  // namespace verbline::VERBLINE_ABI::detail
