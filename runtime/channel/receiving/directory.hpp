#pragma once
#include <vector>

#include "runtime/channel/receiving/mailbox_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Every runtime has this mailbox of strings, which discards them: verbline-doctor sends to it.
inline constexpr std::string_view kProbeMailbox = "verbline.probe";

// Throws bad_config unless `name` can name a mailbox.
void check_mailbox_name(std::string_view name);

// A runtime's open mailboxes by name. Thread-safe.
class Directory : Immovable {
 public:
  // Throws mailbox_exists, or closed after finish_handlers().
  void add(const std::shared_ptr<MailboxState>&);
  // The mailbox; or null, and then `added` runs, on any thread, when one of that name is added. The `ticket`
  // begins as 0, and names that wait.
  std::shared_ptr<MailboxState> find_or_wait(const std::string& name, std::uint64_t& ticket, Task added);
  void stop_waiting(const std::string& name, std::uint64_t ticket);

  std::vector<std::shared_ptr<MailboxState>> all() const;
  std::string names_like(const std::string&) const;  // a few, quoted, for whoever misspelt one
  // Handlers take no more messages, and run those that they have until the deadline.
  void finish_handlers(TimePoint deadline) noexcept;
  void close_all() noexcept;  // afterwards

 private:
  template <class Visit>
  void for_each_once_closed(Visit) const;
  std::shared_ptr<MailboxState> find(const std::string& name) const;

  mutable std::mutex mutex_;
  std::map<std::string, std::weak_ptr<MailboxState>> mailboxes_;
  std::map<std::string, std::map<std::uint64_t, Task>> waiters_;  // by name, and then in order
  std::uint64_t tickets_ = 0;
  std::size_t sweep_at_ = 64;
  bool closed_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
