// Counts heap blocks and wipes each as it is freed, so that a leak or a use after free shows at full speed.
// It is also where planned allocations fail.
#include "tests/sim/swarm/heap.hpp"

#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "tests/sim/machine/allocation_faults.hpp"

namespace {

std::size_t live_blocks = 0;

}  // namespace

std::size_t verbline::sim::live_heap_blocks() { return live_blocks; }

#ifndef VERBLINE_SIM_SANITIZED

void* operator new(std::size_t size) {
  void* block = verbline::sim::AllocationFaults::strikes() ? nullptr : std::malloc(size);
  if (block == nullptr) throw std::bad_alloc();
  ++live_blocks;
  return block;
}

void operator delete(void* block) noexcept {
  if (block == nullptr) return;
  --live_blocks;
  explicit_bzero(block, malloc_usable_size(block));
  std::free(block);
}

void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }

#endif
