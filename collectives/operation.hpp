// An operation, as the flows of bytes that one rank sends and receives.
#pragma once
#include <optional>

#include "collectives/arithmetic.hpp"
#include "collectives/piece.hpp"

namespace verbline::VERBLINE_ABI::detail::collectives {

// Bytes to or from one rank, in pieces. Even an empty one has a piece, which tells of its size.
struct Flow {
  static constexpr int kNone = -1;

  bool is_done() const { return has_begun && done == size; }

  int peer = 0;
  std::int64_t lane = lanes::kInputs;
  const std::byte* source = nullptr;  // what is sent; or what a received piece is combined with
  std::byte* target = nullptr;        // null for a flow that is sent
  std::size_t size = 0;
  bool is_received = false;
  int follows = kNone;   // a flow that must have dealt with the same bytes first
  int awaits = kNone;    // a flow that must be done first, as must all that come before it
  bool is_last = false;  // of a reduction
  std::size_t done = 0;
  bool has_begun = false;
};

struct Operation {
  Call call;
  std::vector<Flow> flows{};   // in an order in which each can be finished
  std::size_t flows_done = 0;  // so many at the front are
  Combine combine = nullptr;
  std::unique_ptr<std::byte[]> scratch{};
  std::function<void(Operation&)> prepare{};  // runs when its turn comes
  std::function<void(Operation&)> finish{};   // runs once all flows are done
  bool has_ended = false;
  bool has_failed = false;
};

// The algorithms. They throw bad_config.
class Planner {
 public:
  Planner(int rank, int ranks) : rank_(rank), ranks_(ranks) {}

  Operation barrier() const;
  Operation broadcast(Elements, int root) const;
  Operation all_reduce(Elements, Reduction) const;
  Operation reduce(Elements, int root, Reduction) const;
  Operation all_gather(ConstElements, std::span<const Elements>) const;
  Operation gather(ConstElements, std::span<const Elements>, int root) const;
  Operation scatter(std::span<const ConstElements>, Elements, int root) const;
  Operation reduce_scatter(std::span<const ConstElements>, Elements, Reduction) const;
  Operation all_to_all(std::span<const ConstElements>, std::span<const Elements>) const;
  Operation send(ConstElements, int to, int tag) const;
  Operation receive(Elements, int from, int tag) const;

 private:
  int at_distance(int steps) const { return (rank_ + steps + ranks_) % ranks_; }
  bool is_small(std::size_t bytes) const;
  void check_rank(int) const;
  template <class Void>
  std::size_t check_list(std::span<const Row<Void>>, DataType) const;
  Operation begin(Call, std::size_t block_bytes = 0) const;
  const std::byte* block_of(const Operation&, int rank, std::size_t block_bytes) const;
  int add_reduction(Operation&, const std::byte* ours, std::byte* result, std::size_t bytes) const;
  std::span<std::byte> segment_of(Elements, int rank) const;

  int rank_;
  int ranks_;
};

}  // namespace verbline::VERBLINE_ABI::detail::collectives
