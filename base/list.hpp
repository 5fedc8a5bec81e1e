#pragma once
#include <boost/intrusive/list.hpp>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

template <class Tag>
using BoostListHook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// A base that lets an object be in one List of each Tag. It leaves the list when it is destroyed.
template <class Tag = void>
struct ListHook : BoostListHook<Tag> {
  // Boost's own test takes three times the instructions, and every message meets many of these.
  bool is_linked() const { return this->next_ != nullptr; }
};

template <class T, class Tag = void>
struct List : boost::intrusive::list<T, boost::intrusive::base_hook<BoostListHook<Tag>>,
                                     boost::intrusive::constant_time_size<false>> {
  bool empty() const { return this->begin() == this->end(); }  // likewise
};

template <class SomeList>
auto& take_front(SomeList& list) {
  auto& front = list.front();
  list.pop_front();
  return front;
}

}  // namespace verbline::VERBLINE_ABI::detail
