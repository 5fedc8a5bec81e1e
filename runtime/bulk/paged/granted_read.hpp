#pragma once

#include "runtime/bulk/paged/transfer_state.hpp"
#include "runtime/link/links.hpp"

namespace verbline::VERBLINE_ABI::detail {

class Grant;

// A short read that uses a Grant's keys, and is done when its READs are. The peer never hears of it. It
// belongs to one loop.
class GrantedRead final : public Fetch, public ListHook<Grant>, Fetch::Events {
 public:
  GrantedRead(Grant& grant, Links& links) : grant_(grant), links_(links) { events = this; }

  // False, with `order` as it was, unless its READs can be posted at once.
  [[nodiscard]] static bool begin(const std::shared_ptr<GrantedRead>&, const std::shared_ptr<TransferState>&,
                                  TransferState::Order&);
  void stop(const Error&) noexcept;  // the first reason stands

  // These end it, and may destroy it.
  void on_link_retired() noexcept;  // what is unfinished starts over as an ordinary transfer
  void finish() noexcept;

 private:
  void on_read(Fetch&, std::size_t bytes) override;
  Task waker() override {
    return [] {};
  }
  void review() noexcept;
  void give_back(TransferState::Order&) noexcept;

  Grant& grant_;
  Links& links_;
  std::shared_ptr<GrantedRead> self_;  // these two are set from begin() until its end
  std::shared_ptr<TransferState> handle_;
  TransferRecord record_;
  std::uint64_t bytes_ = 0;
  std::optional<Error> failure_;
  Job review_{[this] { review(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail
