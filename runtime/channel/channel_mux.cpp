#include "runtime/channel/channel_mux.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// An honest peer can have us queue an accept, a closed and a freed record for each channel, and some chunk
// requests.
constexpr std::size_t kControlBytesPerChannel = 8192;
constexpr std::size_t kControlBytesBesides = 1 << 20;

template <class Table, class Visit>
void for_each_in(const Table& table, Visit visit) {
  for (const auto& channel : table)
    if (channel) visit(*channel);
}

template <class Table>
auto& channel_in(const Table& table, std::uint32_t number) {
  expect(number < table.size() && table[number], "a record for a channel that is not open");
  return *table[number];
}

}  // namespace

template <class Visit>
void ChannelMux::for_each(Visit visit) const {
  for_each_in(opened_, visit);
  for_each_in(accepted_, visit);
}

template <class Visit>
void ChannelMux::for_each_pair(Visit visit) const {
  for_each([&](auto& channel) { visit(channel.sending(), channel.receiving()); });
  if (streams != nullptr) streams->for_each(visit);
}

void ChannelMux::add(const ChannelRequest& request) {
  while (first_free_ < opened_.size() && opened_[first_free_]) ++first_free_;
  if (first_free_ == opened_.size()) opened_.emplace_back();
  const auto number = static_cast<std::uint32_t>(first_free_);
  opened_[number] = std::make_unique<OpenedChannel>(context_, number, request);
  if (finish_reason_) opened_[number]->finish(*finish_reason_);
  if (started_) open_or_drop(number);
}

void ChannelMux::set_terms(const PeerTerms& terms) {
  terms_ = terms;
  for_each_pair([](SendStream* sending, ReceiveStream* /*receiving*/) {
    if (sending != nullptr) sending->on_new_terms();
  });
}

void ChannelMux::start(const Greeting& first) {
  terms_.max_message_bytes = first.max_message_bytes;
  terms_.max_channels = first.max_channels;
  terms_.max_streams = first.max_streams;
  started_ = true;
  for (std::uint32_t number = 0; number < opened_.size(); ++number) open_or_drop(number);
  if (streams != nullptr) streams->start();
}

void ChannelMux::open_or_drop(std::uint32_t number) {
  opened_[number]->open();
  if (opened_[number]->sending()->ended()) free_opened(number);
}

void ChannelMux::free_opened(std::uint32_t number) {
  opened_[number].reset();
  first_free_ = std::min<std::size_t>(first_free_, number);
  context_.link.on_channel_freed();
}

[[gnu::noinline]] void ChannelMux::to_streams(const Record& record) {
  context_.link.on_stream_record(record);
}

inline void ChannelMux::to_receiver(const Record& record) {
  if (record.header.stream >= kStreamBit) [[unlikely]]
    return to_streams(record);
  const std::uint32_t number = record.header.stream / 2;
  const bool answers = record.header.stream % 2 != 0;
  ReceiveStream* stream =
      answers ? channel_in(opened_, number).receiving() : channel_in(accepted_, number).receiving();
  if (stream != nullptr) [[likely]]
    return stream->on_record(record);
  expect(answers && opened_[number]->life().end_sent(), "messages for a channel that was not accepted");
}

inline void ChannelMux::to_sender(const Record& record) {
  if (record.header.stream >= kStreamBit) [[unlikely]]
    return to_streams(record);
  const std::uint32_t number = record.header.stream / 2;
  const bool answers = record.header.stream % 2 != 0;
  SendStream* stream =
      answers ? channel_in(accepted_, number).sending() : channel_in(opened_, number).sending();
  expect(stream != nullptr, "credit for answers that a channel does not have");
  stream->on_record(record);
}

void ChannelMux::on_records(Bytes records) {
  scheduler.pace.note_heard();
  while (!records.empty()) {
    switch (const Record record = take_record(records); record.header.kind) {
      case Kind::messages:
      case Kind::fragment:
      case Kind::rendezvous:
      case Kind::push:
      case Kind::chunk:
      case Kind::flush: to_receiver(record); break;
      case Kind::credit:
      case Kind::chunk_request: to_sender(record); break;
      default: dispatch_control(record, record.header.stream / 2);
    }
  }
}

[[gnu::noinline]] void ChannelMux::dispatch_control(const Record& record, std::uint32_t number) {
  const Kind kind = record.header.kind;
  const bool is_paged = kind >= Kind::rails_wanted && kind <= Kind::transfer_end;
  if (record.header.stream >= kStreamBit && !is_paged) return to_streams(record);
  switch (kind) {
    case Kind::extension:
      expect(extension_.size() + record.payload.size() <= Extension::kMaxBytes,
             "an extension that is too long");
      return append(extension_, record.payload);
    case Kind::cancel:
      return channel_in(accepted_, number).on_cancel(parse_plain<CancelRecord>(record.payload));
    case Kind::recall:
    case Kind::fetched:
    case Kind::clock_request:
    case Kind::key_request: return to_sender(record);
    case Kind::verdict:
    case Kind::clock:
    case Kind::finish:
    case Kind::yield:
    case Kind::keys: return to_receiver(record);
    case Kind::open: return on_open(number, record.payload);
    case Kind::end: return channel_in(accepted_, number).on_end();
    case Kind::accept:
      return channel_in(opened_, number).on_accept(AcceptRecord::parse(record.payload), take_extension());
    case Kind::closed: return channel_in(opened_, number).on_closed(ClosedRecord::parse(record.payload));
    case Kind::freed: channel_in(opened_, number).life().handle_freed(); return free_opened(number);
    case Kind::goodbye: peer_said_goodbye_ = true; return context_.loop.schedule(context_.changed);
    default: expect(is_paged, "a record of unknown kind"); context_.link.on_session_record(record);
  }
}

void ChannelMux::expect_room_for_answers() const {
  const Config& config = context_.loop.context().config;
  const std::size_t channels = config.max_channels + (streams != nullptr ? config.max_streams : 0);
  expect(scheduler.bytes_besides_opens() <= kControlBytesBesides + 2 * channels * kControlBytesPerChannel,
         "channels opened faster than their answers were read");
}

void ChannelMux::on_open(std::uint32_t number, Bytes payload) {
  const std::size_t max_channels = context_.loop.context().config.max_channels;
  expect(number < max_channels && !peer_said_goodbye_, "a channel past max_channels, or after goodbye");
  expect_room_for_answers();
  if (number >= accepted_.size()) accepted_.resize(number + 1);
  expect(!accepted_[number], "a channel opened twice");
  accepted_[number] = std::make_unique<AcceptedChannel>(context_, number, ++opens_heard_,
                                                        OpenRecord::parse(payload), take_extension().shapes,
                                                        [this, number] { accepted_[number].reset(); });
  if (finish_reason_) accepted_[number]->finish(gave_up_answers_);
  accepted_[number]->find_mailbox();
}

void ChannelMux::on_link_up() {
  for_each_pair([](SendStream* sending, ReceiveStream* /*receiving*/) {
    if (sending != nullptr) sending->on_link_up();
  });
  on_rail_up();
}

void ChannelMux::on_rail_up() {
  for_each_pair([](SendStream* /*sending*/, ReceiveStream* receiving) {
    if (receiving != nullptr) receiving->on_rail_up();
  });
}

void ChannelMux::on_link_retired() {
  reads.on_link_retired();
  for_each_pair([](SendStream* sending, ReceiveStream* receiving) {
    if (receiving != nullptr) receiving->on_link_retired();
    if (sending != nullptr) sending->on_link_retired();
  });
}

void ChannelMux::finish(const Error& why) {
  finish_reason_ = why;
  for_each_in(opened_, [&](OpenedChannel& channel) { channel.finish(why); });
  for_each_in(accepted_, [](AcceptedChannel& channel) { channel.finish(false); });
  if (streams != nullptr) streams->finish(why);
}

void ChannelMux::give_up_answers() {
  if (std::exchange(gave_up_answers_, true)) return;
  for_each_in(opened_, [&](OpenedChannel& channel) { channel.give_up_answers(*finish_reason_); });
  for_each_in(accepted_, [](AcceptedChannel& channel) { channel.finish(true); });
}

bool ChannelMux::settled() const {
  const auto settled = [](const auto& channel) { return !channel || channel->settled(); };
  return all_of(opened_, settled) && all_of(accepted_, settled) && (streams == nullptr || streams->settled());
}

bool ChannelMux::awaits_mailbox() const {
  bool awaits = false;
  for_each_pair([&](SendStream* sending, ReceiveStream* /*receiving*/) {
    awaits |= sending != nullptr && sending->awaits_mailbox();
  });
  return awaits;
}

void ChannelMux::end(const Error& why) noexcept {
  for_each([&](auto& channel) { channel.end(why); });
  opened_.clear();
  accepted_.clear();
  if (streams != nullptr) streams->end(why);
  reads.clear();
}

}  // namespace verbline::VERBLINE_ABI::detail
