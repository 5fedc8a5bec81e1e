#include "runtime/stream/stream_table.hpp"

#include "base/failure.hpp"

namespace verbline::inline VERBLINE_ABI::detail {

Conversation& StreamTable::make(std::uint32_t id) {
  auto conversation = std::make_unique<Conversation>(context_, id, [this, id] {
    id % 2 == 0 ? (--opened_, on_freed_()) : void(answered_.erase(id));
    conversations_.erase(id);
  });
  return *conversations_.emplace(id, std::move(conversation)).first->second;
}

bool StreamTable::try_open(Conversation& conversation) {
  if (opened_ < context_.terms.max_streams) {
    ++opened_;
    conversation.open();
    return true;
  }
  conversation.end(errorf(Errc::out_of_memory,
                          "{} takes {} streams on one endpoint; end some, or raise its Config::max_streams",
                          context_.endpoint.peer_address(), context_.terms.max_streams));
  on_freed_();
  context_.loop.schedule(context_.changed);
  return false;
}

// A number is not used again soon, since records may still come for a stream that is over.
void StreamTable::add(const std::shared_ptr<StreamState>& state, const ChannelType& type) {
  while (conversations_.contains(next_id_ | kStreamBit)) next_id_ += 2;
  const std::uint32_t id = next_id_ | kStreamBit;
  Conversation& conversation = make(id);
  next_id_ += 2;
  conversation.begin(state, type);
  if (channels_.finish_reason()) conversation.finish(*channels_.finish_reason());
  if (channels_.started() && !try_open(conversation)) conversations_.erase(id);
}

void StreamTable::on_record(const Record& record) {
  const std::uint32_t id = record.header.stream ^ 1;
  if (record.header.kind == Kind::open) return on_open(id, record.payload);
  const auto found = conversations_.find(id);
  if (record.header.kind != Kind::accept) {
    if (found == conversations_.end()) return;
    found->second->on_record(record);
    if (found->second->is_over()) answered_.erase(id);  // the peer's next record may take its place
    return;
  }
  expect(found != conversations_.end(), "an accept record out of turn");
  found->second->on_accept(AcceptRecord::parse(record.payload), channels_.take_annex());
}

void StreamTable::on_open(std::uint32_t id, Bytes payload) {
  expect(id % 2 != 0 && !conversations_.contains(id) && !channels_.peer_said_goodbye(),
         "a stream opened twice, or after goodbye");
  channels_.expect_room_for_answers();
  OpenRecord request = OpenRecord::parse(payload);
  Annex annex = channels_.take_annex();
  if (channels_.finish_reason())
    return Conversation::refuse(context_.scheduler, id, Errc::peer_closed, kEndpointCloses);
  expect(answered_.size() < context_.loop.context().config.max_streams, "a stream past max_streams");
  Conversation& conversation = make(id);
  answered_.insert(id);
  conversation.answer(std::move(request), std::move(annex));
}

void StreamTable::for_each(Function<void(SendStream*, ReceiveStream*)> visit) {
  for (const auto& [id, conversation] : conversations_)
    visit(conversation->sending(), conversation->receiving());
}

void StreamTable::start() {
  std::erase_if(conversations_, [this](const auto& each) { return !try_open(*each.second); });
}

void StreamTable::finish(const Error& why) {
  for (const auto& [id, conversation] : conversations_) conversation->finish(why);
}

bool StreamTable::settled() const {
  return all_of(conversations_, [](const auto& each) { return each.second->has_nothing_to_say(); });
}

void StreamTable::end(const Error& why) noexcept {
  for (const auto& [id, conversation] : conversations_) conversation->end(why);
  conversations_.clear();
}

}  // namespace verbline::detail
