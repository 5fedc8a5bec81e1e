#pragma once

#include "runtime/mailbox/mailbox_sender.hpp"
#include "runtime/transfer/read_queue.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

// Fetches one stream's large messages as its mailbox has room, by READ or by chunks. It belongs to one loop.
class IncomingTransfers final : public Transfer::Events {
 public:
  class Stream : public Interface {
   public:
    virtual void request_chunks(const ChunkRequest&) = 0;
    virtual void on_transfer_ended() = 0;  // it is complete, or an abandoned one's READs are over
    virtual void refund_push(std::uint64_t bytes) = 0;   // the mailbox's room has taken over from the window
    virtual void on_no_memory(std::uint64_t bytes) = 0;  // must abandon()
  };

  IncomingTransfers(Stream& stream, MailboxSender& sender, TransferLink& link, ReadQueue& reads)
      : stream_(stream), sender_(sender), loop_(sender.loop()), link_(link), reads_(reads) {}
  ~IncomingTransfers() override;

  Transfer* last() const { return transfers_.empty() ? nullptr : transfers_.back().get(); }
  void add(RendezvousRequest, std::uint64_t cost, bool pushed);
  void on_chunk(Bytes);  // throws Errc::malformed
  void advance();        // after the mailbox has had room, a pin was made, or a message was taken
  void on_link_retired();
  // The oldest, if it is complete. Its claim on the mailbox passes to the message.
  std::pair<std::shared_ptr<ReceivedLarge>, std::shared_ptr<Transfer>> take_complete();
  void abandon();
  bool reads_in_flight() const;
  std::uint64_t cost_under_way() const { return cost_under_way_; }  // waits for the path, not the reader

 private:
  void on_read(Transfer&, std::size_t bytes) override;
  void on_arrived(Transfer&, std::size_t bytes, Counter& if_complete);
  void begin_more();
  bool waits_for_its_turn(const Transfer&);
  void route_all(Transfer::Phase);
  bool make_room_for(Transfer&);
  Buffer landing_place(std::size_t bytes, bool attached);
  void choose_route(const std::shared_ptr<Transfer>&);
  void request_chunks(Transfer&);

  Stream& stream_;
  MailboxSender& sender_;
  Loop& loop_;
  TransferLink& link_;
  ReadQueue& reads_;
  std::list<std::shared_ptr<Transfer>> transfers_;
  decltype(transfers_)::iterator first_waiting_ = transfers_.end();
  std::uint64_t bytes_in_transit_ = 0;  // still to come of the transfers before that one
  std::uint64_t cost_under_way_ = 0;    // of those transfers
  std::uint64_t announced_ = 0;
  bool abandoned_ = false;
  Callback allocate_{link_.guarded([this] { route_all(Transfer::Phase::allocating); })};
};

}  // namespace verbline::detail
