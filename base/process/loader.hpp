#pragma once
#include "verbline/export.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Whether the dynamic loader has called this thread's code, as it does a plug-in's constructors. It then
// holds a lock, and a dlopen() on any other thread waits until they have returned.
bool is_called_by_loader();

}  // namespace verbline::VERBLINE_ABI::detail
