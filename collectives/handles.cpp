// Communicator and Work.

#include "collectives/communicator_state.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

Work::Work(std::shared_ptr<detail::collectives::CommunicatorState> state,
           std::shared_ptr<detail::collectives::Operation> operation)
    : state_(std::move(state)), operation_(std::move(operation)) {}

Work& Work::operator=(Work&& other) noexcept {
  Work old(std::move(other));
  state_.swap(old.state_);
  operation_.swap(old.operation_);
  return *this;
}

Work::~Work() {
  if (state_) state_->give_up(*operation_);
}

void Work::wait(Timeout timeout) const {
  if (test(timeout)) return;
  state_->time_out(*operation_);
  test();
}

bool Work::test(Timeout patience) const {
  if (!state_) throw Error(Errc::closed, "the Work has been moved from");
  return state_->test(*operation_, patience);
}

int Work::source() const {
  return test() && !operation_->flows.empty() ? operation_->flows.front().peer : Communicator::kAnyRank;
}

Communicator::Communicator(Runtime& runtime, std::string_view name, int rank,
                           std::span<const std::string> addresses)
    : state_(std::make_shared<detail::collectives::CommunicatorState>(runtime, name, rank, addresses)) {}

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  Communicator old(std::move(other));
  state_.swap(old.state_);
  return *this;
}

Communicator::~Communicator() {
  if (state_) state_->close();
}

detail::collectives::CommunicatorState& Communicator::state() const {
  if (!state_) throw Error(Errc::closed, "the Communicator has been moved from");
  return *state_;
}

int Communicator::rank() const { return state().rank; }
int Communicator::size() const { return state().size; }

Work Communicator::barrier() { return {state_, state().begin(state().planner.barrier())}; }

Work Communicator::broadcast(Elements elements, int root) {
  return {state_, state().begin(state().planner.broadcast(elements, root))};
}

Work Communicator::all_reduce(Elements elements, Reduction reduction) {
  return {state_, state().begin(state().planner.all_reduce(elements, reduction))};
}

Work Communicator::reduce(Elements elements, int root, Reduction reduction) {
  return {state_, state().begin(state().planner.reduce(elements, root, reduction))};
}

Work Communicator::all_gather(ConstElements ours, std::span<const Elements> all) {
  return {state_, state().begin(state().planner.all_gather(ours, all))};
}

Work Communicator::gather(ConstElements ours, std::span<const Elements> all, int root) {
  return {state_, state().begin(state().planner.gather(ours, all, root))};
}

Work Communicator::scatter(std::span<const ConstElements> all, Elements ours, int root) {
  return {state_, state().begin(state().planner.scatter(all, ours, root))};
}

Work Communicator::reduce_scatter(std::span<const ConstElements> all, Elements ours, Reduction reduction) {
  return {state_, state().begin(state().planner.reduce_scatter(all, ours, reduction))};
}

Work Communicator::all_to_all(std::span<const ConstElements> to_each, std::span<const Elements> from_each) {
  return {state_, state().begin(state().planner.all_to_all(to_each, from_each))};
}

Work Communicator::send(ConstElements elements, int to, int tag) {
  return {state_, state().begin(state().planner.send(elements, to, tag))};
}

Work Communicator::receive(Elements elements, int from, int tag) {
  return {state_, state().begin(state().planner.receive(elements, from, tag))};
}

void Communicator::abort(std::string_view reason) {
  state().abort(
      Error(Errc::cancelled, "rank " + std::to_string(rank()) + " aborted: " + std::string(reason)));
}

}  // namespace VERBLINE_ABI
}  // namespace verbline
