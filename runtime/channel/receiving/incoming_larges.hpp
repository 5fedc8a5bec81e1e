#pragma once

#include "runtime/bulk/reader.hpp"
#include "runtime/channel/receiving/inlet.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A large message on its way in. It belongs to one loop.
struct IncomingLarge final : Reader {
  using Reader::Reader;

  enum class Phase : std::uint8_t { waiting, allocating, fetching, awaiting_verdict, withdrawing, complete };

  RendezvousRequest request;
  std::uint64_t cost = 0;
  TimePoint sent_at{};
  Buffer body;  // the inline start, and then the first part
  Phase phase = Phase::waiting;
  bool has_room = false;       // in its mailbox. A pushed one arrives without waiting for that
  bool needs_verdict = false;  // its sender may have changed the bytes while they were read
  bool is_withdrawn = false;
  std::uint64_t missing = 0;  // bytes
  // The channel's small messages between this large one and the next.
  ByteVector followers{};
  std::vector<ReceivedBatch> follower_batches;  // without their `data`
};

// Keeps one channel's large messages in order, and has each fetched once its mailbox has room for it. It
// belongs to one loop.
class IncomingLarges final : Reader::Owner {
 public:
  explicit IncomingLarges(ChannelReceiver&);
  ~IncomingLarges() override;

  bool empty() const { return larges_.empty(); }
  void add(RendezvousRequest, std::uint64_t cost, TimePoint sent_at);  // these two throw Errc::malformed
  void on_verdict(const VerdictRecord&);
  bool keep_behind(ReceivedBatch);  // copies small messages that must wait; false if none is ahead
  void advance();                   // after the mailbox has had room, a pin was made or a rail came up
  // The oldest, if it is complete. Its claim on the mailbox passes to the message.
  std::pair<std::shared_ptr<ReceivedLarge>, std::shared_ptr<IncomingLarge>> take_complete();
  void abandon();
  bool reads_in_flight() const;
  std::uint64_t cost_under_way() const { return cost_under_way_; }  // waits for the path, not the reader

 private:
  void on_read(Fetch&, std::size_t bytes) override;
  void on_pulled(Reader&, std::size_t bytes) override;
  bool make_room(Reader&) override;
  bool may_pull(Reader&, Reader::Obstacle) override;
  Task waker() override {
    return [inlet = inlet_.shared_from_this()] { inlet->wake(); };
  }

  void begin_more();
  bool waits_for_its_turn(const IncomingLarge&) const;
  void fetch(IncomingLarge&);
  void fetch_all(IncomingLarge::Phase);
  Buffer landing_place(std::size_t bytes, bool attached);
  void on_arrived(IncomingLarge&, std::size_t bytes, Counter& if_complete);
  void report_fetched(const IncomingLarge&);
  void complete(IncomingLarge&);
  void end_withdrawal_if_still(IncomingLarge&);
  void drop_idle();

  ChannelReceiver& receiver_;
  Inlet& inlet_;
  Links& links_;
  Loop& loop_ = links_.loop();
  std::list<std::shared_ptr<IncomingLarge>> larges_;
  decltype(larges_)::iterator first_waiting_ = larges_.end();
  std::uint64_t bytes_in_transit_ = 0;  // still to come of the messages before that one
  std::uint64_t cost_under_way_ = 0;    // of those messages
  bool abandoned_ = false;
  TimePoint next_report_ = kAtOnce;
  Callback allocate_{links_.guarded([this] { fetch_all(IncomingLarge::Phase::allocating); })};
};

}  // namespace verbline::VERBLINE_ABI::detail
