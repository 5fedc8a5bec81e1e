#pragma once

#include "runtime/bulk/paged/side.hpp"
#include "runtime/bulk/reader.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The side of a paged transfer that has the destination.
class ReaderSide final : public Side, Reader::Owner {
 public:
  ReaderSide(PagedTransfers& table, Links& links, std::uint32_t its_id) : Side(table, links, its_id) {}
  ~ReaderSide() override;

 private:
  void on_extents(Bytes) override;
  void advance() override;
  void halt() noexcept override;
  bool may_say_end() const override { return failure_ ? !memory_is_in_use() : complete_; }
  bool memory_is_in_use() const override { return reader_ && reader_->reads_in_flight(); }
  void on_read(Fetch&, std::size_t bytes) override;
  void on_pulled(Reader&, std::size_t bytes) override;
  bool may_pull(Reader&, Reader::Obstacle) override;
  Task waker() override { return woken_.waker(); }
  void make_reader();
  void drop_reader() noexcept;
  bool has_given_up_on_path();

  std::shared_ptr<Reader> reader_;  // while bytes are missing, or READs in flight
  const TimePoint began_at_ = loop_.now();
  bool complete_ = false;
  std::uint64_t source_reach_ = 0;
  std::uint64_t bytes_ = 0;  // of a write that the peer began
};

}  // namespace verbline::VERBLINE_ABI::detail
