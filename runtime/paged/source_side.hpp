#pragma once
#include "runtime/paged/side.hpp"
#include "runtime/transfer/key_offer.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The end of a transfer whose memory is read: it gives keys, or the bytes themselves.
class SourceSide final : public Side, public ListHook<SourceSide> {
 public:
  SourceSide(SideHost& host, const ChannelContext& context, std::uint32_t its_id)
      : Side(host, context, its_id) {}

  bool has_pulls() const { return next_pull_ != pulls_.size(); }
  std::size_t pack_pulled(FrameBuilder&);  // returns the bytes
  void on_link_retired() override;

 private:
  void on_own_record(const Record&) override;
  bool pack_own(FrameBuilder&) override;
  void advance() override;
  void halt() noexcept override;
  bool may_say_end() const override { return failure_ || end_heard_; }
  bool memory_is_in_use() const override { return (gave_keys_ && !end_heard_) || !in_frames_.expired(); }

  void on_pull(Bytes);
  void on_overdue();

  KeyOffer keys_;
  bool gave_keys_ = false;  // on this link
  std::vector<Pull> pulls_;
  std::size_t next_pull_ = 0;
  Buffer lent_;                    // to frames, while there are pulls
  std::weak_ptr<void> in_frames_;  // its storage
  Timer overdue_{context_.link.guarded([this] { on_overdue(); })};
};

}  // namespace verbline::VERBLINE_ABI::detail
