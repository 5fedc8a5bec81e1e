#include "runtime/channel/channel_table.hpp"
#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

// An honest peer can make us queue a few control records for each channel, and those of its calls.
constexpr std::size_t kControlBytesPerChannel = 8192;
constexpr std::size_t kControlBytesBesides = 1 << 20;

bool is_our_caller(const Channel& channel) {
  return channel.carries == Carries::calls && was_begun_here(channel.id);
}

}  // namespace

template <class Visit>
void ChannelTable::for_each(Visit visit) const {
  for (const auto& channel : channels_)
    if (channel) visit(*channel);
}

Channel& ChannelTable::make(std::uint32_t id, Carries carries) {
  if (id >= channels_.size()) channels_.resize(id + 1);
  channels_[id] = std::make_unique<Channel>(*this, id, carries);
  return *channels_[id];
}

void ChannelTable::add(const ChannelRequest& request) {
  if (free_ids_.empty()) {
    if (free_ids_.capacity() <= next_id_ / 2) free_ids_.reserve(next_id_ + 1);
    free_ids_.push_back(std::exchange(next_id_, next_id_ + 2));
  }
  Channel& channel = make(free_ids_.back(), request.type.carries);
  free_ids_.pop_back();
  channel.begin(request);
  if (close_reason_) channel.begin_closing(*close_reason_);
  if (wind_down_reason_ && is_our_caller(channel)) channel.sender()->finish(*wind_down_reason_);
  if (started_) open_or_drop(channel);
}

void ChannelTable::start() {
  started_ = true;
  for_each([this](Channel& channel) { open_or_drop(channel); });
}

void ChannelTable::open_or_drop(Channel& channel) {
  const PeerTerms& terms = context.links.terms();
  const std::size_t most = ChannelCounts::limit(channel.carries, terms);
  const bool has_room = opened_.of(channel.carries)++ < most &&
                        channel.id / 2 < std::uint64_t{terms.max_channels} + terms.max_streams;
  if (channel.sender()->ended()) {  // it was cancelled
    channel.end(*channel.sender()->finish_reason());
  } else if (has_room) {
    return channel.open();
  } else {
    VERBLINE_PROBE("channel.over_peer_limit");
    const bool of_streams = is_stream(channel.carries);
    channel.end(errorf(Errc::out_of_memory,
                       "{} takes {} {} on one endpoint; {} some, or raise its Config::{}",
                       context.links.peer_address(), most, of_streams ? "streams" : "outboxes and callers",
                       of_streams ? "end" : "destroy", of_streams ? "max_streams" : "max_channels"));
  }
  context.loop.schedule(context.changed);
  remove(channel);
}

void ChannelTable::remove(Channel& channel) {
  const std::uint32_t id = channel.id;
  const Carries carries = channel.carries;
  channels_[id].reset();
  --(was_begun_here(id) ? opened_ : answered_).of(carries);
  if (wind_down_reason_) context.loop.schedule(context.changed);
  if (!was_begun_here(id)) return;
  free_ids_.push_back(id);
  owner.on_channel_freed(carries);
}

void ChannelTable::on_record(const Record& given) {
  Record record = given;
  const Kind kind = record.header.kind;
  ByteVector whole;
  if (kind == Kind::part || (!parts_.empty() && (kind == Kind::open || kind == Kind::accept))) {
    expect(parts_.size() + record.payload.size() <= kMaxBytesInParts, "a record in too many parts");
    append(parts_, record.payload);
    if (kind == Kind::part) return;
    whole.swap(parts_);
    record.payload = whole;
  }
  const std::uint32_t id = our_id(record.header);
  if (kind == Kind::open) return on_open(id, OpenRecord::parse(record.payload));
  expect(id < channels_.size() && channels_[id], "a record for a channel that is not open");
  channels_[id]->on_record(record);
  if (channels_[id]->life().is_over()) remove(*channels_[id]);  // the next record may open its successor
}

void ChannelTable::on_open(std::uint32_t id, OpenRecord record) {
  const Config& config = context.loop.context().config;
  const std::size_t most = std::size_t{config.max_channels} + config.max_streams;
  expect(!was_begun_here(id) && id / 2 < most && (id >= channels_.size() || !channels_[id]) &&
             !peer_said_goodbye,
         "a channel opened twice, or after goodbye");
  expect(answered_.of(record.carries) < ChannelCounts::limit(record.carries, config),
         "a channel past max_channels or max_streams");
  const std::size_t in_use = config.max_channels + channels_.size();
  expect(context.links.scheduler.bytes_besides_opens() <=
             kControlBytesBesides + 2 * in_use * kControlBytesPerChannel,
         "channels opened faster than their answers were read");
  Channel& channel = make(id, record.carries);
  ++answered_.of(record.carries);
  channel.answer(std::move(record), ++opens_heard_);
}

void ChannelTable::on_new_terms() {
  for_each([](Channel& channel) {
    if (channel.sender() != nullptr) channel.sender()->on_new_terms();
  });
}

void ChannelTable::on_link_up() {
  for_each([](Channel& channel) {
    if (channel.sender() != nullptr) channel.sender()->on_link_up();
  });
  on_rail_up();
}

void ChannelTable::on_rail_up() {
  for_each([](Channel& channel) {
    if (channel.receiver() != nullptr) channel.receiver()->on_rail_up();
  });
}

void ChannelTable::on_link_retired() {
  for_each([](Channel& channel) {
    if (channel.sender() != nullptr) channel.sender()->on_link_retired();
  });
}

void ChannelTable::wind_down(const Error& why) {
  wind_down_reason_ = why;
  for_each([&](Channel& channel) {
    if (is_our_caller(channel)) channel.sender()->finish(why);
  });
}

// A subscription has no end of its own, so it is not waited for.
bool ChannelTable::is_wound_down() const {
  return wind_down_reason_ && none_of(channels_, [](const auto& channel) {
           return channel && (channel->carries == Carries::stream || is_our_caller(*channel));
         });
}

void ChannelTable::begin_closing(const Error& why) {
  close_reason_ = why;
  for_each([&](Channel& channel) { channel.begin_closing(why); });
}

void ChannelTable::give_up_answers() {
  if (!std::exchange(gave_up_answers_, true))
    for_each([&](Channel& channel) { channel.give_up_answers(*close_reason_); });
}

bool ChannelTable::settled() const {
  return all_of(channels_, [](const auto& channel) { return !channel || channel->settled(); });
}

bool ChannelTable::loses_nothing() const {
  return all_of(channels_, [](const auto& channel) { return !channel || channel->loses_nothing(); });
}

bool ChannelTable::awaits_mailbox() const {
  return any_of(channels_, [](const auto& channel) {
    return channel && channel->sender() != nullptr && channel->sender()->awaits_mailbox();
  });
}

void ChannelTable::end(const Error& why) noexcept {
  for_each([&](Channel& channel) { channel.end(why); });
  channels_.clear();
}

}  // namespace verbline::VERBLINE_ABI::detail
