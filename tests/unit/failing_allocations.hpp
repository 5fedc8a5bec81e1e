// A program that links failing_allocations.cpp can make operator new throw, on all its threads.
#pragma once
#include <initializer_list>

#include "verbline/detail/interface.hpp"

namespace verbline::test {

enum class Failing : bool { once, from_then_on };

// While it lives, the n-th allocation fails. Checks allocate too, so they belong outside its scope.
class FailingAllocations : detail::Immovable {
 public:
  FailingAllocations(long n, Failing);
  ~FailingAllocations();

  static bool struck();  // in this scope, or else the last one
};

long live_allocations();

// Calls `attempt(n, how)` for each way and each n, until it needs fewer allocations than that.
template <class Attempt>
void for_each_allocation(Attempt attempt) {
  for (const Failing how : {Failing::once, Failing::from_then_on}) {
    long n = 0;
    do attempt(++n, how);
    while (FailingAllocations::struck());
  }
}

}  // namespace verbline::test
