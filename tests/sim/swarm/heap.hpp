#pragma once
#include <cstddef>

namespace verbline::sim {

// How many blocks from operator new are alive. Always 0 under a sanitizer, which does this job itself.
std::size_t live_heap_blocks();

}  // namespace verbline::sim
