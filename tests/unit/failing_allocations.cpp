#include "tests/unit/failing_allocations.hpp"

#include <atomic>
#include <cstdlib>
#include <new>

namespace verbline::test {
namespace {

std::atomic<bool> counting{false};
std::atomic<Failing> manner{Failing::once};
std::atomic<long> countdown{1};
std::atomic<long> live{0};

void* allocate_or_null(std::size_t size) {
  if (counting) {
    const long left = --countdown;
    if (left == 0 || (left < 0 && manner == Failing::from_then_on)) return nullptr;
  }
  ++live;
  return std::malloc(size != 0 ? size : 1);
}

void deallocate(void* memory) {
  if (memory != nullptr) --live;
  std::free(memory);
}

}  // namespace

FailingAllocations::FailingAllocations(long n, Failing how) {
  countdown = n;
  manner = how;
  counting = true;
}

FailingAllocations::~FailingAllocations() { counting = false; }

bool FailingAllocations::struck() { return countdown <= 0; }

long live_allocations() { return live; }

}  // namespace verbline::test

// Inlined, these would make g++ see a mismatch between new and free().
[[gnu::noinline]] void* operator new(std::size_t size) {
  void* memory = verbline::test::allocate_or_null(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return verbline::test::allocate_or_null(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { verbline::test::deallocate(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  verbline::test::deallocate(memory);
}
