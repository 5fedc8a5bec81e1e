// Fails allocations that the runtime makes on its loops, in a program whose operator new asks strikes().
#pragma once
#include <cstddef>
#include <utility>

#include "verbline/detail/interface.hpp"

namespace verbline::sim {

class AllocationFaults {
 public:
  // After `first` allocations have succeeded, `count` in a row fail.
  static void plan(std::size_t first, std::size_t count) {
    until_first_ = first;
    left_ = count;
  }
  static void reset() { left_ = struck_ = 0; }
  static bool have_struck() { return struck_ != 0; }
  static bool strikes();

  // The simulator's and the application's own code never sees a failure. `false` is for calls back into the
  // runtime.
  class Shield : detail::Immovable {
   public:
    explicit Shield(bool up = true) : was_up_(std::exchange(shielded_, up)) {}
    ~Shield() { shielded_ = was_up_; }

   private:
    bool was_up_;
  };

 private:
  static inline std::size_t until_first_ = 0;
  static inline std::size_t left_ = 0;
  static inline std::size_t struck_ = 0;
  static inline bool shielded_ = false;
};
using Shield = AllocationFaults::Shield;

}  // namespace verbline::sim
