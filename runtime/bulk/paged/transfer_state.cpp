#include "runtime/bulk/paged/transfer_state.hpp"
#include "base/probe.hpp"
#include "runtime/bulk/paged/overlap.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

[[noreturn, gnu::cold]] void refuse_extent(std::size_t index, const Extent& extent, std::uint64_t local_bytes,
                                           std::uint64_t remote_bytes) {
  const bool local = !lies_within(extent.local, extent.size, local_bytes);
  throw errorf(Errc::bad_config,
               "extent {} is out of range: {} bytes at offset {} do not fit in the {} of {} bytes", index,
               extent.size, local ? extent.local : extent.remote, local ? "Buffer" : "RemoteMemory",
               local ? local_bytes : remote_bytes);
}

}  // namespace

TransferState::Order TransferState::make_order(Direction direction, Buffer memory, const ShareName& share,
                                               std::span<const Extent> extents) {
  if (extents.size() > kMaxExtents) {
    throw errorf(Errc::bad_config, "it has {} extents, and one transfer takes at most {}; split it",
                 extents.size(), kMaxExtents);
  }
  const std::uint64_t local_bytes = memory.size();
  Order order{{share, 0, 0, direction}, std::move(memory), {}};
  const std::uint64_t remote_bytes = share.size;
  order.extents.assign(extents.data(), extents.data() + extents.size());
  Extent* const first = order.extents.data();
  Extent* end = first;
  std::uint64_t reach = 0;
  std::uint64_t bytes = 0;
  std::uint64_t local_end = UINT64_MAX;  // of the extent before
  std::uint64_t remote_end = 0;
  for (const Extent& given : extents) {
    const auto [local, remote, size] = given;
    if (!lies_within(local, size, local_bytes) || !lies_within(remote, size, remote_bytes))
      refuse_extent(static_cast<std::size_t>(&given - extents.data()), given, local_bytes, remote_bytes);
    if (size == 0) continue;
    bytes += size;
    if (local == local_end && remote == remote_end) {
      end[-1].size += size;
    } else {
      *end++ = direction == Direction::read ? Extent{local, remote, size} : Extent{remote, local, size};
    }
    local_end = local + size;
    remote_end = remote + size;
    reach = std::max(reach, remote_end);
  }
  order.extents.resize(static_cast<std::size_t>(end - first));
  if (const auto offset = first_overlap({first, end})) {
    throw errorf(Errc::bad_config,
                 "two extents land on offset {} of the {}, so one would be lost; give each its own place",
                 *offset, direction == Direction::read ? "Buffer" : "RemoteMemory");
  }
  order.record.reach = reach;
  order.bytes = bytes;
  if (direction == Direction::write) order.record.extents = static_cast<std::uint32_t>(order.extents.size());
  return order;
}

std::string TransferState::operation() const {
  return (direction_ == Direction::read ? "read from " : "write to ") + *peer_;
}

void TransferState::wait(Duration timeout) {
  if (!ended_.wait("Transfer::wait", timeout, [this] { return is_complete(); })) {
    throw errorf(Errc::timed_out, "{}: not done after {}; it is still running, and cancel() ends it",
                 operation(), duration_text(timeout));
  }
  if (error_) throw Error(*error_);
}

void TransferState::on_done(PlainFunction<const std::optional<Error>&> callback) {
  if (!callback) return;
  when_complete([this, callback = std::move(callback)] { callback(error_); });
  loop_->recall();
}

bool TransferState::done() const {
  if (!is_complete()) loop_->recall();
  return is_complete();
}

void TransferState::cancel() noexcept {
  if (!cancelled_.exchange(true) && !is_complete()) poke();
}

void TransferState::set_limits(const TransferOptions& options) {
  if (options.timeout != forever) deadline_ = after(loop_->context().platform->now(), options.timeout);
  if (options.timeout <= Duration::zero()) expire();
  if (options.stop.stop_possible()) on_stop_.emplace(options.stop, Cancel{this});
}

void TransferState::serve_with(Job& review) {
  review_ = &review;
  if (deadline_ != kNever) loop_->start(expiry_, deadline_);
}

Error TransferState::cancellation() {
  VERBLINE_PROBE("transfer.cancelled");
  return make_error(Errc::cancelled, [] { return "it was cancelled"; });
}

void TransferState::expire() noexcept {
  expired_ |= !cancelled_.exchange(true);
  on_poked();
}

void TransferState::on_poked() noexcept {
  if (review_ != nullptr) loop_->schedule(*review_);
}

void TransferState::finish(const std::optional<Error>& cause) noexcept {
  review_ = nullptr;
  expiry_.cancel();
  on_stop_.reset();
  TransferCounters& counters = loop_->context().transfers;
  std::atomic<std::uint64_t>* outcome = &counters.succeeded;
  if (cause) {
    // From wait(), `timed_out` means that it is still running. As a cause it comes from a close that gave up.
    const Errc errc = cause->errc() == Errc::timed_out ? Errc::closed : cause->errc();
    error_ = make_error(errc, [&] { return fmt::format("{}: {}", operation(), cause->what()); });
    if (expired_ && errc == Errc::cancelled) {
      error_ = make_error(Errc::timed_out, [&] {
        return operation() + ": it was not done within TransferOptions::timeout, and has been cancelled";
      });
    }
    outcome = cause->errc() == Errc::revoked ? &counters.revoked : &counters.failed;
    if (cause->errc() == Errc::cancelled) outcome = &counters.cancelled;
  }
  ++*outcome;
  complete();
  ended_.notify();
}

}  // namespace verbline::VERBLINE_ABI::detail
