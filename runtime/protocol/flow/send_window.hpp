#pragma once
#include <optional>

#include "runtime/protocol/flow/channel_credit.hpp"
#include "runtime/wire/records.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A channel's sender: what it may send, and what is confirmed. `published` is how many messages its outbox
// has taken. A handle_ call throws Errc::malformed for a record that cannot be true.
class SendWindow {
 public:
  enum class State : std::uint8_t { unopened, open, ended };
  struct Span {
    std::size_t count = 0;
    std::size_t bytes = 0;
  };

  State state() const { return state_; }
  bool has_credit() const { return credit_.any(); }
  std::uint64_t credit() const { return credit_.available(); }
  std::uint64_t packed() const { return packed_; }
  std::uint64_t confirmed() const { return confirmed_; }
  std::uint64_t unpacked(std::uint64_t published) const { return std::min(published, last_) - packed_; }
  bool was_credited() const { return was_credited_; }
  bool may_send_early(std::uint64_t cost) const {
    return state_ == State::open && !was_credited_ && credit_.spent() + cost <= kEarlyCredit;
  }
  std::uint64_t longest() const { return longest_; }
  bool takes(std::uint64_t message_bytes) const { return message_bytes <= longest_; }
  bool settled() const { return confirmed_ == last_; }
  std::optional<std::uint64_t> sealed_at() const {
    return last_ == UINT64_MAX ? std::nullopt : std::optional(last_);
  }

  void open(std::uint64_t longest_message) {
    if (state_ == State::unopened) state_ = State::open;
    longest_ = longest_message;
  }
  void seal(std::uint64_t messages) { last_ = std::min(last_, messages); }  // no more are sent
  bool end() {                                                              // true the first time
    seal(packed_);
    return std::exchange(state_, State::ended) != State::ended;
  }

  // The most of the queue's first messages that `room`, the credit and the peer's limit allow.
  Span whole_messages(Bytes queue, std::uint32_t stride, std::uint64_t most, std::size_t room) const {
    const std::uint64_t credit = credit_.available();
    room = std::min(room, queue.size());
    if (stride != 0) {
      if (stride > longest_) return {};
      if (most * stride > room) most = room / stride;
      if (batch_cost(most * stride, most) > credit) most = (credit - 1) / batch_cost(stride, 1) + 1;
      return {most, most * stride};
    }
    const std::uint64_t longest = std::min<std::uint64_t>(longest_, kLargeMarker.length() - 1);
    Span span;
    while (span.count < most && room - span.bytes >= kLengthBytes &&
           batch_cost(span.bytes, span.count) < credit) {
      const auto prefix = load<LengthPrefix>(&queue[span.bytes]);
      if (prefix.length() > longest || prefix.following > room - span.bytes - kLengthBytes) break;
      span.bytes += kLengthBytes + prefix.following;
      ++span.count;
    }
    return span;
  }
  void handle_packed(std::size_t messages, std::uint64_t bytes, std::uint64_t cost) {
    packed_ += messages;
    packed_bytes_ += bytes;
    credit_.spend(cost);
  }
  // True once for each limit that holds messages back; waiting for the first credit is no stall.
  bool poll_stall() {
    return !has_credit() && std::exchange(stalled_at_, credit_.limit()) != credit_.limit();
  }

  void handle_credit(const CreditRecord& record) {
    expect(record.confirmed_bytes <= packed_bytes_, "a confirmation of bytes that were not sent");
    credit_.raise_to(record.limit);
    was_credited_ = true;
  }
  void handle_confirmed(std::uint64_t messages, bool last_is_partly_packed) {
    expect(messages >= confirmed_ && messages <= packed_ - (last_is_partly_packed ? 1 : 0),
           "a confirmation of messages that were not sent");
    confirmed_ = messages;
  }
  std::optional<YieldRecord> handle_recall(const RecallRecord& recall, std::uint64_t published) {
    if (unpacked(published) != 0 || credit_.available() <= recall.keep) return std::nullopt;
    const YieldRecord yield{credit_.available() - recall.keep};
    credit_.spend(yield.credit);
    return yield;
  }
  void want_flush() { flush_wanted_ = true; }
  std::optional<FlushRecord> poll_flush(std::uint64_t published) {
    if (state_ != State::open || !std::exchange(flush_wanted_, false)) return std::nullopt;
    const std::uint64_t sent = std::min(published, last_);
    if (sent <= std::max(confirmed_, flush_asked_)) return std::nullopt;
    return FlushRecord{flush_asked_ = sent};
  }

 private:
  State state_ = State::unopened;
  ChannelCredit credit_;
  std::uint64_t longest_ = 0;  // that the peer takes, with the head
  std::uint64_t packed_ = 0;
  std::uint64_t packed_bytes_ = 0;
  std::uint64_t confirmed_ = 0;
  std::uint64_t last_ = UINT64_MAX;
  std::uint64_t flush_asked_ = 0;
  std::uint64_t stalled_at_ = 0;
  bool flush_wanted_ = false;
  bool was_credited_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
