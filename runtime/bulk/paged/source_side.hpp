#pragma once

#include "runtime/bulk/paged/share_keys.hpp"
#include "runtime/bulk/paged/side.hpp"
#include "runtime/bulk/source.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The side of a paged transfer whose memory is read.
class SourceSide final : public Side {
 public:
  SourceSide(PagedTransfers&, Links&, std::uint32_t its_id);

  ~SourceSide() override { leave_keys(); }
  void on_link_retired() override;

 private:
  class Pages final : public Source {
   public:
    Pages(SourceSide& side, SourceQueue& queue) : Source(side.links_, queue, side.id), side_(side) {}

   private:
    bool may_be_pulled() override { return side_.lend_to_frames(); }
    Context::Pinned::Status find_keys_of(std::size_t part, const Rail&, RemoteWaker&,
                                         KeysRecord::Part& found) override;

    SourceSide& side_;
  };

  void advance() override;
  void halt() noexcept override;
  void on_admitted() override {
    source_.hold(false);
    review_soon();
  }
  bool may_say_end() const override { return failure_ || end_heard_; }
  bool memory_is_in_use() const override {
    return (source_.peer_has_keys && !end_heard_) || !in_frames_.expired();
  }
  void on_memory_given_back() noexcept override { leave_keys(); }
  void leave_keys() noexcept;
  bool lend_to_frames();
  void on_overdue();

  Pages source_;
  ShareKeys* keys_ = nullptr;
  std::weak_ptr<void> in_frames_;  // expires when neither the source nor a frame has the memory
  Timer overdue_{links_.guarded([this] { on_overdue(); })};
};

}  // namespace verbline::VERBLINE_ABI::detail
