#pragma once
#include <map>

#include "runtime/bulk/paged/grant.hpp"
#include "runtime/bulk/paged/share_keys.hpp"
#include "runtime/bulk/paged/source_side.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The paged transfers of one session, whichever side began them. It belongs to one loop.
class PagedTransfers final : Immovable {
 public:
  static constexpr std::size_t kMaxUnfinished = 65536;  // that this side has begun

  // `changed` is scheduled when settled() may have become true.
  PagedTransfers(Links& links, BulkTable& its_bulk, Endpoint its_peer,
                 std::shared_ptr<const ShareTable> shares, const ShareTable& runtime_shares, Job& changed)
      : bulk(its_bulk),
        peer(std::move(its_peer)),
        sources(links.scheduler, true),
        links_(links),
        shares_(std::move(shares)),
        runtime_shares_(runtime_shares),
        changed_(changed) {}

  void add(const std::shared_ptr<TransferState>&, TransferState::Order);
  void on_record(const Record&);  // throws Errc::malformed
  void on_rail_up();
  void on_link_retired();

  // For the session's close.
  void give_up(const Error& why);
  bool settled() const { return ours_ + granted_reads_ == 0; }
  void end(const Error& why) noexcept;

  // For its sides.
  void add_side(const std::shared_ptr<TransferState>&, TransferState::Order);
  void on_granted_read_begun();
  void on_granted_read_ended();
  void on_exchanged(Side&);  // the peer has nothing more to do with it
  void remove(Side&);        // destroys it
  ShareKeys& keys_of(const std::shared_ptr<ShareState>&);
  void remove_keys(const ShareState& share) noexcept { keys_.erase({share.name.endpoint, share.name.share}); }
  BulkTable& bulk;
  const Endpoint peer;
  SourceQueue sources;
  RecentShares recent_shares;

 private:
  // Transfers that are open, as both sides must count them.
  struct Load {
    bool has_room_for(std::size_t more_extents) const {
      return transfers < kMaxOpenTransfers && extents + more_extents <= kMaxExtents;
    }
    void add(const Side& side) {
      ++transfers;
      extents += side.announced_extents();
    }
    void remove(const Side& side) {
      --transfers;
      extents -= side.announced_extents();
    }

    std::size_t transfers = 0;
    std::size_t extents = 0;
  };

  Side& make_side(std::uint32_t id, bool has_destination);
  std::uint32_t take_id();
  Grant* grant_for(const TransferState::Order&);
  void enqueue(Side&);  // to be opened in its turn
  bool may_open(const Side&) const;
  void open_more();

  Links& links_;
  const std::shared_ptr<const ShareTable> shares_;
  const ShareTable& runtime_shares_;
  Job& changed_;
  std::array<List<Side, Side>, kSizeClasses> queued_;
  Load begun_;
  std::array<Load, kSizeClasses> begun_by_class_;
  Load answered_;
  std::size_t ours_ = 0;  // of sides_
  std::size_t granted_reads_ = 0;

  std::optional<Error> given_up_;
  Job open_more_{links_.guarded([this] { open_more(); })};
  std::map<std::pair<std::uint64_t, std::uint64_t>, ShareKeys> keys_;  // by name, for an order that repeats
  std::map<std::uint32_t, std::unique_ptr<Side>> sides_;
};

}  // namespace verbline::VERBLINE_ABI::detail
