// Memory that other processes can map: a memfd.
#pragma once
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "base/descriptor.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Its size is sealed. Empty, with errno set, on failure.
Descriptor make_memory_file(std::size_t bytes);
// Adds the last seals. With `no_new_writers`, only the mappings that exist can change it.
[[nodiscard]] bool finish_sealing(int file, bool no_new_writers);

// What a peer's file is, as far as it is safe to map.
struct FileCheck {
  std::size_t bytes = 0;
  std::string_view flaw{};  // with which its owner could make an access fault; follows "the memory"
};
FileCheck check_memory_file(int file);

// Unmaps it.
struct Unmap {
  void operator()(const void* memory) const;
  std::size_t bytes = 0;
};
// Null, with errno set, on failure. A child of fork() does not get it.
std::unique_ptr<std::byte, Unmap> map_memory_file(int file, std::size_t bytes, bool writable);

}  // namespace verbline::VERBLINE_ABI::detail
