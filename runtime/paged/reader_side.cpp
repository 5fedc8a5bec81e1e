#include "runtime/paged/reader_side.hpp"

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr std::size_t kLongestPull = 1 << 30;

}  // namespace

ReaderSide::~ReaderSide() {
  if (fetch_) fetch_->events = nullptr;
  if (fetch_) context_.reads.abandon(*fetch_);
}

void ReaderSide::on_own_record(const Record& record) {
  if (record.header.kind == Kind::pulled) return on_pulled(record.payload);
  if (record.header.kind == Kind::extents) return on_extents(record.payload);
  expect(record.header.kind == Kind::transfer_keys, "a record for the other end of a transfer");
  const KeysRecord keys = KeysRecord::parse(record.payload);
  if (!is_current(keys.epoch) || !fetch_) return;
  fetch_->add_keys(keys, 1);
  review_soon();
}

void ReaderSide::on_extents(Bytes payload) {
  if (failure_) return;
  const std::size_t known = extents_.size();
  const std::size_t count = payload.size() / sizeof(Extent);
  expect(!fetch_ && !complete_ && count != 0 && payload.size() % sizeof(Extent) == 0 &&
             known + count <= record_.extents,
         "extents that were not announced");
  extents_.reserve(record_.extents);
  extents_.resize(known + count, boost::container::default_init);
  std::memcpy(&extents_[known], payload.data(), payload.size());
  std::uint64_t source_reach = source_reach_;
  for (const Extent& extent : std::span(&extents_[known], count)) {
    const std::uint64_t end = extent.local + extent.size;
    const std::uint64_t source_end = extent.remote + extent.size;
    expect(end > extent.local && end <= record_.reach && source_end > extent.remote,
           "an extent outside its transfer");
    source_reach = std::max(source_reach, source_end);
  }
  source_reach_ = source_reach;
  if (extents_.size() == record_.extents) review_soon();
}

void ReaderSide::make_fetch() {
  fetch_ = std::make_shared<Fetch>();
  fetch_->events = this;
  fetch_->parts.push_back(memory_);
  fetch_->extents = std::move(extents_);
  fetch_->cpu_access = Storage::cpu_access(memory_);
  if (is_ours()) source_reach_ = record_.reach;
}

void ReaderSide::advance() {
  if (complete_ || (!fetch_ && extents_.size() < record_.extents)) return;
  if (!fetch_) make_fetch();
  if (!fetch_->has_pieces() && !fetch_->reads_in_flight() && pulled_.empty()) {
    complete_ = true;
    fetch_.reset();
    return;
  }
  if (has_given_up_on_path() || !context_.link.link_is_up() || way_ == Way::pulling) return;
  // Without a device, a READ is a copy by this thread.
  const Rail* rail = context_.reads.rail_at(0);
  rail != nullptr && (rail->domain || fetch_->cpu_access) ? try_to_read() : pull({});
}

// Nothing of a transfer is replayed, so to the endpoint such links look sound.
bool ReaderSide::has_given_up_on_path() {
  const ReadQueue& reads = context_.reads;
  const Duration patience = loop_.context().config.recovery_timeout;
  if (way_ != Way::undecided || reads.blackholed_links() <= ReadQueue::kBlackholedByChance ||
      loop_.now() < after(std::max(reads.blackholed_since(), began_at_), patience))
    return false;
  stop(errorf(
      Errc::unreachable,
      "{} links in a row came up but carried none of its bytes within Config::recovery_timeout, {}, as "
      "happens when the MTU differs between the two ends or a switch",
      reads.blackholed_links(), duration_text(patience)));
  return true;
}

void ReaderSide::try_to_read() {
  using State = Fetch::Route::State;
  ReadQueue& reads = context_.reads;
  keys_to_ask_for_ |= reads.keys_to_ask_for(*fetch_);
  if (keys_to_ask_for_ != 0) talk();
  if (way_ == Way::undecided) way_ = Way::awaiting_keys;
  const Fetch::Route* route = fetch_->route(0);
  if (route == nullptr || route->state == State::arriving) return;
  if (way_ == Way::awaiting_keys) {
    if (route->state == State::impossible ||
        !reads.rail_at(0)->link->reaches(route->parts[0].remote_key, route->parts[0].address, source_reach_))
      return pull({});
    // Frames are replayed, so with them a path that carries only short packets shows as an outage.
    if (reads.blackholed_links() >= ReadQueue::kBlackholedByChance && !fetch_->source_is_never_copied &&
        !Storage::never_copied(memory_))
      return pull(Error(Errc::unreachable, "links keep breaking before any READ has landed"));
  }
  const State state = reads.start(fetch_);
  if (state == State::ready) way_ = Way::reading;
  if (state == State::impossible) pull(pin_failure());
}

void ReaderSide::on_read(Fetch& /*fetch*/, std::size_t bytes) {
  loop_.counters.paged_bytes_read.add(bytes);
  if (bytes != 0) note_progress();
  if (fetch_->reads_in_flight()) return;
  if (failure_) fetch_.reset();
  review_soon();
}

void ReaderSide::pull(const std::optional<Error>& why_not_read) {
  if (!may_copy(why_not_read)) return;
  VERBLINE_PROBE("transfer.pulled");
  way_ = Way::pulling;
  talk();
}

bool ReaderSide::pack_own(FrameBuilder& frame) {
  if (keys_to_ask_for_ != 0) {
    if (!frame.fits(sizeof(KeyRequest))) return false;
    frame.add(Kind::transfer_key_request, id, 0,
              plain_bytes(KeyRequest{0, context_.link.epoch(), std::exchange(keys_to_ask_for_, 0)}));
  }
  return way_ != Way::pulling || pack_pulls(frame);
}

bool ReaderSide::pack_pulls(FrameBuilder& frame) {
  const auto wants_more = [&] { return fetch_->has_pieces() && !pulled_.full(); };
  if (pulled_.capacity() == 0) pulled_.set_capacity(std::min(kMaxPulls, 2 * fetch_->extents.size()));
  const std::uint32_t epoch = context_.link.epoch();
  if (!wants_more() || !frame.fits(sizeof epoch + Pull::kBytes)) return !wants_more();
  ByteVector record(std::min(frame.room(), sizeof epoch + Pull::kBytes * pulled_.reserve()));
  store(record.data(), epoch);
  std::size_t size = sizeof epoch;
  for (; wants_more() && size + Pull::kBytes <= record.size(); size += Pull::kBytes) {
    const Fetch::Piece piece = fetch_->take_piece(kLongestPull);
    pulled_.push_back(piece);
    store(&record[size], fetch_->extents[piece.extent].remote + piece.within);
    store(&record[size + sizeof Pull::offset], piece.size);
  }
  frame.add(Kind::pull, id, 0, Bytes(record).first(size));
  context_.reads.note_asked();
  return !wants_more();
}

void ReaderSide::on_pulled(Bytes payload) {
  if (!is_current(parse_plain<std::uint32_t>(payload))) return;
  const Bytes bytes = payload.subspan(sizeof(std::uint32_t));
  expect(!pulled_.empty() && !bytes.empty() && bytes.size() <= pulled_.front().size,
         "bytes that were not pulled");
  Fetch::Piece& piece = pulled_.front();
  std::memcpy(fetch_->target_of(piece), bytes.data(), bytes.size());
  loop_.counters.paged_bytes_copied.add(bytes.size());
  context_.reads.note_arrived();
  piece.within += bytes.size();
  piece.size -= static_cast<std::uint32_t>(bytes.size());
  if (piece.size != 0) return;
  pulled_.pop_front();
  if (fetch_->has_pieces() && pulled_.size() <= pulled_.capacity() / 2) talk();
  if (pulled_.empty()) review_soon();
}

bool ReaderSide::may_say_end() const { return failure_ ? !memory_is_in_use() : complete_; }

void ReaderSide::halt() noexcept {
  pulled_.clear();
  if (!fetch_) return;
  context_.reads.abandon(*fetch_);
  if (!fetch_->reads_in_flight()) fetch_.reset();
}

void ReaderSide::on_link_retired() {
  review_soon();
  if (std::exchange(way_, Way::undecided) == Way::reading && !failure_) VERBLINE_PROBE("transfer.resumed");
  keys_to_ask_for_ = 0;
  if (!fetch_) return;
  fetch_->routes.clear();
  for (; !pulled_.empty(); pulled_.pop_back()) fetch_->put_back(pulled_.back());
}

}  // namespace verbline::VERBLINE_ABI::detail
