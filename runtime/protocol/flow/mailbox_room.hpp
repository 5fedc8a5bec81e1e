#pragma once
#include <boost/intrusive/set.hpp>
#include <cstdint>

#include "base/list.hpp"
#include "verbline/detail/interface.hpp"

namespace verbline::VERBLINE_ABI::detail {

inline constexpr std::uint64_t kFirstWindowBytes = 16 << 10;

// Shares a mailbox's max_bytes among three uses: windows beyond the first, large messages, and what senders
// that have gone left unread. No call allocates. Its user locks it, and tells each take_changed() sender.
class MailboxRoom : Immovable {
  struct ForWindow;
  struct ForLarge;
  struct Changed;
  template <class Tag>
  using LineHook =
      boost::intrusive::set_base_hook<boost::intrusive::tag<Tag>,
                                      boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

 public:
  // The books of one sender. Once it has asked for anything, it must leave() before it is destroyed.
  class Account : public LineHook<ForWindow>,
                  public LineHook<ForLarge>,
                  public ListHook<Account>,
                  public ListHook<Changed> {
    friend MailboxRoom;

    std::uint64_t window_ = 0;
    std::uint64_t wanted_ = 0;
    std::uint64_t left_behind_ = 0;
    std::uint64_t large_wanted_ = 0;
    std::uint64_t large_served_ = 0;
    bool large_granted_ = false;
  };

  MailboxRoom(std::uint64_t window_bytes, std::uint64_t max_bytes,
              std::uint64_t max_large_bytes = UINT64_MAX);

  std::uint64_t first_window() const { return first_window_; }
  // Moves a window towards `wanted` and returns it: 0 until a new sender is let in, and never less than the
  // `outstanding` credit. A sender that gets less than it wants waits for the rest.
  std::uint64_t resize(Account&, std::uint64_t outstanding, std::uint64_t wanted);
  // The sender has gone, and this much of what it sent still waits. Called again as that falls.
  void leave(Account&, std::uint64_t waiting);
  // Whether the sender's next large message may be fetched. If not, it waits for its turn, and asks again.
  [[nodiscard]] bool claim_large(Account&, std::uint64_t bytes);
  void release_large(std::uint64_t bytes);

  // Whether senders should give back the credit that they do not use.
  bool scarce() const { return used() > max_bytes_ / 2; }
  std::uint64_t windows() const { return windows_; }
  // A sender that has got what it waited for, or whose wide window has just become scarce.
  Account* take_changed() { return changed_.empty() ? nullptr : &take_front(changed_); }

 private:
  template <std::uint64_t Account::*key>
  struct By {
    bool operator()(const Account& a, const Account& b) const { return a.*key < b.*key; }
  };
  template <class Tag, std::uint64_t Account::*key>
  using Line = boost::intrusive::multiset<Account, boost::intrusive::base_hook<LineHook<Tag>>,
                                          boost::intrusive::compare<By<key>>,
                                          boost::intrusive::constant_time_size<false>>;

  std::uint64_t used() const { return widened_ + left_behind_ + large_; }
  std::uint64_t fair_window() const;
  bool others_are_short() const;
  void set_window(Account&, std::uint64_t window, std::uint64_t wanted);
  void serve();
  std::uint64_t next_window(const Account&) const;
  void note_changed(Account&);

  const std::uint64_t first_window_;
  const std::uint64_t max_bytes_;
  const std::uint64_t max_large_bytes_;
  std::uint64_t windows_ = 0;
  std::uint64_t widened_ = 0;    // their parts beyond the first window
  std::uint64_t claimants_ = 0;  // senders that have or want such a part
  std::uint64_t left_behind_ = 0;
  std::uint64_t large_ = 0;
  std::uint64_t large_clock_ = 0;  // a sender that was away has saved no turns

  Line<ForWindow, &Account::window_> window_line_;      // the narrowest first, and so new senders
  Line<ForLarge, &Account::large_served_> large_line_;  // whoever has had the fewest bytes first
  List<Account, Account> wide_;                         // not yet told that room is scarce
  List<Account, Changed> changed_;
};

}  // namespace verbline::VERBLINE_ABI::detail
