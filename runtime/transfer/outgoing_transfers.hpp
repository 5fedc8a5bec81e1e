#pragma once

#include "runtime/outbox/outbox_state.hpp"
#include "runtime/transfer/key_offer.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One stream's large messages, from their announcement until they are confirmed: it pins them for the peer's
// READs, and sends chunks where the peer asks for those. It belongs to one loop.
class OutgoingTransfers : Immovable {
 public:
  OutgoingTransfers(Loop& loop, TransferLink& link, const ReadQueue& reads, Task on_pinned)
      : loop_(loop), link_(link), reads_(reads), pinned_(loop, std::move(on_pinned)) {}

  struct Plan {
    RendezvousRequest request;
    bool push = false;  // its chunks follow unasked
  };
  // Nothing until the link is up, and while a part is being pinned. It is pushed only within `push_credit`.
  std::optional<Plan> describe(const OutgoingLarge&, std::uint64_t push_credit,
                               std::size_t push_rather_than_read);
  // Keeps the stream's message number `position`, and returns the request's bytes.
  ByteVector announce(Plan, OutgoingLarge, std::uint64_t position);
  bool empty() const { return announced_.empty(); }
  bool last_was_pushed() const { return announced_.back().pushed; }
  void on_chunk_request(const ChunkRequest&);  // throws Errc::malformed
  void on_key_request(const KeyRequest&);
  // False if the frame had no room for all.
  bool pack_keys(FrameBuilder& frame, std::uint32_t stream) {
    return !keys_wanted_ || pack_wanted_keys(frame, stream);
  }
  void on_link_retired();
  // The Buffers of a request. Chunks are sent from a copy, so the last one proves that the call still stood.
  // The peer's READs prove nothing, so it says when it has fetched them and waits for our verdict.
  void review_loans();
  void on_fetched(const FetchedRecord&);
  // False if the frame had no room for all.
  bool pack_verdicts(FrameBuilder& frame, std::uint32_t stream) {
    return !verdicts_due_ || pack_due_verdicts(frame, stream);
  }

  bool has_chunks() const { return !requested_.empty(); }
  bool pack_chunk(FrameBuilder&, std::uint32_t stream);  // false if the frame had no room
  // The Buffers of the stream's first `messages` are the application's again.
  void give_back(std::uint64_t messages);

 private:
  struct Announced : ListHook<> {
    std::uint64_t number = 0;
    std::uint64_t position = 0;
    std::vector<Buffer> parts;
    PartCursor sent;
    bool requested = false;
    bool pushed = false;
    KeyOffer keys{};
    std::shared_ptr<Loan> loan{};  // until it needs no verdict any more
    bool was_offered_for_read = false;
    bool peer_may_read = false;  // it has keys for this link
    bool was_fetched = false;
    bool is_withdrawn = false;
  };

  Context::Pinned::Status add_keys(RendezvousRequest&, const OutgoingLarge&, const Rail&);
  bool pack_wanted_keys(FrameBuilder&, std::uint32_t stream);
  bool pack_due_verdicts(FrameBuilder&, std::uint32_t stream);
  bool pack_lent_chunk(FrameBuilder&, std::uint32_t stream, Announced&);
  void review_loan(Announced&);

  Loop& loop_;
  TransferLink& link_;
  const ReadQueue& reads_;
  RemoteWaker pinned_;
  std::list<Announced> announced_;
  List<Announced> requested_;
  std::uint64_t count_ = 0;
  bool keys_wanted_ = false;
  bool verdicts_due_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
