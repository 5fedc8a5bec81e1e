#pragma once
#include <algorithm>
#include <vector>

#include "base/counter.hpp"
#include "base/time.hpp"
#include "runtime/channel/sending/loan.hpp"
#include "verbline/caller.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The calls in flight on one Caller. An id is a slot's index and generation. Its user locks it.
class CallTable {
 public:
  struct Slot {
    Completion done;  // empty if the slot is free
    TimePoint deadline{};
    std::uint64_t position = 0;  // of its request in the stream
    SharedError failure;         // that it is about to end with
    std::shared_ptr<Loan> loan;  // of this call, or else of an earlier one, which ending again does no harm
    std::uint32_t generation = 0;
    std::uint32_t next_free = kNoSlot;
    TimePoint began{};
    unsigned stands_for = 0;  // so many calls in the histogram; 0 if it is not timed
  };

  bool empty() const { return size() == 0; }
  std::size_t size() const { return in_flight_.get(); }  // this alone needs no lock
  static std::size_t index_of(std::uint64_t id) { return id % kMaxCalls; }
  std::size_t slots() const { return slots_.size(); }
  bool make_room() { return first_free_ != kNoSlot || add_slot(); }  // false with 65,536 in flight
  std::uint64_t next_id() const { return id_of(first_free_); }       // which add() takes, after make_room()
  [[gnu::always_inline]] void add(Completion& done, TimePoint deadline, std::uint64_t position) {
    Slot& slot = slots_[first_free_];
    first_free_ = slot.next_free;
    in_flight_.add();
    slot.done = std::move(done);
    slot.deadline = deadline;
    slot.position = position;
  }
  void time(std::uint64_t id, TimePoint began, unsigned stands_for) {
    slots_[id % kMaxCalls].began = began;
    slots_[id % kMaxCalls].stands_for = stands_for;
  }

  void add_loan(std::uint64_t id, std::shared_ptr<Loan> loan) {
    slots_[id % kMaxCalls].loan = std::move(loan);
  }

  // Empty if that call has ended, or is about to fail.
  template <class OnTimed>
  [[gnu::always_inline]] Completion take(std::uint64_t id, OnTimed on_timed) {
    if (!holds(id) || slots_[id % kMaxCalls].failure) return {};
    if (Slot& slot = slots_[id % kMaxCalls]; slot.stands_for != 0) [[unlikely]]
      on_timed(slot.began, std::exchange(slot.stands_for, 0));
    return vacate(id % kMaxCalls);
  }
  // A call that has ended without a reply. `done` is empty if there was none.
  struct Unanswered {
    Completion done{};
    SharedError failure{};
    std::shared_ptr<Loan> loan{};
    std::uint64_t id = 0;
    TimePoint deadline{};
  };

  // Takes a call's completion away, unless that has begun to run. The call itself stays until it ends.
  Unanswered disown(std::uint64_t id) {
    if (!holds(id)) return {};
    Slot& slot = slots_[id % kMaxCalls];
    return {std::exchange(slot.done, [](const Outcome& /*outcome*/) {}), slot.failure, slot.loan};
  }
  // None if that call has ended, or is about to fail.
  std::optional<std::uint64_t> position_of(std::uint64_t id) const {
    return holds(id) && !slots_[id % kMaxCalls].failure ? std::optional(slots_[id % kMaxCalls].position)
                                                        : std::nullopt;
  }
  void fail(std::uint64_t id, SharedError why) {  // one that has a position
    slots_[id % kMaxCalls].failure = std::move(why);
    failed_.push_back(id % kMaxCalls);
  }

  // `verdict` gives the error of a call that is to fail, or null. Returns the earliest deadline of the
  // others.
  template <class Verdict>
  TimePoint fail_where(Verdict verdict) {
    TimePoint earliest = kNever;
    for (std::uint32_t index = 0; index < slots_.size(); ++index) {
      Slot& slot = slots_[index];
      if (!slot.done || slot.failure) continue;
      slot.failure = verdict(slot);
      slot.failure ? failed_.push_back(index) : void(earliest = std::min(earliest, slot.deadline));
    }
    std::ranges::sort(failed_, std::greater(), [&](auto index) { return slots_[index].position; });
    return earliest;
  }
  // In the order that they were made.
  Unanswered take_failed() {
    if (failed_.empty()) return {};
    const std::uint32_t index = failed_.back();
    failed_.pop_back();
    return vacate_unanswered(index);
  }

 private:
  static constexpr std::uint32_t kMaxCalls = 1 << 16;
  static constexpr std::uint32_t kNoSlot = UINT32_MAX;

  std::uint64_t id_of(std::uint32_t index) const {
    return index + std::uint64_t{slots_[index].generation} * kMaxCalls;
  }
  bool holds(std::uint64_t id) const {
    const std::uint32_t index = id % kMaxCalls;
    return index < slots_.size() && id == id_of(index) && slots_[index].done;
  }
  [[gnu::noinline]] bool add_slot() {
    if (slots_.size() == kMaxCalls) return false;
    if (failed_.capacity() == slots_.size()) failed_.reserve(2 * slots_.size() + 1);
    slots_.emplace_back().generation = 1;
    first_free_ = static_cast<std::uint32_t>(slots_.size() - 1);
    return true;
  }
  Completion vacate(std::uint32_t index) {
    ++slots_[index].generation;
    slots_[index].next_free = std::exchange(first_free_, index);
    in_flight_.set(size() - 1);
    return std::move(slots_[index].done);
  }

  Unanswered vacate_unanswered(std::uint32_t index) {
    slots_[index].stands_for = 0;
    const std::uint64_t id = id_of(index);
    return {vacate(index), std::move(slots_[index].failure), std::move(slots_[index].loan), id,
            slots_[index].deadline};
  }

  std::vector<Slot> slots_;
  std::vector<std::uint32_t> failed_;  // has room for all, so that failing them cannot fail
  std::uint32_t first_free_ = kNoSlot;
  Counter in_flight_;
};

}  // namespace verbline::VERBLINE_ABI::detail
