#pragma once
#include <unordered_map>
#include <variant>

#include "runtime/progress/ending.hpp"
#include "verbline/transfer.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ShareState;

// What one endpoint's peer may use. Thread-safe.
class ShareTable : public std::enable_shared_from_this<ShareTable>, Immovable {
 public:
  static constexpr std::size_t kMaxShares = 1 << 20;

  explicit ShareTable(Platform&);

  std::shared_ptr<ShareState> add(Loop&, Buffer, Permit);  // throws out_of_memory
  void remove(std::uint64_t share) noexcept;
  std::variant<std::shared_ptr<ShareState>, Error> find(const ShareName&) const;

 private:
  const std::uint64_t name_;
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<ShareState>> shares_;
};

// Behind Share. It is complete once it is revoked and no transfer uses its memory.
class ShareState final : public ShareCore, public Ending {
 public:
  struct User : ListHook<> {
    explicit User(Job& its_review) : review(its_review) {}
    Job& review;  // is scheduled when the share is revoked
  };

  ShareState(Loop& loop, std::shared_ptr<ShareTable> table, Buffer memory, Permit its_permit)
      : Ending(loop), permit(its_permit), table_(std::move(table)), memory_(std::move(memory)) {}

  // Any thread.
  void revoke(PlainFunction<> done) override;
  void on_handle_destroyed() noexcept override;
  bool revoked() const { return revoked_; }

  // The loop.
  Buffer join(User&);
  void leave(User&) noexcept;

  const Permit permit;

 private:
  void on_poked() noexcept override;

  const std::shared_ptr<ShareTable> table_;
  std::atomic<bool> revoked_{false};
  Buffer memory_;
  List<User> users_;
};

}  // namespace verbline::VERBLINE_ABI::detail
