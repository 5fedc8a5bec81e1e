#pragma once
#include "base/ranges.hpp"
#include "runtime/link/rails/exact_pins.hpp"
#include "runtime/link/rails/turn_queue.hpp"
#include "runtime/progress/jobs.hpp"
#include "runtime/wire/transfer_records.hpp"
#include "verbline/transfer.hpp"

namespace verbline::VERBLINE_ABI::detail {

using Extents = boost::container::small_vector<Extent, 2>;

// Bytes on their way from a peer's memory into ours, piece by piece and over any rails: a large message or a
// paged transfer. It belongs to one loop.
class Fetch : public ListHook<>, Immovable {
 public:
  class Events : public Interface {
   public:
    virtual void on_read(Fetch&, std::size_t bytes) = 0;  // with 0, READs have been lost with their rail
    virtual Task waker() = 0;                             // for a pin
  };

  struct Piece {
    std::uint32_t extent;
    std::uint32_t size;
    std::uint64_t within;
  };

  // The keys of each part on one rail.
  struct Route {
    enum class State : std::uint8_t { arriving, unpinned, ready, impossible };
    struct Part {
      std::uint64_t address = 0;
      std::uint32_t remote_key = 0;
      std::uint32_t local_key = 0;
    };
    RailId rail = 0;
    State state = State::arriving;
    boost::container::small_vector<Part, 2> parts{};
    bool is_ruled_out = false;  // it is impossible because one side's memory is on other devices
  };

  using Routes = boost::container::small_vector<Route, 1>;

  bool has_pieces() const { return next_ < extents.size() || !redo_.empty(); }  // that nobody has taken
  Piece take_piece(std::size_t longest) {
    if (!redo_.empty()) [[unlikely]]
      return take_again(longest);
    const std::uint64_t left = extents[next_].size - within_;
    const Piece piece{next_, static_cast<std::uint32_t>(std::min<std::uint64_t>(left, longest)), within_};
    within_ += piece.size;
    if (piece.size == left) {
      ++next_;
      within_ = 0;
    }
    return piece;
  }
  void put_back(const Piece& piece) { redo_.push_back(piece); }
  void rewind() { next_ = 0; }  // when every piece has landed, for new extents
  void skip_first_extent() { next_ = 1; }

  std::size_t part_of(const Piece& piece) const { return part_count == 1 ? 0 : piece.extent; }
  std::byte* target_of(const Piece& piece) const {
    return parts[part_of(piece)].data() + extents[piece.extent].local + piece.within;
  }

  Route* route(RailId rail) {
    return find_if(routes, [&](const Route& each) { return each.rail == rail; });
  }
  bool avoids_first_rail() {
    const Route* first = route(0);
    return may_avoid_first_rail && first != nullptr && first->is_ruled_out;
  }
  void add_keys(const KeysRecord&);  // throws Errc::malformed
  bool reads_in_flight() const { return in_flight_ != 0; }

  Events* events = nullptr;    // null once its owner is gone
  Extents extents;             // none is empty, except a first one that is skipped
  std::vector<Buffer> parts;   // where they land: one for all, or one for each
  std::size_t part_count = 1;  // is known before `parts` is filled
  ExactPins exact_pins;
  Routes routes;
  unsigned size_class = kSizeClasses - 1;  // large messages all have this one, and so keep their order
  bool cpu_access = true;
  bool source_is_never_copied = false;
  bool may_avoid_first_rail = false;  // if either side's memory rules that device out

 private:
  friend class ReadQueue;

  Piece take_again(std::size_t longest);

  std::uint32_t next_ = 0;
  std::uint64_t within_ = 0;
  std::vector<Piece> redo_;

  // The ReadQueue's.
  struct Hold : ListHook<> {
    std::shared_ptr<Fetch> fetch;
  } hold_;
  unsigned in_flight_ = 0;
  std::uint32_t asked_at_version_ = 0;

  std::optional<Timer> abandoned_;
};

}  // namespace verbline::VERBLINE_ABI::detail
