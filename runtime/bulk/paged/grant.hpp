#pragma once

#include "runtime/bulk/paged/granted_read.hpp"
#include "runtime/bulk/paged/side.hpp"
#include "runtime/bulk/reader.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Keeps the keys of one of the peer's Shares while the link lasts, so that a short read is a single READ.
// To the peer it is a read of the whole Share that takes long, whose key a revoke kills at once. It says
// its end once the reads under it have stopped.
class Grant final : public Side, Reader::Owner {
 public:
  Grant(PagedTransfers&, Links&, std::uint32_t its_id, const ShareName&);
  ~Grant() override;

  bool has_keys();
  void read(const std::shared_ptr<TransferState>&, TransferState::Order);
  bool is_used() const { return !reads_.empty(); }
  void give_up() noexcept { stop(bare_error(Errc::cancelled)); }

  void on_link_retired() override;

  // For its reads.
  const Fetch::Routes& keys() const { return reader_->routes; }
  void leave(GrantedRead&, std::shared_ptr<GrantedRead> if_reusable) noexcept;
  void start_over(GrantedRead&, const std::shared_ptr<TransferState>&, TransferState::Order) noexcept;

 private:
  bool is_awaited() const override { return false; }
  void advance() override { reader_->ask_for_keys(); }
  void halt() noexcept override;
  bool may_say_end() const override { return failure_ && !is_used(); }
  bool memory_is_in_use() const override { return is_used(); }

  // Its reader never begins.
  void on_read(Fetch& /*fetch*/, std::size_t /*bytes*/) override {}
  void on_pulled(Reader& /*reader*/, std::size_t /*bytes*/) override {}
  bool may_pull(Reader& /*reader*/, Reader::Obstacle /*why*/) override { return false; }
  Task waker() override { return woken_.waker(); }

  const std::shared_ptr<Reader> reader_;
  List<GrantedRead, Grant> reads_;
  std::shared_ptr<GrantedRead> spare_;
};

// The Shares that a session has read last. One gets a Grant when it is read again, since a Share that is
// read once would gain nothing and make its revoke wait.
class RecentShares {
 public:
  struct Entry {
    ShareName name;
    Grant* grant = nullptr;
    bool is_refused = false;  // its owner gives no grant for it
  };

  // Null if it was not among them.
  Entry* note_read(const ShareName&);
  void forget(const Grant&, bool was_refused) noexcept;

 private:
  static constexpr std::size_t kMostShares = kMaxOpenTransfers / 4;

  std::vector<Entry> entries_;  // the latest first
};

}  // namespace verbline::VERBLINE_ABI::detail
