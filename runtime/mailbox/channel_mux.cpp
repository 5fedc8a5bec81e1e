#include "runtime/mailbox/channel_mux.hpp"

#include <algorithm>

namespace verbline::detail {
namespace {

// An honest peer can have us queue an accept, a closed and a released record for each channel, and some
// pulls.
constexpr std::size_t kControlBytesPerChannel = 4096;
constexpr std::size_t kControlBytesBesides = 1 << 20;
constexpr std::uint32_t kCallsWorthADoorbell = 16;

template <class Table, class Visit>
void for_each_open(const Table& table, Visit visit) {
  for (const auto& channel : table) {
    if (channel) visit(*channel);
  }
}

}  // namespace

ChannelMux::ChannelMux(Loop& loop, SessionLink& carrier, Directory& directory, Endpoint endpoint,
                       EndpointCounters& counters, Job& changed)
    : context_(loop, carrier, directory, std::move(endpoint), counters), changed_(changed) {}

void ChannelMux::add(const ChannelRequest& order) {
  while (first_free_ < local_.size() && local_[first_free_]) ++first_free_;
  if (first_free_ == local_.size()) local_.emplace_back();
  const auto number = static_cast<std::uint32_t>(first_free_);
  local_[number] = std::make_unique<OpenedChannel>(context_, number, order, changed_);
  if (finish_reason_) local_[number]->finish(*finish_reason_);
  if (started_) open_or_drop(number);
}

void ChannelMux::start(const PeerTerms& terms) {
  context_.terms = terms;
  started_ = true;
  for (std::uint32_t number = 0; number < local_.size(); ++number) open_or_drop(number);
}

void ChannelMux::open_or_drop(std::uint32_t number) {
  local_[number]->open();
  if (local_[number]->stream().ended()) remove_local(number);
}

void ChannelMux::remove_local(std::uint32_t number) {
  local_[number].reset();
  first_free_ = std::min<std::size_t>(first_free_, number);
  context_.carrier.on_channel_ended();
}

OpenedChannel& ChannelMux::local(std::uint32_t number) const {
  expect(number < local_.size() && local_[number], "a record for a channel that is not open");
  return *local_[number];
}

AcceptedChannel& ChannelMux::remote(std::uint32_t number) const {
  expect(number < remote_.size() && remote_[number], "a record for a channel that is not open");
  return *remote_[number];
}

bool ChannelMux::on_records(Bytes records) {
  context_.pace.note_heard();
  while (!records.empty()) dispatch(take_record(records));
  return std::exchange(context_.calls_handled, 0) >= kCallsWorthADoorbell;
}

inline void ChannelMux::to_receiver(const Record& record) {
  const std::uint32_t number = record.header.stream / 2;
  const bool replies = record.header.stream % 2 != 0;
  ReceiveStream* stream = replies ? local(number).replies() : remote(number).stream();
  if (stream != nullptr) [[likely]]
    return stream->on_record(record);
  expect(replies && local(number).end_sent(), "messages for a channel that was not accepted");
}

inline void ChannelMux::to_sender(const Record& record) {
  const std::uint32_t number = record.header.stream / 2;
  SendStream* stream = record.header.stream % 2 != 0 ? remote(number).replies() : &local(number).stream();
  expect(stream != nullptr, "credit for replies that a channel does not have");
  stream->on_record(record);
}

inline void ChannelMux::dispatch(const Record& record) {
  switch (record.header.kind) {
    case Kind::messages:
    case Kind::fragment:
    case Kind::rendezvous:
    case Kind::chunk:
    case Kind::flush: return to_receiver(record);
    case Kind::credit:
    case Kind::chunk_request: return to_sender(record);
    default: return dispatch_control(record, record.header.stream / 2);
  }
}

[[gnu::noinline]] void ChannelMux::dispatch_control(const Record& record, std::uint32_t number) {
  switch (record.header.kind) {
    case Kind::recall:
    case Kind::yield:
      expect((context_.terms.features & kCreditRecall) != 0, "a record of a feature that was not agreed");
      return record.header.kind == Kind::recall ? to_sender(record) : to_receiver(record);
    case Kind::open: return on_open(number, record.payload);
    case Kind::end: return remote(number).on_end();
    case Kind::accept: return local(number).on_accept(parse_plain<AcceptRecord>(record.payload));
    case Kind::closed: return local(number).on_closed(ClosedRecord::parse(record.payload));
    case Kind::freed:
      expect(local(number).end_sent(), "a channel released before its end");
      return remove_local(number);
    case Kind::goodbye: peer_said_goodbye_ = true; return context_.loop.schedule(changed_);
    default: malformed("a record of unknown kind");
  }
}

void ChannelMux::on_open(std::uint32_t number, Bytes payload) {
  const std::size_t max_channels = context_.context.config.max_channels;
  expect(number < max_channels && !peer_said_goodbye_, "a channel past max_channels, or after goodbye");
  expect(context_.control.bytes() <= kControlBytesBesides + 2 * max_channels * kControlBytesPerChannel,
         "channels opened faster than their answers were read");
  if (number >= remote_.size()) remote_.resize(number + 1);
  expect(!remote_[number], "a channel opened twice");
  remote_[number] = std::make_unique<AcceptedChannel>(context_, number, OpenRecord::parse(payload), changed_,
                                                      [this, number] { remote_[number].reset(); });
  if (finish_reason_) remote_[number]->finish(gave_up_calls_);
  remote_[number]->find_mailbox();
}

// Control records go first, then credit; the streams take turns with what is left.
void ChannelMux::pack(FrameBuilder& frame) {
  for (; !context_.control.empty(); context_.control.pop()) {
    const Record record = context_.control.front();
    if (!frame.fits(record.payload.size())) return;
    frame.add(record.header.kind, record.header.stream, 0, record.payload);
    goodbye_is_packed_ |= record.header.kind == Kind::goodbye;
  }
  if (context_.pace.take_credit_ride()) context_.hurry_credit();
  while (!context_.credit_due.empty()) {
    if (!frame.fits(sizeof(CreditRecord))) return;
    take_front(context_.credit_due).pack_credit(frame);
  }
  while (!context_.ready.empty()) {
    SendStream& stream = take_front(context_.ready);
    if (!stream.pack(frame)) continue;
    if (!stream.ListHook<>::is_linked()) context_.ready.push_back(stream);
    if (frame.room() < SendStream::kSmallestFragmented) return;
  }
}

void ChannelMux::on_link_up() {
  for_each_open(local_, [](OpenedChannel& channel) { channel.stream().on_link_up(); });
  for_each_open(remote_, [](AcceptedChannel& channel) {
    if (channel.replies() != nullptr) channel.replies()->on_link_up();
  });
}

void ChannelMux::on_link_retired() {
  context_.reads.on_link_retired();
  const auto tell = [](ReceiveStream* stream) {
    if (stream != nullptr) stream->on_link_retired();
  };
  for_each_open(local_, [&](OpenedChannel& channel) { tell(channel.replies()); });
  for_each_open(remote_, [&](AcceptedChannel& channel) { tell(channel.stream()); });
}

void ChannelMux::trim() {
  for_each_open(local_, [](OpenedChannel& channel) { channel.stream().outbox().queue().trim(); });
  for_each_open(remote_, [](AcceptedChannel& channel) {
    if (channel.replies() != nullptr) channel.replies()->outbox().queue().trim();
  });
}

void ChannelMux::finish(const Error& why) {
  finish_reason_ = why;
  for_each_open(local_, [&](OpenedChannel& channel) { channel.finish(why); });
  for_each_open(remote_, [](AcceptedChannel& channel) { channel.finish(false); });
}

void ChannelMux::give_up_calls() {
  if (std::exchange(gave_up_calls_, true)) return;
  for_each_open(local_, [&](OpenedChannel& channel) { channel.give_up_calls(*finish_reason_); });
  for_each_open(remote_, [](AcceptedChannel& channel) { channel.finish(true); });
}

bool ChannelMux::settled() const {
  const auto settled = [](const auto& channel) { return !channel || channel->settled(); };
  return std::all_of(local_.begin(), local_.end(), settled) &&
         std::all_of(remote_.begin(), remote_.end(), settled);
}

bool ChannelMux::nothing_sent() const {
  return std::all_of(local_.begin(), local_.end(),
                     [](const auto& channel) { return !channel || channel->stream().settled(); });
}

void ChannelMux::end(const Error& why) noexcept {
  for_each_open(local_, [&](OpenedChannel& channel) { channel.end(why); });
  for_each_open(remote_, [&](AcceptedChannel& channel) { channel.end(why); });
  local_.clear();
  remote_.clear();
  context_.credit_timer.cancel();
}

}  // namespace verbline::detail
