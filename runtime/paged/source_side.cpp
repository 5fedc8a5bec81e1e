#include "runtime/paged/source_side.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr Duration kGraceOfReader = 500ms;  // whose own deadline should come first

// Tells when the last frame that sends from a Buffer has let go of it.
class WatchedStorage final : public Storage {
 public:
  WatchedStorage(Buffer whole, Task on_free)
      : Storage(nullptr), whole_(std::move(whole)), on_free_(std::move(on_free)) {}
  ~WatchedStorage() override { on_free_(); }

 private:
  Buffer whole_;
  Task on_free_;
};

}  // namespace

void SourceSide::on_own_record(const Record& record) {
  if (record.header.kind == Kind::pull) return on_pull(record.payload);
  expect(record.header.kind == Kind::transfer_key_request, "a record for the other end of a transfer");
  const auto request = parse_plain<KeyRequest>(record.payload);
  if (!is_current(request.epoch)) return;
  keys_.ask(request.places);
  talk();
}

void SourceSide::advance() {
  if (end_heard_) return halt();
  if (keys_.is_wanted()) talk();
}

bool SourceSide::pack_own(FrameBuilder& frame) {
  if (!keys_.is_wanted()) return true;
  gave_keys_ = true;
  return keys_.pack(frame, {Kind::transfer_keys, id, 0, context_.link.epoch()}, {&memory_, 1}, context_.reads,
                    loop_.context(), woken_);
}

void SourceSide::on_pull(Bytes payload) {
  ByteReader in(payload);
  const auto epoch = in.get<std::uint32_t>();
  expect(in.ok() && in.rest().size() % Pull::kBytes == 0, "a bad pull record");
  if (!is_current(epoch) || !may_copy(pin_failure())) return;
  pulls_.erase(pulls_.begin(), pulls_.begin() + static_cast<std::ptrdiff_t>(std::exchange(next_pull_, 0)));
  expect(pulls_.size() + in.rest().size() / Pull::kBytes <= kMaxPulls, "too many pulls at once");
  while (!in.rest().empty()) {
    const Pull pull{in.get<std::uint64_t>(), in.get<std::uint32_t>()};
    expect(pull.size != 0 && lies_within(pull.offset, pull.size, memory_.size()),
           "a pull outside the memory of its transfer");
    pulls_.push_back(pull);
  }
  if (lent_.size() == 0) {
    const auto storage = std::make_shared<WatchedStorage>(memory_, woken_.waker());
    in_frames_ = storage;
    lent_ = Buffer(storage, memory_.data(), memory_.size());
  }
  host_.serve(*this);
}

std::size_t SourceSide::pack_pulled(FrameBuilder& frame) {
  std::size_t packed = 0;
  while (has_pulls()) {
    Pull& pull = pulls_[next_pull_];
    const std::size_t bytes =
        frame.add_pulled(id, context_.link.epoch(), {lent_.data() + pull.offset, pull.size}, lent_);
    if (bytes == 0) break;
    note_progress();
    packed += bytes;
    pull.offset += bytes;
    pull.size -= static_cast<std::uint32_t>(bytes);
    if (pull.size == 0) ++next_pull_;
  }
  return packed;
}

void SourceSide::halt() noexcept {
  ListHook<SourceSide>::unlink();
  keys_ = {};
  pulls_.clear();
  next_pull_ = 0;
  lent_ = {};
  if (failure_)
    loop_.start_no_later_than(overdue_, loop_.now() + loop_.context().config.link_timeout + kGraceOfReader);
}

void SourceSide::on_overdue() {
  stop_awaiting_destination(Errc::unreachable, "no answer came within Config::link_timeout");
  if (!memory_is_in_use()) return;
  context_.link.break_link(
      "the peer did not stop reading memory within Config::link_timeout of being told to");
}

void SourceSide::on_link_retired() {
  halt();
  gave_keys_ = false;
  review_soon();
}

}  // namespace verbline::VERBLINE_ABI::detail
