#pragma once
#include <boost/intrusive/list.hpp>

#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A base that lets an object be in one List of each Tag. It leaves the list when it is destroyed.
template <class Tag = void>
using ListHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, class Tag = void>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

template <class SomeList>
auto& take_front(SomeList& list) {
  auto& front = list.front();
  list.pop_front();
  return front;
}

}  // namespace verbline::VERBLINE_ABI::detail
