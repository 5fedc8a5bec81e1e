// The memory of one link: a sealed memfd that the acceptor makes and passes to the dialler.
#pragma once
#include <memory>
#include <variant>

#include "base/process/memory_file.hpp"
#include "transport/shm/ring.hpp"

namespace verbline::VERBLINE_ABI::detail {

struct ShmSegment {
  static constexpr std::uint64_t kLayout = 2;  // changes whenever this struct or the slot format does

  std::atomic<std::uint64_t> layout;
  std::atomic<std::uint32_t> ended;  // set by either side before it takes back the Buffers that it has lent
  Ring to_acceptor;
  Ring to_dialler;
};

using MappedSegment = std::unique_ptr<ShmSegment, Unmap>;

// Set if this process may not call memfd_create, so that it can accept no link.
std::optional<Fault> memory_file_ban();
// Leaves the descriptor to pass to the peer in `file`.
std::variant<MappedSegment, Fault> create_segment(Descriptor& file);
// Refuses anything that the peer could use to make an access fault.
std::variant<MappedSegment, Fault> adopt_segment(int file);

}  // namespace verbline::VERBLINE_ABI::detail
