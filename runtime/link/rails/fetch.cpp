#include "runtime/link/rails/fetch.hpp"

namespace verbline::VERBLINE_ABI::detail {

Fetch::Piece Fetch::take_again(std::size_t longest) {
  Piece& rest = redo_.back();
  const Piece piece{rest.extent, static_cast<std::uint32_t>(std::min<std::size_t>(rest.size, longest)),
                    rest.within};
  rest.size -= piece.size;
  rest.within += piece.size;
  if (rest.size == 0) redo_.pop_back();
  return piece;
}

// A second request may have crossed the answer to the first, so some keys come twice.
void Fetch::add_keys(const KeysRecord& record) {
  expect(record.first_part + record.parts.size() <= part_count, "keys for parts that do not exist");
  source_is_never_copied |= (record.flags & KeysRecord::kNeverCopied) != 0;
  Route* known =
      find_if(routes, [&](const Route& each) { return place_of(each.rail) == place_of(record.rail); });
  Route& route = known != nullptr ? *known : routes.emplace_back();
  if (route.rail != record.rail) route = {record.rail};
  if (route.state != Route::State::arriving) return;
  if ((record.flags & KeysRecord::kRefused) != 0) {
    route.state = Route::State::impossible;
    route.is_ruled_out = (record.flags & KeysRecord::kOnOtherDevices) != 0;
  } else if (record.first_part <= route.parts.size()) {
    route.parts.resize(record.first_part);
    for (const KeysRecord::Part& part : record.parts) route.parts.push_back({part.address, part.key});
    if (route.parts.size() == part_count) route.state = Route::State::unpinned;
  }
}

}  // namespace verbline::VERBLINE_ABI::detail
