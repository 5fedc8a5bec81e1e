#pragma once
#include <unordered_map>
#include <variant>

#include "runtime/progress/callback_gate.hpp"
#include "runtime/progress/ending.hpp"
#include "transport/window_set.hpp"
#include "verbline/endpoint.hpp"
#include "verbline/transfer.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ShareState;

using Admit = AnyFunction<bool(const Endpoint&)>;

// What one endpoint's peer may use, or what all peers of a runtime may. Thread-safe.
class ShareTable : public std::enable_shared_from_this<ShareTable>, Immovable {
 public:
  static constexpr std::size_t kMaxShares = 1 << 20;

  explicit ShareTable(Platform&);

  std::shared_ptr<ShareState> add(Loop&, Buffer, Permit, Admit = {});  // throws bad_config or out_of_memory
  bool is_named_in(const ShareName& name) const { return name.endpoint == name_; }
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
    Task wake{};  // does that instead, for a user on another loop
  };

  ShareState(Loop& loop, std::shared_ptr<ShareTable> table, Buffer memory, Permit its_permit, Admit admit)
      : Ending(loop),
        permit(its_permit),
        has_admit(admit),
        table_(std::move(table)),
        memory_(std::move(memory)),
        admit_(std::move(admit)) {}

  // Any thread.
  void revoke(PlainFunction<> done) override;
  void on_handle_destroyed() noexcept override;
  bool revoked() const { return revoked_; }

  bool lives_on(const Loop& loop) const { return &loop == loop_.get(); }

  // A user's loop.
  std::optional<Buffer> join(User&);  // none once it is revoked
  void leave(User&) noexcept;
  bool admits(const Endpoint&) noexcept;  // from a Callback

  const Permit permit;
  const bool has_admit;
  WindowSet granted;  // peers READ through these unasked, so revoke() closes them before it returns

 private:
  void begin_revoking() noexcept;
  void on_poked() noexcept override;
  bool unpin_on_helper(std::shared_ptr<MemoryRange>) noexcept;

  const std::shared_ptr<ShareTable> table_;
  std::atomic<bool> revoked_{false};
  Buffer memory_;  // these two are under the lock
  List<User> users_;
  std::mutex admit_mutex_;
  CallbackGate admit_gate_;
  Admit admit_;
  std::atomic<bool> is_unpinning_{false};
};

}  // namespace verbline::VERBLINE_ABI::detail
