#include "runtime/bulk/reader.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

constexpr std::size_t kLongestPull = 1 << 30;

}  // namespace

void Reader::advance() {
  begun_ = true;
  if (halted_ || way_ == Way::pulling || (way_ != Way::reading && !has_pieces())) return;
  if (may_read && !links_.is_up()) return;
  if (way_ != Way::reading) {
    if (const std::optional<Obstacle> why = obstacle()) return pull(*why);
    if (!owner_.make_room(*this)) return;
    way_ = Way::awaiting_keys;
  }
  ask_for_keys();
  const Route::State state = links_.reads.start(shared_from_this());
  if (state == Route::State::ready) way_ = Way::reading;
  if (state == Route::State::impossible)
    pull(route(0)->parts.empty() ? Obstacle::source_unreachable : Obstacle::destination_unpinned);
}

// As far as is known yet. Some obstacles show only when the keys have come.
std::optional<Reader::Obstacle> Reader::obstacle() {
  const Rail* rail = links_.reads.rail_at(0);
  // Without a device, or when it is sealed, a READ is a copy by this thread.
  if (!may_read || rail == nullptr || ((!rail->domain || rail->sealed) && !cpu_access))
    return Obstacle::no_reads;
  const Route* keys = route(0);
  const bool has_keys = keys != nullptr && keys->state != Route::State::arriving;
  if (has_keys && keys->state == Route::State::impossible && !avoids_first_rail())
    return Obstacle::source_unreachable;
  for (std::size_t part = 0; has_keys && !rail->domain && part < part_count; ++part) {
    const std::uint64_t size = part_count == 1 ? reach : extents[part].size;
    if (size != 0 && !rail->link->reaches(keys->parts[part].remote_key, keys->parts[part].address, size))
      return Obstacle::source_unreachable;
  }
  // Frames are replayed, so with them a path that carries only short packets shows as an outage.
  const bool may_be_copied =
      may_always_pull || (has_keys && !source_is_never_copied && none_of(parts, &Storage::never_copied));
  if (may_be_copied && links_.reads.blackholed_links() >= ReadQueue::kBlackholedByChance)
    return Obstacle::blackholed;
  return std::nullopt;
}

void Reader::ask_for_keys() {
  if (!may_read || halted_) return;
  const RailPlaces places = links_.reads.keys_to_ask_for(*this);
  if (places == 0) return;
  keys_to_ask_for_ |= places;
  talk();
  if ((places & 1) != 0 && may_always_pull) links_.reads.note_asked();  // links may die faster than keys come
}

void Reader::pull(Obstacle why) {
  if (!owner_.may_pull(*this, why)) return;
  way_ = Way::pulling;
  talk();
}

void Reader::expect_push() {
  way_ = Way::pulling;
  while (has_pieces()) pulled_.push_back(take_piece(kLongestPull));
}

Reader::Left Reader::pack(FrameBuilder& frame) {
  if (keys_to_ask_for_ != 0) {
    if (!frame.fits(sizeof(KeyRequest))) return Left::more;
    frame.add(Kind::key_request, id, 0,
              plain_bytes(KeyRequest{links_.epoch(), std::exchange(keys_to_ask_for_, 0)}));
  }
  if (way_ != Way::pulling) return Left::nothing;
  pulled_.erase(pulled_.begin(),
                pulled_.begin() + static_cast<std::ptrdiff_t>(std::exchange(next_pulled_, 0)));
  const auto wants_more = [&] { return has_pieces() && pulled_.size() < kMaxPulls; };
  boost::container::small_vector<Pull, 2> pulls;
  for (const std::size_t most = frame.room() / sizeof(Pull); wants_more() && pulls.size() < most;) {
    const Piece& piece = pulled_.emplace_back(take_piece(kLongestPull));
    pulls.push_back({extents[piece.extent].remote + piece.within, piece.size,
                     static_cast<std::uint32_t>(part_of(piece))});
  }
  if (!pulls.empty()) frame.add(Kind::pull, id, 0, std::as_bytes(std::span(pulls.data(), pulls.size())));
  return wants_more() ? Left::more : Left::nothing;
}

void Reader::on_bulk_record(const Record& record) {
  expect(record.header.kind == Kind::pulled || record.header.kind == Kind::keys,
         "a record for the other end of a transfer");
  if (halted_) return;
  const std::shared_ptr<Reader> alive = shared_from_this();  // its owner may drop it
  note_progress();
  if (record.header.kind == Kind::pulled) return on_pulled(record.payload);
  const KeysRecord keys = KeysRecord::parse(record.payload);
  if (keys.epoch != links_.epoch() || !may_read) return;
  if (keys.rail == 0 && may_always_pull) VERBLINE_PROBE("large.keys_renewed");
  add_keys(keys);
  if (begun_) advance();
}

void Reader::on_pulled(Bytes bytes) {
  expect(has_pulls() && !bytes.empty() && bytes.size() <= pulled_[next_pulled_].size,
         "bytes that were not pulled");
  if (parts.empty() && !owner_.make_room(*this)) return;
  Piece& piece = pulled_[next_pulled_];
  std::memcpy(target_of(piece), bytes.data(), bytes.size());
  links_.reads.note_arrived();
  piece.within += bytes.size();
  piece.size -= static_cast<std::uint32_t>(bytes.size());
  if (piece.size == 0 && pulled_.size() - ++next_pulled_ <= kMaxPulls / 2 && has_pieces()) talk();
  owner_.on_pulled(*this, bytes.size());
}

void Reader::halt() noexcept {
  halted_ = true;
  fall_silent();
  links_.reads.abandon(*this);
}

// What has been pulled still comes, since records outlive a link.
void Reader::forget_link() noexcept {
  if (way_ == Way::reading && !halted_ && !may_always_pull) VERBLINE_PROBE("transfer.resumed");
  way_ = Way::undecided;
  keys_to_ask_for_ = 0;
  routes.clear();
}

}  // namespace verbline::VERBLINE_ABI::detail
