#pragma once
#include <array>
#include <cstdint>

#include "base/list.hpp"
#include "base/ranges.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Transfers fall into classes by size, each sixteen times that of the one before.
inline constexpr unsigned kSizeClasses = 4;
constexpr unsigned size_class_of(std::uint64_t bytes) {
  return bytes <= 64 << 10 ? 0 : bytes <= 1 << 20 ? 1 : bytes <= 16 << 20 ? 2 : 3;
}

// Decides whose bytes move next. The size classes take short turns, so that a small transfer never waits for
// large ones. Within a class the turns are long, so that its members mostly finish in order. An Item has a
// `size_class`, and may leave by unlinking itself.
template <class Item, class Tag = void>
class TurnQueue {
 public:
  bool empty() const {
    return all_of(classes_, [](const Class& each) { return each.items.empty(); });
  }
  void push_back(Item& item) { classes_[item.size_class].items.push_back(item); }
  void push_front(Item& item) { classes_[item.size_class].items.push_front(item); }

  // The item whose turn it is, among those that `can_move`; or null.
  template <class CanMove>
  Item* next(CanMove can_move) {
    for (unsigned tried = 0; tried < kSizeClasses; ++tried, pass_turn()) {
      for (Item& item : classes_[current_].items)
        if (can_move(item)) return &item;
    }
    return nullptr;
  }

  // After next() has given it.
  void handle_moved(Item& item, std::size_t bytes, bool has_more) {
    Class& its = classes_[current_];
    const bool turn_is_over = (its.bytes += bytes) >= kBytesOfItemTurn;
    if (turn_is_over || !has_more) {
      its.bytes = 0;
      static_cast<ListHook<Tag>&>(item).unlink();
      if (has_more) push_back(item);
    }
    if ((bytes_ += bytes) >= kBytesOfClassTurn) pass_turn();
  }

  static constexpr std::size_t kBytesOfClassTurn = 256 << 10;

 private:
  static constexpr std::size_t kBytesOfItemTurn = 8 << 20;

  struct Class {
    List<Item, Tag> items;
    std::size_t bytes = 0;  // of its first item's turn
  };

  void pass_turn() {
    current_ = (current_ + 1) % kSizeClasses;
    bytes_ = 0;
  }

  std::array<Class, kSizeClasses> classes_;
  unsigned current_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace verbline::VERBLINE_ABI::detail
