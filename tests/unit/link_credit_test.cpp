// Tries every interleaving of two ends that follow the link credit rules at the smallest window.
#include "runtime/protocol/flow/link_credit.hpp"

#include <deque>
#include <map>
#include <set>

#include "tests/unit/helpers.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

struct CreditEnd {
  LinkCredit credit;
  unsigned data_left = 0;
  std::deque<std::uint16_t> in_flight;  // the credit fields of frames on their way here
  std::uint16_t last_sent = static_cast<std::uint16_t>(kCreditOrigin + kReservedReceives);
};
using CreditState = std::array<CreditEnd, 2>;

// The same for states that differ only in how far the counters have run.
std::vector<std::uint64_t> shape_of(const CreditState& state) {
  std::vector<std::uint64_t> shape;
  for (std::size_t side = 0; side < 2; ++side) {
    const CreditEnd& end = state[side];
    shape.insert(shape.end(),
                 {end.credit.available(), end.credit.owed(), end.data_left, end.in_flight.size()});
    for (const std::uint16_t field : end.in_flight)
      shape.push_back(static_cast<std::uint16_t>(state[1 - side].last_sent - field));
  }
  return shape;
}

std::vector<CreditState> moves_from(const CreditState& state) {
  std::vector<CreditState> moves;
  for (std::size_t side = 0; side < 2; ++side) {
    const CreditEnd& end = state[side];
    if (!end.in_flight.empty()) {
      CreditEnd& receiver = moves.emplace_back(state)[side];
      receiver.credit.on_frame(receiver.in_flight.front());  // throws if it had no receive posted
      receiver.in_flight.pop_front();
      receiver.credit.on_posted(1);
    }
    const bool data = end.data_left != 0 && end.credit.may_send_data();
    if (data || (end.credit.grant_due() && end.credit.may_send_status())) {
      CreditState& next = moves.emplace_back(state);
      next[side].data_left -= data ? 1 : 0;
      next[1 - side].in_flight.push_back(next[side].last_sent = next[side].credit.spend());
    }
  }
  return moves;
}

TEST_CASE("two full senders never run out of link credit, and can always fall silent") {
  CreditState start;
  start[0].data_left = start[1].data_left = 6;
  std::map<std::vector<std::uint64_t>, std::vector<std::vector<std::uint64_t>>> predecessors{
      {shape_of(start), {}}};
  std::vector<std::vector<std::uint64_t>> silent;
  for (std::deque<CreditState> todo{start}; !todo.empty(); todo.pop_front()) {
    const CreditState& state = todo.front();
    const std::vector<CreditState> moves = moves_from(state);
    if (moves.empty()) {
      REQUIRE(state[0].data_left + state[1].data_left == 0);
      silent.push_back(shape_of(state));
    }
    for (const CreditState& next : moves) {
      const auto [entry, fresh] = predecessors.try_emplace(shape_of(next));
      entry->second.push_back(shape_of(state));
      if (fresh) todo.push_back(next);
    }
  }
  std::set<std::vector<std::uint64_t>> can_finish(silent.begin(), silent.end());
  while (!silent.empty()) {
    const auto& earlier = predecessors.at(silent.back());
    silent.pop_back();
    std::copy_if(earlier.begin(), earlier.end(), std::back_inserter(silent),
                 [&](const auto& shape) { return can_finish.insert(shape).second; });
  }
  CHECK(predecessors.size() > 1000);
  CHECK(can_finish.size() == predecessors.size());
}

TEST_CASE("round trips need no status frame, also after a stray one") {
  std::array<LinkCredit, 2> ends;
  const auto send_from = [&](std::size_t side) {
    ends[1 - side].on_frame(ends[side].spend());
    ends[1 - side].on_posted(1);
  };
  send_from(0);
  for (std::size_t message = 0; message < 10; ++message) {
    REQUIRE(!ends[message % 2].grant_due());
    REQUIRE(ends[message % 2].may_send_data());
    send_from(message % 2);
  }
}

TEST_CASE("a frame without credit, or credit that runs backwards, is malformed") {
  constexpr auto kFirstLimit = static_cast<std::uint16_t>(kCreditOrigin + kReservedReceives);
  LinkCredit credit;
  for (unsigned frame = 0; frame < kReservedReceives; ++frame) credit.on_frame(kFirstLimit);
  CHECK(errc_thrown_by([&] { credit.on_frame(kFirstLimit); }) == Errc::malformed);
  CHECK(errc_thrown_by([] { LinkCredit().on_frame(kFirstLimit - 1); }) == Errc::malformed);
}

}  // namespace
}  // namespace verbline::VERBLINE_ABI::detail
