#pragma once
#include <algorithm>
#include <cstring>
#include <vector>

#include "transport/transport.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

// Soft-RoCE reports a READ as successful without its last packet, if that packet is lost and the
// acknowledgement of a repeated SEND arrives in its place. So the end of each target is marked first, and a
// mark that survives fails the link. Data that happens to equal the mark costs only a recovery.
class ReadGuard {
 public:
  // Memory that the CPU may not touch goes unguarded.
  void mark(const Read& read, unsigned packet_bytes) {
    marks_.resize(kMaxPostedReads);
    Mark& mark = marks_[marked_++ % kMaxPostedReads];
    const std::size_t last_packet_bytes = (read.into.size - 1) % packet_bytes + 1;
    mark.size = read.cpu_access ? std::min(sizeof mark.value, last_packet_bytes) : 0;
    mark.place = read.into.data + read.into.size - mark.size;
    mark.value = (marked_ + reinterpret_cast<std::uintptr_t>(this)) * 0x9e3779b97f4a7c15U;
    std::memcpy(mark.place, &mark.value, mark.size);
  }

  // For the oldest `reads`, once they have completed. True also where nothing is marked.
  bool landed(unsigned reads) {
    for (; reads != 0 && checked_ != marked_; --reads) {
      const Mark& mark = marks_[checked_++ % kMaxPostedReads];
      if (mark.size != 0 && std::memcmp(mark.place, &mark.value, mark.size) == 0) return false;
    }
    return true;
  }

 private:
  struct Mark {
    std::byte* place = nullptr;
    std::size_t size = 0;
    std::uint64_t value = 0;
  };

  std::vector<Mark> marks_;
  std::uint64_t marked_ = 0;
  std::uint64_t checked_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail::verbs
