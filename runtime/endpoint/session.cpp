#include "runtime/endpoint/session.hpp"
#include "base/failure.hpp"
#include "runtime/endpoint/worker.hpp"

namespace verbline::VERBLINE_ABI::detail {

Session::Session(Worker& worker, std::shared_ptr<EndpointCore> core, MakeLinks make_links)
    : core_(std::move(core)),
      runtime_shares_(worker.shares()),
      links_(make_links({loop_, worker.frames(), *this, life_, core_->counters, *core_->key(),
                         *core_->fact(&EndpointCore::Facts::address), core_->config()})),
      remove_(loop_.remote(), [this, &worker] { worker.remove(core_->id()); }),
      channels_({loop_, *links_, bulk_, worker.directory(), Endpoint(core_), core_->arena, review_}, *core_) {
  core_->session = this;
}

void Session::add_channel(const ChannelRequest& request) {
  try {
    channels_.add(request);
  } catch (const std::bad_alloc&) {
    links_->on_exception();
    request.turn_down(bare_error(Errc::out_of_memory));
  }
  review_if_ending();
}

PagedTransfers& Session::paged() {
  if (!paged_) {
    paged_ = std::make_unique<PagedTransfers>(*links_, bulk_, Endpoint(core_), core_->shares(),
                                              runtime_shares_, review_);
    if (gave_up_waiting_) paged_->give_up(*life_.close_reason());
  }
  return *paged_;
}

void Session::add_transfer(const std::shared_ptr<TransferState>& transfer, TransferState::Order order) {
  transfer->add_or_fail([&] { paged().add(transfer, std::move(order)); });
  review_if_ending();
}

// A frame often holds one record of messages, and then the receiver is the last thing to call.
void Session::on_records(Bytes records, Bytes tail) {
  Bytes rest = records;
  const Record first = take_record(rest, tail);
  ChannelReceiver* receiver = rest.empty() ? channels_.receiver_of_messages(first.header) : nullptr;
  if (receiver == nullptr) return on_each_record(records, tail);
  receiver->on_messages(first.payload, first.header.count, first.header.flags);
}

[[gnu::noinline]] void Session::on_each_record(Bytes records, Bytes tail) {
  while (!records.empty()) {
    const Record record = take_record(records, tail);
    ChannelReceiver* receiver = channels_.receiver_of_messages(record.header);
    receiver != nullptr ? receiver->on_messages(record.payload, record.header.count, record.header.flags)
                        : on_other_record(record);
  }
}

void Session::on_other_record(const Record& record) {
  const Kind kind = record.header.kind;
  expect(kind >= Kind::messages && kind <= Kind::sealed_bytes, "a record of unknown kind");
  if (kind >= Kind::sealed_read) return links_->on_sealed_record(record);
  if (kind <= Kind::end || kind == Kind::part || kind == Kind::gap) return channels_.on_record(record);
  if (kind <= Kind::pulled) return bulk_.on_record(record);
  if (kind <= Kind::transfer_end) return paged().on_record(record);
  if (kind <= Kind::rail_lost) return links_->on_rail_record(record);
  if (kind == Kind::draining)
    return core_->wind_down(
        errorf(Errc::peer_closed, "{} is draining, and takes no new calls or streams", links_->peer_title()));
  channels_.peer_said_goodbye = true;
  loop_.schedule(review_);
}

void Session::on_link_up(const Greeting& greeting, bool first) {
  core_->set_peer(links_->peer_address(), greeting);
  core_->set_protection(links_->handshake());
  core_->arena->set_open(links_->lends_tails());
  if (first) {
    core_->report(State::connected);
    if (life_.close_reason()) core_->report(State::closing);
    loop_.schedule(review_);
  }
  channels_.on_link_up();
  if (paged_) paged_->on_rail_up();
  if (first) channels_.start();
}

void Session::on_rail_up() {
  channels_.on_rail_up();
  if (paged_) paged_->on_rail_up();
}

void Session::on_link_retired() {
  links_->reads.on_link_retired();
  bulk_.on_link_retired();
  channels_.on_link_retired();
  if (paged_) paged_->on_link_retired();
}

// What an endpoint's handle asks of its session, which may have gone by the time that the loop hears of it.

void EndpointCore::place(const ChannelRequest& request) {
  note_placed();
  session != nullptr ? session->add_channel(request) : request.turn_down(refusal());
}

void EndpointCore::place(const std::shared_ptr<TransferState>& transfer, TransferState::Order order) {
  note_placed();
  if (session != nullptr) return session->add_transfer(transfer, std::move(order));
  order.memory = {};
  transfer->finish(refusal());
}

// False unless the loop can be borrowed, and has done all that was asked of it before.
bool EndpointCore::place_here(const std::shared_ptr<TransferState>& transfer, TransferState::Order& order) {
  const Loop::Borrowed loop(loop_.get());
  if (!loop || loop_->remote().has_work() || session == nullptr || fact(&Facts::refusal)) return false;
  loop.work_off([&] { session->add_transfer(transfer, std::move(order)); });
  return true;
}

void EndpointCore::on_key_check_asked() const {
  if (session == nullptr) return;
  session->check_key();
  if (!session->ended()) session->links().guard([this] { session->links().follow_tenant(); });
}

void EndpointCore::on_wind_down_asked() const {
  if (session != nullptr) session->wind_down(*fact(&Facts::winding_down));
}

void EndpointCore::on_drain_asked() const {
  if (session != nullptr) session->ask_peer_to_leave();
}

void EndpointCore::on_close_asked() {
  std::unique_lock lock(mutex_);
  const Linger linger = std::exchange(linger_, std::nullopt);
  const bool while_progress = std::exchange(closes_while_progress_, false);
  lock.unlock();
  if (session != nullptr && linger) session->close(refusal(), linger);
  if (session != nullptr && while_progress) session->close(refusal(), std::nullopt);
}

void EndpointCore::replace_link() {
  loop_->remote().post([self = shared_from_this()] {
    if (self->session != nullptr) self->session->links().replace_link();
  });
}

}  // namespace verbline::VERBLINE_ABI::detail
