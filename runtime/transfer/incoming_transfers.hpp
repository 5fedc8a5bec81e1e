#pragma once

#include "runtime/mailbox/inlet.hpp"
#include "runtime/transfer/read_queue.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A large message on its way in. It belongs to one loop.
struct IncomingLarge final : Fetch {
  enum class Phase : std::uint8_t {
    waiting,
    allocating,
    pinning,
    reading,
    chunked,
    awaiting_verdict,
    withdrawing,
    complete
  };

  std::uint64_t number = 0;
  RendezvousRequest request;
  std::uint64_t cost = 0;
  TimePoint sent_at{};
  Buffer body;  // the inline start, and then the first part
  Phase phase = Phase::waiting;
  bool pushed = false;
  bool has_room = false;       // in its mailbox. A pushed one arrives without waiting for that
  bool needs_verdict = false;  // its sender may have changed the bytes while they were read
  bool is_withdrawn = false;
  bool meant_for_read = false;  // so that chunks count as resuming it
  std::uint64_t missing = 0;    // bytes
  PartCursor arrived{};         // by chunks

  // The stream's small messages between this large one and the next.
  ByteVector followers{};
  std::vector<ReceivedBatch> follower_batches;  // without their `data`
};

// Fetches one stream's large messages as its mailbox has room, by READ or by chunks. It belongs to one loop.
class IncomingTransfers final : public Fetch::Events {
 public:
  class Stream : public Interface {
   public:
    virtual void request_chunks(const ChunkRequest&) = 0;
    virtual void request_keys(const KeyRequest&) = 0;
    virtual void report_fetched(const FetchedRecord&) = 0;
    virtual void report_progress() = 0;    // to the sender, which cannot see READs
    virtual void on_transfer_ended() = 0;  // it is complete, or an abandoned one's READs are over
    virtual void refund_push(std::uint64_t bytes) = 0;   // the mailbox's room has taken over from the window
    virtual void on_no_memory(std::uint64_t bytes) = 0;  // must abandon()
  };

  IncomingTransfers(Stream& stream, Inlet& sender, TransferLink& link, ReadQueue& reads)
      : stream_(stream), inlet_(sender), loop_(sender.loop()), link_(link), reads_(reads) {}
  ~IncomingTransfers() override;

  IncomingLarge* last() const { return transfers_.empty() ? nullptr : transfers_.back().get(); }
  void add(RendezvousRequest, std::uint64_t cost, bool pushed, TimePoint sent_at);
  void on_chunk(Bytes);                   // throws Errc::malformed
  void on_keys(Bytes);                    // likewise
  void on_verdict(const VerdictRecord&);  // likewise
  void advance();  // after the mailbox has had room, a pin was made, a message was taken or a rail came
  void on_link_retired();
  // The oldest, if it is complete. Its claim on the mailbox passes to the message.
  std::pair<std::shared_ptr<ReceivedLarge>, std::shared_ptr<IncomingLarge>> take_complete();
  void abandon();
  bool reads_in_flight() const;
  std::uint64_t cost_under_way() const { return cost_under_way_; }  // waits for the path, not the reader

 private:
  void on_read(Fetch&, std::size_t bytes) override;
  Task waker() override {
    return [sender = inlet_.shared_from_this()] { sender->wake(); };
  }
  void on_arrived(IncomingLarge&, std::size_t bytes, Counter& if_complete);
  void end_withdrawal_if_still(IncomingLarge&);
  void begin_more();
  void drop_idle();
  bool waits_for_its_turn(const IncomingLarge&);
  void route_all(IncomingLarge::Phase);
  bool make_room_for(IncomingLarge&);
  Buffer landing_place(std::size_t bytes, bool attached);
  void choose_route(const std::shared_ptr<IncomingLarge>&);
  bool is_better_copied(IncomingLarge&);
  void ask_for_keys(IncomingLarge&);
  void request_chunks(IncomingLarge&);
  IncomingLarge* numbered(std::uint64_t) const;

  Stream& stream_;
  Inlet& inlet_;
  Loop& loop_;
  TransferLink& link_;
  ReadQueue& reads_;
  std::list<std::shared_ptr<IncomingLarge>> transfers_;
  decltype(transfers_)::iterator first_waiting_ = transfers_.end();
  std::uint64_t bytes_in_transit_ = 0;  // still to come of the transfers before that one
  std::uint64_t cost_under_way_ = 0;    // of those transfers
  std::uint64_t announced_ = 0;
  bool abandoned_ = false;
  TimePoint next_report_ = kAtOnce;
  Callback allocate_{link_.guarded([this] { route_all(IncomingLarge::Phase::allocating); })};
};

}  // namespace verbline::VERBLINE_ABI::detail
