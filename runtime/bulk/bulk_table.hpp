#pragma once

#include "runtime/link/links.hpp"

namespace verbline::VERBLINE_ABI::detail {

// One end of the bytes that a large message or a paged transfer moves: a Source, or a Reader.
class BulkEnd
    : public FrameScheduler::RecordSource,
      public boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
 public:
  virtual void on_bulk_record(const Record&) = 0;  // throws Errc::malformed
  virtual void forget_link() noexcept = 0;         // it has been retired, and its keys with it
  virtual Bytes bytes_for(const SealedRead& /*read*/) { malformed("a sealed read of a reader"); }

  const std::uint32_t id;

 protected:
  BulkEnd(Links& links, std::uint32_t its_id) : id(its_id), links_(links) {}

  void talk() { links_.scheduler.add_and_transmit(*this); }  // has pack() called
  void fall_silent() { ListHook<RecordSource>::unlink(); }
  // A close waits for what this side has begun, for as long as that moves.
  void note_progress() { links_.counters.progress += was_begun_here(id) ? 1 : 0; }

  Links& links_;
};

// A session's Sources and Readers by id. Each leaves it when it is destroyed. It belongs to one loop.
class BulkTable : Immovable {
 public:
  // An id is not used again soon, since records may still come for an end that is gone.
  std::uint32_t take_id() {
    while (ends_.count(next_id_) != 0) next_id_ += 2;
    return std::exchange(next_id_, next_id_ + 2);
  }
  void add(BulkEnd& end) { expect(ends_.insert(end).second, "an id that is in use"); }
  void on_record(const Record& record) {
    if (const auto found = ends_.find(our_id(record.header)); found != ends_.end())
      found->on_bulk_record(record);
  }
  Bytes bytes_for(const SealedRead& read) {
    const auto found = ends_.find(read.source);
    return found != ends_.end() ? found->bytes_for(read) : Bytes();
  }
  void on_link_retired() {
    for (BulkEnd& end : ends_) end.forget_link();
  }

 private:
  struct Id {
    using type = std::uint32_t;  // NOLINT(readability-identifier-naming): Boost's name
    std::uint32_t operator()(const BulkEnd& end) const { return end.id; }
  };

  boost::intrusive::set<BulkEnd, boost::intrusive::key_of_value<Id>,
                        boost::intrusive::constant_time_size<false>>
      ends_;
  std::uint32_t next_id_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
