#pragma once

#include "runtime/bulk/source.hpp"
#include "runtime/channel/channel_context.hpp"
#include "runtime/channel/sending/outbox_state.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One channel's large messages, from their turn in its queue until they are confirmed. Each is a Source for
// that long. It belongs to one loop.
class OutgoingLarges : Immovable {
 public:
  OutgoingLarges(const ChannelContext&, ChannelSender&);

  // The one whose turn has come. It waits here for its pins, or for the link.
  std::optional<OutgoingLarge> next;
  // Nothing until the link is up, and while a part is being pinned. It is pushed only within `push_credit`.
  std::optional<RendezvousRequest> describe_next(std::uint64_t push_credit);
  // Keeps it as the channel's message number `position`. Returns the request's bytes, which last until the
  // next call. Once they are all packed, call on_announced().
  Bytes announce_next(RendezvousRequest, std::uint64_t position);
  void on_announced();
  bool empty() const { return announced_.empty(); }  // not counting `next`

  // These three are for the Buffers of a request. What is pulled is sent from a copy, so the last byte proves
  // that the call still stood. READs prove nothing, so the peer says when it has fetched all and waits for
  // our verdict.
  void review_loans();
  void on_fetched(const FetchedRecord&);
  bool pack_verdicts(FrameBuilder&, std::uint32_t channel);  // false if the frame had no room for all

  // The Buffers of the channel's first `messages` are the application's again.
  void give_back(std::uint64_t messages);

 private:
  struct Announced final : Source {
    Announced(OutgoingLarges& its_owner, std::uint32_t its_id)
        : Source(its_owner.context_.links, its_owner.queue_, its_id), owner(its_owner) {}
    std::size_t add_pulled(FrameBuilder&, Bytes rest, const Buffer& part) override;

    OutgoingLarges& owner;
    std::uint64_t position = 0;
    std::uint64_t unsent_bytes = 0;
    std::shared_ptr<Loan> loan;  // until it needs no verdict any more
    bool pushed = false;
    bool was_offered_for_read = false;
    bool was_fetched = false;
    bool is_withdrawn = false;
  };

  Context::Pinned::Status add_keys(RendezvousRequest&, const Rail&);
  void review_loan(Announced&);

  const ChannelContext& context_;
  ChannelSender& sender_;
  SourceQueue queue_{context_.links.scheduler};
  RemoteWaker pinned_;
  ExactPins pins_of_next_;
  std::list<Announced> announced_;
  ByteVector request_;
  bool verdicts_due_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
