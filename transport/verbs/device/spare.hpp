// Ways to go on when an allocation fails.
#pragma once
#include <list>
#include <new>
#include <utility>

#include "verbline/export.hpp"

namespace verbline::inline VERBLINE_ABI::detail::verbs {

// A place in a queue, allocated ahead for an item that must get through when memory has run out.
template <class Item>
class Spare {
 public:
  Spare() : node_(1) {}
  Spare(Spare&&) noexcept = default;
  Spare& operator=(Spare&&) noexcept = default;

  // Only the first call has an effect.
  void append_to(std::list<Item>& queue, Item item) noexcept {
    if (node_.empty()) return;
    node_.front() = std::move(item);
    queue.splice(queue.end(), node_);
  }

 private:
  std::list<Item> node_;
};

}  // namespace verbline::detail::verbs
