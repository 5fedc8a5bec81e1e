#include "runtime/channel/receiving/directory.hpp"

#include "base/failure.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {

void check_mailbox_name(std::string_view name) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    throw errorf(Errc::bad_config, "the mailbox name {} must be 1 to {} bytes long", quote(name),
                 kMaxNameBytes);
  }
}

void Directory::add(const std::shared_ptr<MailboxState>& mailbox) {
  const std::string& name = mailbox->spec().name;
  std::shared_ptr<MailboxState> existing;  // may be the last reference, so it outlives the lock
  const std::lock_guard lock(mutex_);
  if (closed_) throw errorf(Errc::closed, "cannot open mailbox {}: the runtime has shut down", quote(name));
  existing = find(name);
  if (existing) {
    throw errorf(
        Errc::mailbox_exists,
        "cannot open mailbox {}: this runtime already has one of that name; close it or choose another",
        quote(name));
  }
  mailboxes_[name] = mailbox;
  if (mailboxes_.size() >= sweep_at_) {
    std::erase_if(mailboxes_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * mailboxes_.size() + 64;
  }
  if (auto waiting = waiters_.extract(name))
    for (auto& [ticket, added] : waiting.mapped()) added();
}

std::shared_ptr<MailboxState> Directory::find(const std::string& name) const {
  const auto entry = mailboxes_.find(name);
  auto mailbox = entry == mailboxes_.end() ? nullptr : entry->second.lock();
  return mailbox && !mailbox->closed() ? mailbox : nullptr;
}

std::shared_ptr<MailboxState> Directory::find_or_wait(const std::string& name, std::uint64_t& ticket,
                                                      Task added) {
  const std::lock_guard lock(mutex_);
  auto mailbox = find(name);
  if (ticket == 0) ticket = ++tickets_;
  if (!mailbox) waiters_[name].emplace(ticket, std::move(added));
  return mailbox;
}

void Directory::stop_waiting(const std::string& name, std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto waiting = waiters_.find(name);
  if (waiting == waiters_.end()) return;
  waiting->second.erase(ticket);
  if (waiting->second.empty()) waiters_.erase(waiting);
}

std::vector<std::shared_ptr<MailboxState>> Directory::all() const {
  std::vector<std::shared_ptr<MailboxState>> open;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, weak] : mailboxes_)
    if (auto mailbox = find(name)) open.push_back(std::move(mailbox));
  return open;
}

// Looks only at its neighbours in the alphabet, since a peer chooses how often this is done.
std::string Directory::names_like(const std::string& wanted) const {
  constexpr int kNeighbours = 32;
  constexpr std::size_t kMostNames = 3;
  std::vector<std::pair<std::ptrdiff_t, std::string_view>> names;  // by what they share with it at both ends
  const std::lock_guard lock(mutex_);
  auto next = mailboxes_.lower_bound(wanted);
  for (int step = 0; step < kNeighbours && next != mailboxes_.begin(); ++step) --next;
  for (int step = 0; step < 2 * kNeighbours && next != mailboxes_.end(); ++step, ++next) {
    const std::string& name = next->first;
    const auto head = std::mismatch(name.begin(), name.end(), wanted.begin(), wanted.end()).first;
    const auto tail = std::mismatch(name.rbegin(), name.rend(), wanted.rbegin(), wanted.rend()).first;
    if (name != kProbeMailbox && name != wanted && !next->second.expired())
      names.emplace_back((name.begin() - head) + (name.rbegin() - tail), name);
  }
  std::sort(names.begin(), names.end());
  names.resize(std::min(names.size(), kMostNames));
  return joined(names, ", ", [](const auto& each) { return quote(each.second); });
}

// Nothing changes the table any more, so this needs no lock.
template <class Visit>
void Directory::for_each_once_closed(Visit visit) const {
  for (const auto& [name, weak] : mailboxes_)
    if (const auto mailbox = weak.lock()) visit(*mailbox);
}

void Directory::finish_handlers(TimePoint deadline) noexcept {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }
  for_each_once_closed([](MailboxState& mailbox) { mailbox.begin_finishing(); });
  for_each_once_closed([&](MailboxState& mailbox) { mailbox.finish(deadline); });
  for_each_once_closed([](MailboxState& mailbox) { mailbox.on_handlers_finished(); });
}

void Directory::close_all() noexcept {
  for_each_once_closed([](MailboxState& mailbox) { mailbox.close_for_shutdown(); });
}

}  // namespace verbline::VERBLINE_ABI::detail
