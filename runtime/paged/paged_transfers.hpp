#pragma once
#include <map>

#include "runtime/paged/source_side.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The paged transfers of one session, whichever side began them. It belongs to one loop.
class PagedTransfers final : SideHost {
 public:
  static constexpr std::size_t kMaxUnfinished = 65536;  // that this side has begun

  PagedTransfers(const ChannelContext& context, std::shared_ptr<const ShareTable> shares)
      : context_(context), shares_(std::move(shares)) {}

  void add(const std::shared_ptr<TransferState>&, TransferState::Order);
  void on_record(const Record&);  // throws Errc::malformed
  void on_rail_up();
  void on_link_retired();

  // For the session's close.
  void give_up(const Error& why);
  bool settled() const { return ours_ == 0; }
  void end(const Error& why) noexcept;

 private:
  // Transfers that are open, as both sides must count them.
  struct Load {
    bool has_room_for(std::size_t more_extents) const {
      return transfers < kMaxOpenTransfers && extents + more_extents <= kMaxExtents;
    }
    std::size_t transfers = 0;
    std::size_t extents = 0;
  };

  // Two sources, since what is said about transfers must not wait with their bytes for the bulk window.
  class Talk final : public FrameScheduler::MessageSource {
   public:
    Left pack(FrameBuilder&, bool with_chunks) override;
    List<Side, Side> sides;
  };
  class Service final : public FrameScheduler::MessageSource {
   public:
    Left pack(FrameBuilder&, bool with_chunks) override;
    List<SourceSide, SourceSide> sides;

   private:
    std::size_t bytes_this_turn_ = 0;
  };

  void talk(Side&) override;
  void serve(SourceSide&) override;
  void on_exchanged(Side&) override;
  void remove(Side&) override;

  Side& make_side(std::uint32_t id, bool has_destination);
  void open_more();

  const ChannelContext& context_;
  const std::shared_ptr<const ShareTable> shares_;
  Talk talk_;
  Service service_;
  List<Side, Side> queued_;
  Load begun_;
  Load answered_;
  std::size_t ours_ = 0;
  std::uint32_t next_id_ = 0;
  std::optional<Error> given_up_;
  Job open_more_{context_.link.guarded([this] { open_more(); })};
  std::map<std::uint32_t, std::unique_ptr<Side>> sides_;
};

}  // namespace verbline::VERBLINE_ABI::detail
