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

  // Only prepare() can fail.
  void prepare(TransferState::Order);
  void begin(std::shared_ptr<GrantedRead> self, std::shared_ptr<TransferState>) noexcept;
  void stop(const Error&) noexcept;  // the first reason stands

  // These end it, and may destroy it.
  void start_over() noexcept;  // as an ordinary transfer, unless it has failed
  void finish() noexcept;

 private:
  void on_read(Fetch&, std::size_t bytes) override;
  Task waker() override { return woken_.waker(); }
  void review_soon() { links_.loop().schedule(review_); }
  void review();

  Grant& grant_;
  Links& links_;
  std::shared_ptr<GrantedRead> self_;  // these two are set from begin() until its end
  std::shared_ptr<TransferState> handle_;
  TransferRecord record_;
  std::uint64_t bytes_ = 0;
  std::optional<Error> failure_;
  Job review_{links_.guarded([this] { review(); })};
  RemoteWaker woken_{links_.loop(), [this] { review_soon(); }};
};

}  // namespace verbline::VERBLINE_ABI::detail
