#include "runtime/stream/stream_table.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail {

BidiStream& StreamTable::make(std::uint32_t id) {
  auto stream = std::make_unique<BidiStream>(context_, id, [this, id] {
    id % 2 == 0 ? (--opened_, on_freed_()) : void(answered_.erase(id));
    streams_.erase(id);
  });
  return *streams_.emplace(id, std::move(stream)).first->second;
}

bool StreamTable::try_open(BidiStream& stream) {
  if (opened_ < context_.terms.max_streams) {
    ++opened_;
    stream.open();
    return true;
  }
  stream.end(errorf(Errc::out_of_memory,
                    "{} takes {} streams on one endpoint; end some, or raise its Config::max_streams",
                    context_.endpoint.peer_address(), context_.terms.max_streams));
  on_freed_();
  context_.loop.schedule(context_.changed);
  return false;
}

// A number is not used again soon, since records may still come for a stream that is over.
void StreamTable::add(const std::shared_ptr<StreamState>& state, const ChannelType& type) {
  while (streams_.contains(next_id_ | kStreamBit)) next_id_ += 2;
  const std::uint32_t id = next_id_ | kStreamBit;
  BidiStream& stream = make(id);
  next_id_ += 2;
  stream.begin(state, type);
  if (channels_.finish_reason()) stream.finish(*channels_.finish_reason());
  if (channels_.started() && !try_open(stream)) streams_.erase(id);
}

void StreamTable::on_record(const Record& record) {
  const std::uint32_t id = record.header.stream ^ 1;
  if (record.header.kind == Kind::open) return on_open(id, record.payload);
  const auto found = streams_.find(id);
  if (record.header.kind != Kind::accept) {
    if (found == streams_.end()) return;
    found->second->on_record(record);
    if (found->second->is_over()) answered_.erase(id);  // the peer's next record may take its place
    return;
  }
  expect(found != streams_.end(), "an accept record out of turn");
  found->second->on_accept(AcceptRecord::parse(record.payload), channels_.take_extension());
}

void StreamTable::on_open(std::uint32_t id, Bytes payload) {
  expect(id % 2 != 0 && !streams_.contains(id) && !channels_.peer_said_goodbye(),
         "a stream opened twice, or after goodbye");
  channels_.expect_room_for_answers();
  OpenRecord request = OpenRecord::parse(payload);
  Extension extension = channels_.take_extension();
  if (channels_.finish_reason())
    return BidiStream::refuse(context_.scheduler, id, Errc::peer_closed, kEndpointCloses);
  expect(answered_.size() < context_.loop.context().config.max_streams, "a stream past max_streams");
  BidiStream& stream = make(id);
  answered_.insert(id);
  stream.answer(std::move(request), std::move(extension));
}

void StreamTable::for_each(Function<void(SendStream*, ReceiveStream*)> visit) {
  for (const auto& [id, stream] : streams_) visit(stream->sending(), stream->receiving());
}

void StreamTable::start() {
  std::erase_if(streams_, [this](const auto& each) { return !try_open(*each.second); });
}

void StreamTable::finish(const Error& why) {
  for (const auto& [id, stream] : streams_) stream->finish(why);
}

bool StreamTable::settled() const {
  return all_of(streams_, [](const auto& each) { return each.second->has_nothing_to_say(); });
}

void StreamTable::end(const Error& why) noexcept {
  for (const auto& [id, stream] : streams_) stream->end(why);
  streams_.clear();
}

}  // namespace verbline::VERBLINE_ABI::detail
