#include "runtime/bulk/paged/source_side.hpp"
#include "base/failure.hpp"
#include "runtime/bulk/paged/paged_transfers.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr Duration kGraceOfReader = 500ms;  // whose own deadline should come first

// Tells when the last frame that sends from a Buffer has let go of it.
class WatchedStorage final : public Storage {
 public:
  WatchedStorage(Buffer whole, Task on_free)
      : Storage(range_of(whole)), whole_(std::move(whole)), on_free_(std::move(on_free)) {}
  ~WatchedStorage() override { on_free_(); }

 private:
  Buffer whole_;
  Task on_free_;
};

}  // namespace

SourceSide::SourceSide(PagedTransfers& table, Links& links, std::uint32_t its_id)
    : Side(table, links, its_id), source_(*this, table.sources) {}

// The reader's first record may be in the same frame as the transfer, so the source must be ready at once.
void SourceSide::advance() {
  if (end_heard_) return halt();
  if (!source_.parts.empty()) return;
  source_.parts.push_back(memory_);
  source_.hold(awaits_admit());
  table_.bulk.add(source_);
}

Context::Pinned::Status SourceSide::Pages::find_keys_of(std::size_t part, const Rail& rail,
                                                        RemoteWaker& waker, KeysRecord::Part& found) {
  if (!side_.share() || !rail.domain || rail.sealed) return Source::find_keys_of(part, rail, waker, found);
  if (side_.keys_ == nullptr) {
    side_.keys_ = &side_.table_.keys_of(side_.share());
    side_.keys_->add_user();
  }
  return side_.keys_->find(rail, side_.record_.is_grant, waker, found);
}

void SourceSide::leave_keys() noexcept {
  if (keys_ != nullptr) std::exchange(keys_, nullptr)->remove_user();
}

bool SourceSide::lend_to_frames() {
  if (!may_copy(pin_failure())) return false;
  if (!in_frames_.expired()) return true;
  const auto storage = std::make_shared<WatchedStorage>(memory_, woken_.waker());
  in_frames_ = storage;
  source_.parts.front() = Buffer(storage, memory_.data(), memory_.size());
  return true;
}

void SourceSide::halt() noexcept {
  source_.halt();
  source_.parts.clear();
  if (!in_frames_.expired()) if_memory_allows([&] { links_.let_go_of_buffers(); });
  if (failure_)
    loop_.start_no_later_than(overdue_, loop_.now() + links_.config().link_timeout + kGraceOfReader);
}

void SourceSide::on_overdue() {
  stop_awaiting_destination(Errc::unreachable, "no answer came within Config::link_timeout");
  if (!memory_is_in_use()) return;
  links_.break_link("the peer did not stop reading memory within Config::link_timeout of being told to");
}

void SourceSide::on_link_retired() {
  if (failure_ || end_heard_) halt();
  review_soon();
}

}  // namespace verbline::VERBLINE_ABI::detail
