#pragma once
#include "verbline/collectives.hpp"

namespace verbline::VERBLINE_ABI::detail::collectives {

std::size_t size_of_element(DataType);  // these two throw bad_config for a value that the enum lacks
std::string_view name_of_type(DataType);

// Writes `left` combined with `right` to `result`, which may be `left`. None of them has to be aligned.
using Combine = void (*)(std::byte* result, const std::byte* left, const std::byte* right, std::size_t bytes);
Combine combiner_for(DataType, Reduction);  // throws bad_config. For an average it sums
void divide_elements(DataType, std::span<std::byte>, int divisor);

}  // namespace verbline::VERBLINE_ABI::detail::collectives
