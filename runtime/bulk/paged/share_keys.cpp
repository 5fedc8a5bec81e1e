#include "runtime/bulk/paged/share_keys.hpp"

#include "base/probe.hpp"
#include "runtime/bulk/paged/paged_transfers.hpp"

namespace verbline::VERBLINE_ABI::detail {

ShareKeys::ShareKeys(PagedTransfers& table, Links& links, std::shared_ptr<ShareState> share)
    : table_(table), links_(links), share_(std::move(share)), keys_(std::make_shared<Keys>()) {
  if (!share_->lives_on(links_.loop())) user_.wake = woken_.waker();
  std::optional<Buffer> memory = share_->join(user_);
  memory ? void(keys_->memory = std::move(*memory)) : keys_.reset();
}

// Its links have been retired, and with them its windows.
ShareKeys::~ShareKeys() {
  if (keys_) keys_->exact = {};
  keys_.reset();
  share_->leave(user_);
}

bool ShareKeys::can_have_window(const Buffer& memory, const Rail& rail) {
  const std::shared_ptr<MemoryRange> range = Storage::range_of(memory);
  return rail.domain && !rail.sealed && range && range->takes_windows() && memory.size() != 0 &&
         memory.size() <= rail.domain->largest_window();
}

Context::Pinned::Status ShareKeys::find(const Rail& rail, bool for_grant, RemoteWaker& waker,
                                        KeysRecord::Part& found) {
  using Status = Context::Pinned::Status;
  if (!keys_) return Status::impossible;
  Slot& slot = keys_->slots[place_of(rail.id)];
  if (slot.rail != rail.id) slot = {rail.id};
  const Status status = find_window(slot, rail, waker);
  if (status == Status::impossible && !for_grant)
    return find_keys(links_.loop().context(), rail, keys_->memory, 0, 0, keys_->exact, waker, found);
  if (status != Status::ready) return status;
  const std::shared_ptr<MemoryWindow>& window = slot.opening->window;
  if (for_grant && !slot.is_granted) {
    slot.is_granted = share_->granted.add(window);
    if (!slot.is_granted) return Status::impossible;
  }
  if (!std::exchange(slot.is_bound, true)) rail.link->bind(window);
  found = {reinterpret_cast<std::uintptr_t>(keys_->memory.data()), window->remote_key};
  return Status::ready;
}

Context::Pinned::Status ShareKeys::find_window(Slot& slot, const Rail& rail, RemoteWaker& waker) {
  using Status = Context::Pinned::Status;
  Context& context = links_.loop().context();
  if (slot.is_impossible || !can_have_window(keys_->memory, rail)) return Status::impossible;
  if (!slot.opening) {
    const Status pinned =
        rail.pin(context, keys_->memory, Access::read_target, [&] { return waker.waker(); }).status;
    slot.is_impossible = pinned == Status::impossible;
    if (pinned != Status::ready) return pinned;
    const auto opening = std::make_shared<Opening>();
    context.platform->offload(Chore::memory, [opening, memory = keys_->memory, domain = rail.domain,
                                              wake = woken_.waker()]() mutable {
      if_memory_allows([&] {
        opening->window = Storage::range_of(memory)->open_window(*domain, {memory.data(), memory.size()});
      });
      memory = {};
      opening->done = true;
      wake();
    });
    slot.opening = opening;
  }
  if (slot.opening->done) return slot.opening->window ? Status::ready : Status::impossible;
  waiters_.push_back(waker.waker());
  return Status::pending;
}

void ShareKeys::remove_user() noexcept {
  if (--users_ == 0) links_.loop().schedule(review_);
}

void ShareKeys::on_link_retired() noexcept {
  if (keys_) keys_->slots = {};
  links_.loop().schedule(review_);
}

bool ShareKeys::holds_keys() const {
  return keys_ && (!keys_->exact.empty() ||
                   any_of(keys_->slots, [](const Slot& slot) { return slot.opening != nullptr; }));
}

// A window that is still being opened holds the memory, so that is waited for.
void ShareKeys::review() {
  for (Task& waiter : std::exchange(waiters_, {})) waiter();
  if (users_ != 0 || (have_ended_ && !*have_ended_)) return;
  if (!holds_keys()) return table_.remove_keys(*share_);
  if (!share_->revoked() ||
      any_of(keys_->slots, [](const Slot& slot) { return slot.opening && !slot.opening->done; }))
    return;
  VERBLINE_PROBE("isolation.keys_ended");
  const auto have_ended = std::make_shared<std::atomic<bool>>(false);
  Task wake = woken_.waker();
  links_.loop().context().platform->offload(
      Chore::memory, [keys = std::move(keys_), have_ended, wake = std::move(wake)]() mutable {
        for (const Slot& slot : keys->slots)
          if (slot.opening && slot.opening->window) slot.opening->window->close();
        keys.reset();
        *have_ended = true;
        wake();
      });
  have_ended_ = have_ended;
}

}  // namespace verbline::VERBLINE_ABI::detail
