#pragma once
#include <boost/circular_buffer.hpp>

#include "runtime/paged/side.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The end of a transfer that has the destination: it fetches the bytes by READs, or else pulls them through
// frames. On each link it starts again from what is missing.
class ReaderSide final : public Side, Fetch::Events {
 public:
  ReaderSide(SideHost& host, const ChannelContext& context, std::uint32_t its_id)
      : Side(host, context, its_id) {}
  ~ReaderSide() override;

  void on_link_retired() override;

 private:
  enum class Way : std::uint8_t { undecided, awaiting_keys, reading, pulling };

  void on_own_record(const Record&) override;
  bool pack_own(FrameBuilder&) override;
  void advance() override;
  void halt() noexcept override;
  bool may_say_end() const override;
  bool memory_is_in_use() const override { return fetch_ && fetch_->reads_in_flight(); }
  void on_read(Fetch&, std::size_t bytes) override;
  Task waker() override { return woken_.waker(); }

  void on_extents(Bytes);
  void make_fetch();
  bool has_given_up_on_path();
  void try_to_read();
  void pull(const std::optional<Error>& why_not_read);
  bool pack_pulls(FrameBuilder&);
  void on_pulled(Bytes);

  std::shared_ptr<Fetch> fetch_;  // while bytes are missing, or READs in flight
  const TimePoint began_at_ = loop_.now();
  bool complete_ = false;
  std::uint64_t source_reach_ = 0;
  Way way_ = Way::undecided;
  RailPlaces keys_to_ask_for_ = 0;
  boost::circular_buffer<Fetch::Piece> pulled_;
};

}  // namespace verbline::VERBLINE_ABI::detail
