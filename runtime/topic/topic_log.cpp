#include "runtime/topic/topic_log.hpp"

namespace verbline::VERBLINE_ABI::detail {

namespace {

constexpr std::size_t kFirstLogBlockBytes = 1 << 10;
constexpr std::size_t kLargestLogBlockBytes = 68 << 10;  // two of the longest small messages

}  // namespace

// With no `need`, the run is for what follows a large message.
void TopicLog::reserve_run(std::size_t need, Passed& passed) {
  if (!reserved_) reserved_ = new Run;
  if (need == 0) return;
  block_bytes_ = std::clamp(2 * std::max(block_bytes_, need), kFirstLogBlockBytes, kLargestLogBlockBytes);
  begin_run(heap_buffer(block_bytes_), passed);
}

void TopicLog::begin_run(Buffer room, Passed& passed) noexcept {
  reserved_->serial = end_.run->serial + 1;
  reserved_->first_offset = end_.offset;
  reserved_->end_number = end_.number;
  reserved_->room = std::move(room);
  end_.run->next = reserved_;
  move(end_, std::move(reserved_), passed);
}

// It ends its run, so that no cursor at the end of the log holds its Buffers.
void TopicLog::append(OutgoingLarge large, Passed& passed) noexcept {
  Run& run = *end_.run;
  ++end_.number;
  end_.offset += large.bytes;
  run.large = std::move(large);
  begin_run(run.room.slice(run.used, run.room.size() - run.used), passed);
}

TopicLog::Stretch TopicLog::look(Cursor& cursor, Passed& passed) noexcept {
  for (;; move(cursor, cursor.run->next, passed)) {
    const Run& run = *cursor.run;
    const std::size_t at = cursor.offset - run.first_offset;
    if (at != run.used) return {run.end_number - cursor.number, {run.room.data() + at, run.used - at}};
    if (run.large) return {.count = 1, .large = &*run.large};
    if (!run.next) return {};
  }
}

void TopicLog::advance(Cursor& cursor, std::size_t count, std::size_t bytes, Passed& passed) noexcept {
  const bool is_large = cursor.number == cursor.run->end_number;
  cursor.number += count;
  cursor.offset += is_large ? cursor.run->large->bytes : bytes;
  if (is_large) move(cursor, cursor.run->next, passed);
}

void TopicLog::advance_by_one(Cursor& cursor, Passed& passed) const noexcept {
  const Stretch next = look(cursor, passed);
  advance(cursor, 1, next.large != nullptr ? 0 : queued_size(next.small.data(), stride_), passed);
}

void TopicLog::jump_to_end(Cursor& cursor, Passed& passed) const noexcept {
  release(cursor, passed);
  cursor = end_;
}

// The oldest run holds all later ones.
void TopicLog::move(Cursor& cursor, boost::intrusive_ptr<Run> to, Passed& passed) noexcept {
  cursor.run.swap(to);
  if (to && (!passed.oldest_ || to->serial < passed.oldest_->serial)) passed.oldest_.swap(to);
}

}  // namespace verbline::VERBLINE_ABI::detail
