// The part of Session that joins it to its paged transfers and extra rails.
#include "base/probe.hpp"
#include "runtime/endpoint/session.hpp"

namespace verbline::VERBLINE_ABI::detail {

PagedTransfers& Session::paged() {
  if (!paged_) {
    paged_ = std::make_unique<PagedTransfers>(channels_.context(), core_->shares());
    if (gave_up_waiting_) paged_->give_up(*life_.close_reason());
  }
  return *paged_;
}

void Session::add_transfer(const std::shared_ptr<TransferState>& transfer, TransferState::Order order) {
  try {
    paged().add(transfer, std::move(order));
  } catch (const std::bad_alloc&) {
    transfer->finish(bare_error(Errc::out_of_memory));
  }
  if (life_.close_reason()) loop_.schedule(review_);
}

void Session::on_session_record(const Record& record) {
  if (record.header.kind == Kind::rails_wanted) return on_rails_wanted();
  if (record.header.kind != Kind::rail_lost) return paged().on_record(record);
  const auto lost = parse_plain<RailLostRecord>(record.payload);
  if (lost.epoch != epoch()) return;
  if (lost.blackholed != 0) on_rail_gone(lost.rail, ExtraRail::Fate::blackholed);
  for (ExtraRail& rail : rails_)
    if (rail.id() == lost.rail) rail.fail({Cause::replaced, Errc::unreachable, "the peer gave it up"});
}

void Session::break_link(std::string_view why) {
  guard([&] { lose_link({Cause::silence, Errc::unreachable, std::string(why)}); });
}

void Session::start_first_rail() {
  Link* link = reading_link();
  if (link == nullptr) return;
  first_rail_.link = link;
  first_rail_.peer = link_address_;
  channels_.reads.attach(first_rail_);
  channels_.reads.start_reading(first_rail_);
  next_wish_for_rails_ = kAtOnce;
}

ExtraRail& Session::add_rail(RailId id, std::string peer) {
  const ExtraRail::Parts parts{loop_, host_.frames(), channels_.reads, handshake_, *this, *this};
  return rails_.emplace_back(parts, id, std::move(peer));
}

// Only the dialler can make rails, and it does not see the acceptor's READs.
void Session::on_reads_posted() {
  for (ExtraRail& rail : rails_) rail.watch();
  if (loop_.now() < next_wish_for_rails_ || config_.max_rails == 1) return;
  next_wish_for_rails_ = loop_.now() + config_.link_timeout / 4;
  if (handshake_.role() == Role::dialler) return on_rails_wanted();
  if (!life_.close_reason()) channels_.scheduler.send_control(Kind::rails_wanted, 0);
}

void Session::on_rail_up() {
  channels_.on_rail_up();
  if (paged_) paged_->on_rail_up();
}

void Session::on_rail_read(std::size_t bytes) {
  path_.note_read(bytes);
  loop_.note_traffic();
  transmit_soon();
}

// A rail that ends with the session's own link is no news, and that may be the next to be heard of.
void Session::on_rail_broken(const ExtraRail& rail, const Fault& fault) {
  const bool peer_knows = fault.cause == Cause::replaced || fault.cause == Cause::disconnected;
  context_.log.write(
      peer_knows ? LogLevel::info : LogLevel::warning,
      fmt::format("the rail to {} broke: {}; its work moves to the others", rail.peer(), fault.text),
      peer_knows ? "rail ended" : "rail broke");
  if (fault.cause == Cause::replaced) return;
  const RailLostRecord record{epoch(), rail.id(), rail.fate() == ExtraRail::Fate::blackholed ? 1U : 0U};
  channels_.scheduler.send_control(Kind::rail_lost, 0, plain_bytes(record));
}

void Session::on_rail_retired(ExtraRail& rail) noexcept {
  const RailId id = rail.id();
  const ExtraRail::Fate fate = rail.fate();
  rails_.remove_if([&](const ExtraRail& each) { return &each == &rail; });
  if (!link_is_up()) return finish_retiring();
  if (fate == ExtraRail::Fate::broke) next_wish_for_rails_ = kAtOnce;
  on_rail_gone(id, fate);
  transmit_soon();
}

}  // namespace verbline::VERBLINE_ABI::detail
