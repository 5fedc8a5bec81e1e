#include "runtime/topic/subscription.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {

class SubscriptionState::GapMarker final : public QueueMailbox::Sender {
 public:
  using Sender::Sender;

  void expect_gap(const GapRecord& record) {
    expect(!gap_ && record.position >= arrived_ && record.missed != 0, "a gap record out of turn");
    gap_ = record;
  }

  void accept(ReceivedBatch& batch) override {
    const std::uint64_t first = std::exchange(arrived_, arrived_ + batch.count);
    if (!gap_ || gap_->position >= arrived_) [[likely]]
      return Sender::accept(batch);
    const GapRecord gap = *std::exchange(gap_, std::nullopt);
    auto marked = std::make_unique<Origin>(origin());
    marked->missed = gap.missed;
    if (batch.large != nullptr) {
      batch.large->origin = std::move(marked);
      return Sender::accept(batch);
    }
    if (gap.position != first) {
      ReceivedBatch before = batch.take_first(gap.position - first, format().stride);
      Sender::accept(before);
    }
    accept_alone(batch.take_first(1, format().stride), std::move(marked));
    if (batch.count != 0) Sender::accept(batch);
  }

 private:
  // Only a large message has an Origin of its own, so a small one is given that form.
  void accept_alone(const ReceivedBatch& small, std::unique_ptr<Origin> marked) {
    MessageBatch view{small.data, small.data + small.length, 1};
    const Bytes body = BatchReader(view).next(format().stride).body;
    const auto large = std::make_shared<ReceivedLarge>();
    large->inline_body.assign(body.begin(), body.end());
    large->cost = small.cost();
    large->origin = std::move(marked);
    ReceivedBatch alone{large->body().data(), body.size(), 1, small.time, large.get()};
    Sender::accept(alone);
  }

  std::uint64_t arrived_ = 0;
  std::optional<GapRecord> gap_;  // whose message has yet to come
};

std::shared_ptr<Inlet> SubscriptionState::on_accepted() {
  auto inlet = std::make_shared<GapMarker>(channel_->context.loop, state().in, state().peer);
  inlet_ = inlet.get();
  is_accepted_ = !state().in->closed();
  state().in->changes().notify();
  return inlet;
}

void SubscriptionState::on_gap(const GapRecord& record) {
  expect(inlet_ != nullptr, "a gap record out of turn");
  inlet_->expect_gap(record);
}

// Whatever keeps it from being accepted closes its mailbox, with the cause.
bool SubscriptionState::is_subscribed() const {
  refuse_if_inherited();
  const bool has_ended = state().in->closed();
  if (has_ended && !is_accepted_) throw Error(*state().in->why_empty());
  return is_accepted_;
}

void SubscriptionState::wait_subscribed(Duration timeout) {
  refuse_if_inherited();
  QueueMailbox& in = *state().in;
  in.changes().wait("wait_subscribed", timeout, [&] { return is_accepted_ || in.closed(); });
  if (is_subscribed()) return;
  throw errorf(Errc::timed_out,
               "wait_subscribed: {} at {} has not answered after {}; the subscription still waits",
               state().title, state().peer.peer_address(), duration_text(timeout));
}

}  // namespace verbline::VERBLINE_ABI::detail
