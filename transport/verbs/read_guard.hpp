#pragma once
#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// Soft-RoCE reports a READ as successful without its last packet, if that packet is lost and the
// acknowledgement of a repeated SEND arrives in its place. So the end of each target is marked first, and a
// mark that survives shows the loss. A last packet of a few bytes has room for so short a mark that the data
// often equals it. Such a READ is repeated with another mark, which the same data cannot equal too.
class ReadGuard {
 public:
  // Memory that the CPU may not touch goes unguarded.
  void mark(const Read& read, unsigned packet_bytes) {
    marks_.resize(kMaxPostedReads);
    const std::size_t last_packet_bytes = (read.into.size - 1) % packet_bytes + 1;
    add({read, (marked_ + reinterpret_cast<std::uintptr_t>(this)) * 0x9e3779b97f4a7c15U,
         read.cpu_access ? std::min(sizeof(Mark::value), last_packet_bytes) : 0, false});
  }

  // For the oldest `reads`, once they have completed. `repeat` must post the READ that it is given. Returns
  // how many READs may be reported: 0 while one is being repeated, and std::nullopt if a packet was lost.
  template <class Repeat>
  std::optional<unsigned> land(unsigned reads, Repeat repeat) {
    if (marks_.empty() || reads == 0) return reads;
    for (; reads != 0; --reads) {
      const Mark mark = marks_[checked_++ % kMaxPostedReads];
      mark.is_repeat ? --repeats_ : ++unreported_;
      if (mark.size == 0 || std::memcmp(mark.place(), &mark.value, mark.size) != 0) continue;
      if (mark.is_repeat || mark.size == sizeof mark.value) return std::nullopt;
      add({mark.read, ~mark.value, mark.size, true});
      ++repeats_;
      repeat(mark.read);
    }
    return repeats_ == 0 ? std::exchange(unreported_, 0) : 0;
  }

 private:
  struct Mark {
    std::byte* place() const { return read.into.data + read.into.size - size; }

    Read read;
    std::uint64_t value = 0;
    std::size_t size = 0;
    bool is_repeat = false;
  };

  void add(const Mark& mark) {
    marks_[marked_++ % kMaxPostedReads] = mark;
    std::memcpy(mark.place(), &mark.value, mark.size);
  }

  std::vector<Mark> marks_;
  std::uint64_t marked_ = 0;
  std::uint64_t checked_ = 0;
  unsigned repeats_ = 0;  // in flight
  unsigned unreported_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs
