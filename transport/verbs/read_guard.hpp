#pragma once
#include <algorithm>
#include <array>
#include <cstring>

#include "transport/transport.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

// Soft-RoCE reports a READ as successful without its last packet, if that packet is lost and the
// acknowledgement of a repeated SEND arrives in its place. So the end of each target is marked first, and a
// mark that survives fails the link. Data that happens to equal the mark costs only a recovery.
class ReadGuard {
 public:
  void mark(const Slice& target, unsigned packet_bytes) {
    Mark& mark = marks_[marked_++ % kMaxReads];
    const std::size_t last_packet_bytes = (target.size - 1) % packet_bytes + 1;
    mark.size = std::min(sizeof mark.value, last_packet_bytes);
    mark.place = target.data + target.size - mark.size;
    mark.value = (marked_ + reinterpret_cast<std::uintptr_t>(this)) * 0x9e3779b97f4a7c15U;
    std::memcpy(mark.place, &mark.value, mark.size);
  }

  // For the oldest `reads`, once they have completed. True also where nothing is marked.
  bool landed(unsigned reads) {
    for (; reads != 0 && checked_ != marked_; --reads) {
      const Mark& mark = marks_[checked_++ % kMaxReads];
      if (std::memcmp(mark.place, &mark.value, mark.size) == 0) return false;
    }
    return true;
  }

 private:
  struct Mark {
    std::byte* place = nullptr;
    std::size_t size = 0;
    std::uint64_t value = 0;
  };

  std::array<Mark, kMaxReads> marks_{};
  std::uint64_t marked_ = 0;
  std::uint64_t checked_ = 0;
};

}  // namespace verbline::detail::verbs
