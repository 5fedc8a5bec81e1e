#pragma once
#include "runtime/bulk/paged/share_state.hpp"
#include "runtime/bulk/source.hpp"

namespace verbline::VERBLINE_ABI::detail {

class PagedTransfers;

// The RDMA keys with which one session's peer reads one Share. They serve all its transfers, and are dead
// before a revoke is done: a memory window on each rail if the device has them, or else an exact pin if peers
// are kept apart. Otherwise the key is that of the whole registration. It belongs to one loop.
class ShareKeys : Immovable {
 public:
  ShareKeys(PagedTransfers&, Links&, std::shared_ptr<ShareState>);
  ~ShareKeys();

  static bool can_have_window(const Buffer&, const Rail&);

  // As find_keys(). A grant gets a window or nothing, since only that can be closed inside revoke().
  Context::Pinned::Status find(const Rail&, bool for_grant, RemoteWaker&, KeysRecord::Part& found);
  void add_user() { ++users_; }
  void remove_user() noexcept;
  void on_link_retired() noexcept;

 private:
  // Filled in by a helper thread.
  struct Opening {
    ~Opening() {
      if (window) window->close();
    }
    std::shared_ptr<MemoryWindow> window;
    std::atomic<bool> done{false};
  };
  struct Slot {
    RailId rail = 0;
    std::shared_ptr<Opening> opening{};
    bool is_impossible = false;
    bool is_bound = false;
    bool is_granted = false;
  };
  // The memory goes last, since a device refuses to unpin what lies under a window.
  struct Keys {
    ~Keys() { exact.free_in_place(); }
    Buffer memory;
    ExactPins exact{};
    std::array<Slot, kMaxRails> slots{};
  };

  Context::Pinned::Status find_window(Slot&, const Rail&, RemoteWaker&);
  bool holds_keys() const;
  void review();

  PagedTransfers& table_;
  Links& links_;
  const std::shared_ptr<ShareState> share_;
  std::shared_ptr<Keys> keys_;  // null if the Share was revoked first, or once a helper thread has them
  std::shared_ptr<std::atomic<bool>> have_ended_;
  std::size_t users_ = 0;
  std::vector<Task> waiters_;
  Job review_{links_.guarded([this] { review(); })};
  RemoteWaker woken_{links_.loop(), [this] { links_.loop().schedule(review_); }};
  ShareState::User user_{review_};
};

}  // namespace verbline::VERBLINE_ABI::detail
