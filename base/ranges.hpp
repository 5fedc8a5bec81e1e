// Searches of a whole container.
#pragma once

#include <algorithm>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

using std::ranges::all_of;
using std::ranges::any_of;
using std::ranges::none_of;

// The first that passes the test, or null.
template <class Items, class Test>
auto* find_if(Items& items, Test test) {
  const auto found = std::ranges::find_if(items, test);
  return found == items.end() ? nullptr : &*found;
}

template <class Items>
void add_once(Items& items, const typename Items::value_type& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace verbline::VERBLINE_ABI::detail
