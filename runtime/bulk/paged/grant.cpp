#include "runtime/bulk/paged/grant.hpp"

#include "base/probe.hpp"
#include "runtime/bulk/paged/paged_transfers.hpp"

namespace verbline::VERBLINE_ABI::detail {

Grant::Grant(PagedTransfers& table, Links& links, std::uint32_t its_id, const ShareName& share)
    : Side(table, links, its_id),
      reader_(std::make_shared<Reader>(links, static_cast<Reader::Owner&>(*this), its_id)) {
  record_ = {share, share.size, 0, Direction::read, true};
  table_.bulk.add(*reader_);
}

// Only the session's end destroys one that is used.
Grant::~Grant() {
  while (is_used()) reads_.front().finish();
}

bool Grant::has_keys() {
  const Fetch::Route* first = reader_->route(0);
  return first != nullptr && first->state == Fetch::Route::State::unpinned;
}

void Grant::read(const std::shared_ptr<TransferState>& handle, TransferState::Order order) {
  const auto next = spare_ ? std::move(spare_) : std::make_shared<GrantedRead>(*this, links_);
  next->prepare(std::move(order));
  reads_.push_back(*next);
  table_.on_granted_read_begun();
  next->begin(next, handle);
}

void Grant::leave(GrantedRead& read, std::shared_ptr<GrantedRead> if_reusable) noexcept {
  read.ListHook<Grant>::unlink();
  spare_ = std::move(if_reusable);
  table_.on_granted_read_ended();
  if (failure_) review_soon();
}

void Grant::start_over(GrantedRead& read, const std::shared_ptr<TransferState>& handle,
                       TransferState::Order order) noexcept {
  leave(read, nullptr);
  handle->add_or_fail([&] { table_.add_side(handle, std::move(order)); });
}

void Grant::halt() noexcept {
  table_.recent_shares.forget(*this, failure_->errc() == Errc::unsupported);
  reader_->halt();
  if (is_used()) VERBLINE_PROBE("grant.reads_stopped");
  for (GrantedRead& read : reads_) read.stop(*failure_);
}

void Grant::on_link_retired() {
  while (is_used()) reads_.front().start_over();
  give_up();
  review_soon();
}

RecentShares::Entry* RecentShares::note_read(const ShareName& name) {
  const auto found = std::ranges::find(entries_, name, &Entry::name);
  if (found != entries_.end()) {
    std::rotate(entries_.begin(), found, found + 1);
    return &entries_.front();
  }
  if (entries_.size() == kMostShares) {
    Grant* const oldest = entries_.back().grant;
    if (oldest != nullptr && oldest->is_used()) return nullptr;
    entries_.pop_back();
    if (oldest != nullptr) oldest->give_up();
  }
  entries_.insert(entries_.begin(), {name});
  return nullptr;
}

void RecentShares::forget(const Grant& grant, bool was_refused) noexcept {
  const auto found = std::ranges::find(entries_, &grant, &Entry::grant);
  if (found == entries_.end()) return;
  was_refused ? void(*found = {found->name, nullptr, true}) : void(entries_.erase(found));
}

}  // namespace verbline::VERBLINE_ABI::detail
