// The part of Links that keeps the rails over which READs are made.
#include "base/probe.hpp"
#include "runtime/link/links.hpp"

namespace verbline::VERBLINE_ABI::detail {

void Links::on_rail_record(const Record& record) {
  if (record.header.kind == Kind::rails_wanted) return on_rails_wanted();
  const auto lost = parse_plain<RailLostRecord>(record.payload);
  if (lost.epoch != epoch()) return;
  if (lost.blackholed != 0) on_rail_gone(lost.rail, ExtraRail::Fate::blackholed);
  for (ExtraRail& rail : rails_)
    if (rail.id() == lost.rail) rail.fail({Cause::replaced, Errc::unreachable, "the peer gave it up"});
}

// Those of an earlier link are still replayed, and those of a rail that has gone were on their way.
void Links::on_sealed_record(const Record& record) {
  if (record.header.id != epoch()) return;
  const bool is_request = record.header.kind == Kind::sealed_read;
  const RailId id = is_request ? parse_plain<RailId>(record.payload) : 0;
  Rail* rail = reads.rail_at(place_of(id));
  if (rail == nullptr || rail->id != id) return;
  expect(rail->sealed != nullptr, "a sealed read on a link that has none");
  if (is_request) return rail->sealed->on_request(record.payload.subspan(sizeof id));
  if (!rail->sealed->on_bytes(record.payload)) return;
  reads.on_read(*rail, 1);
  transmit_soon();
}

void Links::start_first_rail() {
  if (!can_read()) return;
  if (seals_reads()) first_rail_.sealed = std::make_unique<ReadsInRecords>(*this);
  first_rail_.link = link_.get();
  first_rail_.peer = link_address_;
  reads.attach(first_rail_);
  reads.start_reading(first_rail_);
  next_wish_for_rails_ = kAtOnce;
  rail_search_ends_ = kNever;
}

void Links::on_reads_posted() {
  for (ExtraRail& rail : rails_) rail.watch();
  wish_for_rails();
}

bool Links::seek_rails() {
  if (config_.max_rails == 1) return false;
  wish_for_rails();
  rail_search_ends_ = std::min(rail_search_ends_, after(loop_.now(), config_.link_timeout));
  if (loop_.now() >= rail_search_ends_) return false;
  loop_.start_no_later_than(review_rails_, std::min(rail_search_ends_, next_wish_for_rails_));
  return true;
}

// Only the dialler can make rails, and it does not see the acceptor's READs.
void Links::wish_for_rails() {
  if (loop_.now() < next_wish_for_rails_ || config_.max_rails == 1) return;
  next_wish_for_rails_ = loop_.now() + config_.link_timeout / 4;
  if (handshake_.role() == Role::dialler) return on_rails_wanted();
  if (!life_.close_reason()) scheduler.send_control(Kind::rails_wanted, 0);
}

void Links::on_rail_read(std::size_t bytes) {
  path_.note_read(bytes);
  loop_.note_traffic();
  transmit_soon();
}

// A rail that ends with the session's own link is no news, and that may be the next to be heard of.
void Links::on_rail_broken(const ExtraRail& rail, const Fault& fault) {
  const bool peer_knows = fault.cause == Cause::replaced || fault.cause == Cause::disconnected;
  context_.log.write(
      peer_knows ? LogLevel::info : LogLevel::warning,
      fmt::format("the rail to {} broke: {}; its work moves to the others", rail.peer(), fault.text),
      peer_knows ? "rail ended" : "rail broke");
  if (fault.cause == Cause::replaced) return;
  const RailLostRecord record{epoch(), rail.id(), rail.fate() == ExtraRail::Fate::blackholed ? 1U : 0U};
  scheduler.send_control(Kind::rail_lost, 0, plain_bytes(record));
}

void Links::on_rail_retired(ExtraRail& rail) noexcept {
  const RailId id = rail.id();
  const ExtraRail::Fate fate = rail.fate();
  rails_.remove_if([&](const ExtraRail& each) { return &each == &rail; });
  if (!is_up()) return finish_retiring();
  if (fate == ExtraRail::Fate::broke) {
    next_wish_for_rails_ = kAtOnce;
    rail_search_ends_ = kNever;
  }
  loop_.start(review_rails_, loop_.now());  // a transfer may have had no other
  on_rail_gone(id, fate);
  transmit_soon();
}

}  // namespace verbline::VERBLINE_ABI::detail
