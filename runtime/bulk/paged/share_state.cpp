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

std::shared_ptr<ShareState> ShareTable::add(Loop& loop, Buffer memory, Permit permit) {
  const std::uint64_t size = memory.size();
  auto share = std::make_shared<ShareState>(loop, shared_from_this(), std::move(memory), permit);
  const std::lock_guard lock(mutex_);
  if (shares_.size() >= kMaxShares) {
    throw errorf(Errc::out_of_memory,
                 "share: the endpoint already has {} Shares; destroy some, or share one large Buffer",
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
    return Error(
        Errc::refused,
        "the RemoteMemory is empty or forged, or was shared through another endpoint; use it with the "
        "endpoint whose other side called share()");
  }
  if (found != shares_.end()) return found->second;
  return Error(Errc::revoked, "its Share has been revoked or destroyed, or never existed");
}

void ShareState::revoke(PlainFunction<> done) {
  if (done) when_complete(std::move(done));
  on_handle_destroyed();
}

void ShareState::on_handle_destroyed() noexcept {
  if (revoked_.exchange(true)) return;
  table_->remove(name.share);
  poke();
}

Buffer ShareState::join(User& user) {
  users_.push_back(user);
  return memory_;
}

void ShareState::leave(User& user) noexcept {
  user.unlink();
  if (revoked() && users_.empty()) poke();
}

void ShareState::on_poked() noexcept {
  for (User& user : users_) loop_->schedule(user.review);
  if (!users_.empty()) return;
  std::unique_lock lock(mutex_);
  Buffer memory = std::exchange(memory_, {});
  lock.unlock();
  memory = {};
  complete();
}

}  // namespace verbline::VERBLINE_ABI::detail
