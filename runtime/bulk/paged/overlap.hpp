#pragma once
#include <optional>
#include <span>

#include "verbline/transfer.hpp"

namespace verbline::VERBLINE_ABI::detail {

// An offset that the `local` ranges of two extents both cover, if there is one. None of them is empty.
std::optional<std::uint64_t> first_overlap(std::span<const Extent>);

}  // namespace verbline::VERBLINE_ABI::detail
