#include <algorithm>
#include <cstring>

#include "collectives/operation.hpp"

namespace verbline::VERBLINE_ABI::detail::collectives {
namespace {

// Up to so many ranks tell each other directly, in one round.
constexpr int kRadix = 8;

std::size_t size_in_bytes(ConstElements elements) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(elements.count, size_of_element(elements.type), &bytes) ||
      (elements.data == nullptr && bytes != 0))
    throw Error(Errc::bad_config, "a collective was given elements that no memory holds");
  return bytes;
}

const std::byte* first_byte(ConstElements elements) { return static_cast<const std::byte*>(elements.data); }
std::byte* writable_byte(Elements elements) { return static_cast<std::byte*>(elements.data); }

void copy_elements(void* to, const void* from, std::size_t bytes) {
  if (bytes != 0 && to != from) std::memmove(to, from, bytes);
}

int add_flow(Operation& operation, const Flow& flow) {
  operation.flows.push_back(flow);
  return static_cast<int>(operation.flows.size()) - 1;
}

Flow sending(int peer, ConstElements elements) {
  return {.peer = peer, .source = first_byte(elements), .size = size_in_bytes(elements)};
}

Flow receiving(int peer, Elements elements) {
  return {
      .peer = peer, .target = writable_byte(elements), .size = size_in_bytes(elements), .is_received = true};
}

// This rank's own part moves when the operation's turn comes, since an earlier one may still be writing it.
void copy_own_part(Operation& operation, ConstElements from, Elements to) {
  if (from.count != to.count || from.type != to.type)
    throw Error(Errc::bad_config,
                "a rank's own part must have the same size and type as its entry in the list");
  operation.prepare = [=, bytes = size_in_bytes(from),
                       first = std::move(operation.prepare)](Operation& self) {
    if (first) first(self);
    copy_elements(to.data, from.data, bytes);
  };
}

// An input may be its own output, and `outputs` has one for each or just one, that of input `own`.
bool is_overwritten_early(std::span<const ConstElements> inputs, std::span<const Elements> outputs,
                          std::size_t own) {
  const auto address = [](ConstElements elements) { return reinterpret_cast<std::uintptr_t>(elements.data); };
  for (const Elements& output : outputs) {
    const std::uintptr_t end = address(output) + size_in_bytes(output);
    for (const ConstElements& input : inputs) {
      if (address(input) >= end || address(input) + size_in_bytes(input) <= address(output)) continue;
      if (&input != &inputs[own] || input.data != output.data || input.count != output.count) return true;
    }
    ++own;
  }
  return false;
}

// Gives copies of the inputs, which are made when the operation's turn comes.
std::vector<ConstElements> set_aside(Operation& operation, std::span<const ConstElements> inputs) {
  std::size_t bytes = 0;
  for (const ConstElements& input : inputs) bytes += size_in_bytes(input);
  operation.scratch = std::make_unique_for_overwrite<std::byte[]>(bytes);
  std::vector<ConstElements> copies;
  std::byte* next = operation.scratch.get();
  for (const ConstElements& input : inputs)
    copies.emplace_back(std::exchange(next, next + size_in_bytes(input)), input.count, input.type);
  operation.prepare = [originals = std::vector(inputs.begin(), inputs.end())](Operation& self) {
    std::byte* copy = self.scratch.get();
    for (const ConstElements& input : originals)
      copy = std::copy_n(first_byte(input), size_in_bytes(input), copy);
  };
  return copies;
}

}  // namespace

// Then it pays to send all of it to everybody, and save a round.
bool Planner::is_small(std::size_t bytes) const {
  return bytes <= kPieceBytes / static_cast<std::size_t>(ranks_);
}

void Planner::check_rank(int rank) const {
  if (rank < 0 || rank >= ranks_)
    throw Error(Errc::bad_config,
                "there is no rank " + std::to_string(rank) + " among " + std::to_string(ranks_));
}

// Gives the number of all their elements.
template <class Void>
std::size_t Planner::check_list(std::span<const Row<Void>> list, DataType type) const {
  if (std::ssize(list) != ranks_ || std::ranges::count(list, type, &Row<Void>::type) != ranks_)
    throw Error(Errc::bad_config, "the list must have one entry for each of the " + std::to_string(ranks_) +
                                      " ranks, all of " + std::string(name_of_type(type)));
  std::size_t count = 0;
  for (const Row<Void>& each : list) count += each.count;
  return count;
}

// Every collective begins with the same pattern, whatever it is: Bruck's all-gather, of a block from each
// rank. Each piece names its call, so a rank that gets to the end knows that all ranks have made the same
// one.
Operation Planner::begin(Call call, std::size_t block_bytes) const {
  call.ranks = static_cast<std::uint16_t>(ranks_);
  Operation operation{call};
  operation.flows.reserve(2 * kRadix);
  if (block_bytes != 0)
    operation.scratch =
        std::make_unique_for_overwrite<std::byte[]>(block_bytes * static_cast<std::size_t>(ranks_));
  std::byte* const blocks = operation.scratch.get();
  for (int known = 1; known < ranks_; known *= kRadix) {
    const int last_round = static_cast<int>(operation.flows.size()) - 1;
    for (const bool is_received : {false, true}) {
      for (int distance = known; distance < std::min(known * kRadix, ranks_); distance += known) {
        add_flow(operation,
                 {.peer = at_distance(is_received ? distance : -distance),
                  .lane = lanes::kAgreement,
                  .source = is_received ? nullptr : blocks,
                  .target = is_received ? blocks + static_cast<std::size_t>(distance) * block_bytes : nullptr,
                  .size = static_cast<std::size_t>(std::min(known, ranks_ - distance)) * block_bytes,
                  .is_received = is_received,
                  .awaits = last_round});
      }
    }
  }
  return operation;
}

const std::byte* Planner::block_of(const Operation& operation, int rank, std::size_t block_bytes) const {
  return operation.scratch.get() + static_cast<std::size_t>((rank - rank_ + ranks_) % ranks_) * block_bytes;
}

// Each piece is combined with those of the other ranks in a fixed order, while it is in the cache. Gives the
// last flow.
int Planner::add_reduction(Operation& operation, const std::byte* ours, std::byte* result,
                           std::size_t bytes) const {
  int last = Flow::kNone;
  for (int distance = 1; distance < ranks_; ++distance) {
    last = add_flow(operation, {.peer = at_distance(distance),
                                .source = distance == 1 ? ours : result,
                                .target = result,
                                .size = bytes,
                                .is_received = true,
                                .follows = last,
                                .is_last = distance == ranks_ - 1});
  }
  return last;
}

std::span<std::byte> Planner::segment_of(Elements elements, int rank) const {
  const std::size_t each =
      (elements.count + static_cast<std::size_t>(ranks_) - 1) / static_cast<std::size_t>(ranks_);
  const auto edge = [&](int of) {
    return writable_byte(elements) +
           std::min(elements.count, each * static_cast<std::size_t>(of)) * size_of_element(elements.type);
  };
  return {edge(rank), edge(rank + 1)};
}

Operation Planner::barrier() const { return begin({.collective = Collective::barrier}); }

// Down a tree, in which each rank passes a piece on as soon as it has it.
Operation Planner::broadcast(Elements elements, int root) const {
  check_rank(root);
  Operation operation = begin(
      {.count = elements.count, .root = root, .collective = Collective::broadcast, .type = elements.type});
  const int children = size_in_bytes(elements) <= kPieceBytes ? kRadix : 2;
  const int place = (rank_ - root + ranks_) % ranks_;
  const int from_parent =
      place == 0 ? Flow::kNone
                 : add_flow(operation, receiving((root + (place - 1) / children) % ranks_, elements));
  for (int child = place * children + 1; child <= (place + 1) * children && child < ranks_; ++child)
    operation.flows[add_flow(operation, sending((root + child) % ranks_, elements))].follows = from_parent;
  return operation;
}

// Each rank reduces one segment, and sends each piece of the result to all as soon as it is complete.
Operation Planner::all_reduce(Elements elements, Reduction reduction) const {
  const std::size_t bytes = size_in_bytes(elements);
  const Call call{.count = elements.count,
                  .collective = Collective::all_reduce,
                  .type = elements.type,
                  .reduction = reduction};
  Operation operation = begin(call, is_small(bytes) ? bytes : 0);
  operation.combine = combiner_for(elements.type, reduction);
  if (bytes == 0 || ranks_ == 1) return operation;
  if (is_small(bytes)) {
    operation.prepare = [=](Operation& self) { copy_elements(self.scratch.get(), elements.data, bytes); };
    operation.finish = [planner = *this, result = writable_byte(elements), bytes](Operation& self) {
      for (int rank = 1; rank < planner.ranks_; ++rank)
        self.combine(result, rank == 1 ? planner.block_of(self, 0, bytes) : result,
                     planner.block_of(self, rank, bytes), bytes);
      if (self.call.reduction == Reduction::average)
        divide_elements(self.call.type, {result, bytes}, planner.ranks_);
    };
    return operation;
  }
  for (int distance = 1; distance < ranks_; ++distance)
    add_flow(operation, sending(at_distance(-distance), segment_of(elements, at_distance(-distance))));
  const std::span<std::byte> own = segment_of(elements, rank_);
  const int reduced = add_reduction(operation, own.data(), own.data(), own.size());
  for (int distance = 1; distance < ranks_; ++distance) {
    Flow& out = operation.flows[add_flow(operation, sending(at_distance(-distance), own))];
    out.lane = lanes::kResults;
    out.follows = reduced;
    operation
        .flows[add_flow(operation,
                        receiving(at_distance(distance), segment_of(elements, at_distance(distance))))]
        .lane = lanes::kResults;
  }
  return operation;
}

// With few ranks or bytes the root does it all. Otherwise each rank reduces a segment for it.
Operation Planner::reduce(Elements elements, int root, Reduction reduction) const {
  check_rank(root);
  const std::size_t bytes = size_in_bytes(elements);
  Operation operation = begin({.count = elements.count,
                               .root = root,
                               .collective = Collective::reduce,
                               .type = elements.type,
                               .reduction = reduction});
  operation.combine = combiner_for(elements.type, reduction);
  if (ranks_ <= 3 || bytes <= kPieceBytes) {
    rank_ == root ? add_reduction(operation, writable_byte(elements), writable_byte(elements), bytes)
                  : add_flow(operation, sending(root, elements));
    return operation;
  }
  for (int distance = 1; distance < ranks_; ++distance)
    add_flow(operation, sending(at_distance(-distance), segment_of(elements, at_distance(-distance))));
  const std::span<std::byte> own = segment_of(elements, rank_);
  if (rank_ != root) operation.scratch = std::make_unique_for_overwrite<std::byte[]>(own.size());
  std::byte* const result = rank_ == root ? own.data() : operation.scratch.get();
  const int reduced = add_reduction(operation, own.data(), result, own.size());
  if (rank_ != root)
    add_flow(
        operation,
        {.peer = root, .lane = lanes::kResults, .source = result, .size = own.size(), .follows = reduced});
  for (int distance = 1; rank_ == root && distance < ranks_; ++distance)
    operation
        .flows[add_flow(operation,
                        receiving(at_distance(distance), segment_of(elements, at_distance(distance))))]
        .lane = lanes::kResults;
  return operation;
}

Operation Planner::all_gather(ConstElements ours, std::span<const Elements> all) const {
  const Call call{
      .count = check_list(all, ours.type), .collective = Collective::all_gather, .type = ours.type};
  const std::size_t bytes = size_in_bytes(ours);
  const bool in_blocks = is_small(bytes) && std::ranges::count(all, ours.count, &Elements::count) == ranks_;
  Operation operation = begin(call, in_blocks ? bytes : 0);
  copy_own_part(operation, ours, all[rank_]);
  if (in_blocks) {
    operation.prepare = [=](Operation& self) { copy_elements(self.scratch.get(), ours.data, bytes); };
    operation.finish = [planner = *this, parts = std::vector(all.begin(), all.end()),
                        bytes](Operation& self) {
      for (int rank = 0; rank < planner.ranks_; ++rank)
        copy_elements(parts[rank].data, planner.block_of(self, rank, bytes), bytes);
    };
    return operation;
  }
  for (int distance = 1; distance < ranks_; ++distance) {
    add_flow(operation, sending(at_distance(-distance), all[rank_]));
    add_flow(operation, receiving(at_distance(distance), all[at_distance(distance)]));
  }
  return operation;
}

Operation Planner::gather(ConstElements ours, std::span<const Elements> all, int root) const {
  check_rank(root);
  Operation operation =
      begin({.count = ours.count, .root = root, .collective = Collective::gather, .type = ours.type});
  if (rank_ != root) {
    add_flow(operation, sending(root, ours));
    return operation;
  }
  check_list(all, ours.type);
  copy_own_part(operation, ours, all[rank_]);
  for (int distance = 1; distance < ranks_; ++distance)
    add_flow(operation, receiving(at_distance(distance), all[at_distance(distance)]));
  return operation;
}

Operation Planner::scatter(std::span<const ConstElements> all, Elements ours, int root) const {
  check_rank(root);
  Operation operation =
      begin({.count = ours.count, .root = root, .collective = Collective::scatter, .type = ours.type});
  if (rank_ != root) {
    add_flow(operation, receiving(root, ours));
    return operation;
  }
  check_list(all, ours.type);
  copy_own_part(operation, all[rank_], ours);
  operation.finish = std::exchange(operation.prepare, {});  // `ours` may be another rank's part too
  for (int distance = 1; distance < ranks_; ++distance)
    add_flow(operation, sending(at_distance(distance), all[at_distance(distance)]));
  return operation;
}

Operation Planner::reduce_scatter(std::span<const ConstElements> all, Elements ours,
                                  Reduction reduction) const {
  Operation operation = begin({.count = check_list(all, ours.type),
                               .collective = Collective::reduce_scatter,
                               .type = ours.type,
                               .reduction = reduction});
  operation.combine = combiner_for(ours.type, reduction);
  copy_own_part(operation, all[rank_], ours);
  if (ranks_ == 1) return operation;
  operation.prepare = {};
  std::vector<ConstElements> copies;
  if (is_overwritten_early(all, {&ours, 1}, rank_)) all = copies = set_aside(operation, all);
  for (int distance = 1; distance < ranks_; ++distance)
    add_flow(operation, sending(at_distance(-distance), all[at_distance(-distance)]));
  add_reduction(operation, first_byte(all[rank_]), writable_byte(ours), size_in_bytes(ours));
  return operation;
}

Operation Planner::all_to_all(std::span<const ConstElements> to_each,
                              std::span<const Elements> from_each) const {
  const DataType type = to_each.empty() ? DataType::uint8 : to_each.front().type;
  check_list(to_each, type);
  check_list(from_each, type);
  Operation operation = begin({.collective = Collective::all_to_all, .type = type});
  std::vector<ConstElements> copies;
  if (is_overwritten_early(to_each, from_each, 0)) to_each = copies = set_aside(operation, to_each);
  copy_own_part(operation, to_each[rank_], from_each[rank_]);
  for (int distance = 1; distance < ranks_; ++distance) {
    const int peer = at_distance(distance);
    const int sent = add_flow(operation, sending(peer, to_each[peer]));
    const bool is_in_place =
        to_each[peer].data == from_each[peer].data && to_each[peer].count == from_each[peer].count;
    operation.flows[add_flow(operation, receiving(peer, from_each[peer]))].follows =
        is_in_place ? sent : Flow::kNone;
  }
  return operation;
}

Operation Planner::send(ConstElements elements, int to, int tag) const {
  check_rank(to);
  if (to == rank_) throw Error(Errc::bad_config, "a rank cannot send to itself");
  Operation operation{{.collective = Collective::send, .type = elements.type}};
  operation.flows[add_flow(operation, sending(to, elements))].lane = tag;
  return operation;
}

Operation Planner::receive(Elements elements, int from, int tag) const {
  if (from != Communicator::kAnyRank) check_rank(from);
  if (from == rank_ || ranks_ == 1) throw Error(Errc::bad_config, "a rank cannot receive from itself");
  Operation operation{{.collective = Collective::receive, .type = elements.type}};
  operation.flows[add_flow(operation, receiving(from, elements))].lane = tag;
  return operation;
}

}  // namespace verbline::VERBLINE_ABI::detail::collectives
