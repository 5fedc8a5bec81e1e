#include "runtime/bulk/paged/reader_side.hpp"
#include "base/probe.hpp"
#include "runtime/bulk/paged/paged_transfers.hpp"

namespace verbline::VERBLINE_ABI::detail {

ReaderSide::~ReaderSide() {
  if (!reader_) return;
  reader_->events = nullptr;
  reader_->halt();
}

void ReaderSide::on_extents(Bytes payload) {
  if (failure_) return;
  const std::size_t known = extents_.size();
  const std::size_t count = payload.size() / sizeof(Extent);
  expect(!reader_ && !complete_ && count != 0 && payload.size() % sizeof(Extent) == 0 &&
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
    bytes_ += extent.size;
  }
  source_reach_ = source_reach;
  if (extents_.size() == record_.extents) review_soon();
}

void ReaderSide::make_reader() {
  reader_ = std::make_shared<Reader>(links_, static_cast<Reader::Owner&>(*this), id);
  reader_->parts.push_back(memory_);
  reader_->extents = std::move(extents_);
  reader_->size_class = is_ours() ? size_class() : size_class_of(bytes_);
  reader_->cpu_access = Storage::cpu_access(memory_);
  reader_->reach = is_ours() ? record_.reach : source_reach_;
  reader_->may_avoid_first_rail = true;
  table_.bulk.add(*reader_);
}

void ReaderSide::advance() {
  if (complete_ || awaits_admit() || (!reader_ && extents_.size() < record_.extents)) return;
  if (!reader_) make_reader();
  if (reader_->is_complete()) {
    complete_ = true;
    return drop_reader();
  }
  if (!has_given_up_on_path()) std::shared_ptr(reader_)->advance();  // which may stop this side
}

// READs are not replayed, so to the endpoint such links look sound.
bool ReaderSide::has_given_up_on_path() {
  const ReadQueue& reads = links_.reads;
  const Duration patience = links_.config().recovery_timeout;
  if (reader_->has_chosen_way() || reads.blackholed_links() <= ReadQueue::kBlackholedByChance ||
      loop_.now() < after(std::max(reads.blackholed_since(), began_at_), patience))
    return false;
  stop(errorf(
      Errc::unreachable,
      "{} links in a row came up but carried none of its bytes within Config::recovery_timeout, {}, as "
      "happens when the MTU differs between the two ends or a switch",
      reads.blackholed_links(), duration_text(patience)));
  return true;
}

void ReaderSide::on_read(Fetch& /*fetch*/, std::size_t bytes) {
  loop_.counters.paged_bytes_read.add(bytes);
  if (bytes != 0) note_progress();
  if (reader_->reads_in_flight()) return;
  if (failure_) drop_reader();
  review_soon();
}

void ReaderSide::on_pulled(Reader& reader, std::size_t bytes) {
  loop_.counters.paged_bytes_copied.add(bytes);
  if (reader.is_complete()) review_soon();
}

bool ReaderSide::may_pull(Reader& /*reader*/, Reader::Obstacle obstacle) {
  std::optional<Error> why_not_read;
  if (obstacle == Reader::Obstacle::destination_unpinned) why_not_read = pin_failure();
  if (obstacle == Reader::Obstacle::blackholed)
    why_not_read = Error(Errc::unreachable, "links keep breaking before any READ has landed");
  VERBLINE_PROBE("transfer.pulled");
  return may_copy(why_not_read);
}

void ReaderSide::halt() noexcept {
  if (!reader_) return;
  reader_->halt();
  if (!reader_->reads_in_flight()) drop_reader();
}

// The read queue may still be telling of READs that have ended together.
void ReaderSide::drop_reader() noexcept {
  reader_->events = nullptr;
  reader_.reset();
}

}  // namespace verbline::VERBLINE_ABI::detail
