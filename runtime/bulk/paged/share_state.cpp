#include "runtime/bulk/paged/share_state.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

std::uint64_t random_name(Platform& platform) {
  std::uint64_t name = 0;
  while (name == 0) platform.fill_random(std::as_writable_bytes(std::span(&name, 1)));
  return name;
}

}  // namespace

ShareTable::ShareTable(Platform& platform) : name_(random_name(platform)) {}

std::shared_ptr<ShareState> ShareTable::add(Loop& loop, Buffer memory, Permit permit, Admit admit) {
  if (permit != Permit::read && permit != Permit::write && permit != Permit::read_write)
    throw Error(Errc::bad_config, "share: the Permit must be read, write or read_write");
  const std::uint64_t size = memory.size();
  auto share =
      std::make_shared<ShareState>(loop, shared_from_this(), std::move(memory), permit, std::move(admit));
  const std::lock_guard lock(mutex_);
  if (shares_.size() >= kMaxShares) {
    throw errorf(
        Errc::out_of_memory,
        "share: the endpoint or runtime already has {} Shares; destroy some, or share one large Buffer",
        kMaxShares);
  }
  do {
    share->name = {name_, random_name(*loop.context().platform), size};
  } while (!shares_.try_emplace(share->name.share, share).second);
  return share;
}

void ShareTable::remove(std::uint64_t share) noexcept {
  const std::lock_guard lock(mutex_);
  shares_.erase(share);
}

std::variant<std::shared_ptr<ShareState>, Error> ShareTable::find(const ShareName& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = shares_.find(name.share);
  if (name.endpoint != name_ || (found != shares_.end() && found->second->name.size != name.size)) {
    return Error(Errc::refused,
                 "the RemoteMemory is empty or forged, or was shared by another runtime or through another "
                 "endpoint; use it with the "
                 "endpoint whose other side called share()");
  }
  if (found != shares_.end()) return found->second;
  return Error(Errc::revoked, "its Share has been revoked or destroyed, or never existed");
}

void ShareState::revoke(PlainFunction<> done) {
  if (done) when_complete(std::move(done));
  begin_revoking();
}

void ShareState::on_handle_destroyed() noexcept {
  begin_revoking();
  if (has_admit && admit_gate_.close()) admit_ = nullptr;
}

void ShareState::begin_revoking() noexcept {
  const bool was_revoked = revoked_.exchange(true);
  granted.close();
  if (was_revoked) return;
  table_->remove(name.share);
  poke();
}

std::optional<Buffer> ShareState::join(User& user) {
  const std::lock_guard lock(mutex_);
  if (revoked()) return std::nullopt;
  users_.push_back(user);
  return memory_;
}

void ShareState::leave(User& user) noexcept {
  std::unique_lock lock(mutex_);
  user.unlink();
  const bool was_last = revoked() && users_.empty();
  lock.unlock();
  if (was_last) poke();
}

bool ShareState::admits(const Endpoint& peer) noexcept {
  bool admitted = false;
  const std::lock_guard lock(admit_mutex_);
  const CallbackGate::Entry entry(admit_gate_, false);
  if (entry && !revoked()) loop_->context().guard("the `admit` of a Share", [&] { admitted = admit_(peer); });
  if (entry.closed_from_inside()) admit_ = nullptr;
  return admitted;
}

void ShareState::on_poked() noexcept {
  std::unique_lock lock(mutex_);
  for (User& user : users_) user.wake ? user.wake() : loop_->schedule(user.review);
  if (!users_.empty() || is_unpinning_) return;
  Buffer memory = std::exchange(memory_, {});
  lock.unlock();
  std::shared_ptr<MemoryRange> range = Storage::range_of(memory);
  memory = {};
  if (range.use_count() == 1 && range->is_pinned() && unpin_on_helper(std::move(range))) return;
  range.reset();
  complete();
}

// The Share was the last user of its registration, whose keys must be dead before the revoke is done.
bool ShareState::unpin_on_helper(std::shared_ptr<MemoryRange> range) noexcept try {
  range->free_in_place();
  if (loop_->remote().closed()) return false;
  is_unpinning_ = true;
  loop_->context().platform->offload(Chore::memory,
                                     [this, alive = shared_from_this(), range = std::move(range)]() mutable {
                                       range.reset();
                                       is_unpinning_ = false;
                                       poke();
                                     });
  return true;
} catch (const std::bad_alloc&) {
  is_unpinning_ = false;
  return false;
}

}  // namespace verbline::VERBLINE_ABI::detail
