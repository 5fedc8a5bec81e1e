// What the ranks send each other.
#pragma once
#include "verbline/collectives.hpp"

namespace verbline::VERBLINE_ABI::detail::collectives {

enum class Collective : std::uint8_t {
  barrier,
  broadcast,
  all_reduce,
  reduce,
  all_gather,
  gather,
  scatter,
  reduce_scatter,
  all_to_all,
  send,
  receive
};

// What all ranks must agree on.
struct Call {
  static constexpr std::string_view message_name = "verbline.collectives.Call";

  std::uint64_t number = 0;  // among the communicator's collectives
  std::uint64_t count = 0;   // of elements
  std::int32_t root = 0;
  std::uint16_t ranks = 0;
  Collective collective{};
  DataType type = DataType::uint8;
  Reduction reduction{};

  bool operator==(const Call&) const = default;
};

// Each pair of ranks has a lane for each tag, and these. Pieces keep their order within a lane.
namespace lanes {
inline constexpr std::int64_t kAgreement = std::int64_t{1} << 32;
inline constexpr std::int64_t kInputs = kAgreement + 1;
inline constexpr std::int64_t kResults = kAgreement + 2;
}  // namespace lanes

struct Piece {
  static constexpr std::string_view message_name = "verbline.collectives.Piece";
  enum class Kind : std::uint8_t { hello, data, credit, failure };

  std::string_view bytes{};  // of a failure, its reason
  Kind kind{};
  std::int32_t from = 0;
  std::int64_t lane = 0;     // of a hello, the rank that was dialled
  std::uint64_t number = 0;  // the bytes of the whole flow, the credit that is returned, or an Errc
  Call call{};
};

// With its other fields, a piece still travels in frames. It is a whole number of any elements.
inline constexpr std::size_t kPieceBytes = (32 << 10) - 128;

}  // namespace verbline::VERBLINE_ABI::detail::collectives
