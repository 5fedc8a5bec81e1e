#include "collectives/communicator_state.hpp"

#include <set>

namespace verbline::VERBLINE_ABI::detail::collectives {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookForDeadRanks = 50ms;  // after so long without a piece
constexpr Duration kLookForRoom = 200us;
constexpr Duration kWatchPeriod = 250ms;
constexpr std::size_t kMaxCollectives = 65536;
constexpr std::size_t kMaxExchanges = 4096;

int checked_size(int rank, std::size_t size) {
  if (size <= Communicator::kMaxRanks && rank >= 0 && std::cmp_less(rank, size))
    return static_cast<int>(size);
  throw Error(Errc::bad_config, "a Communicator takes 1 to " + std::to_string(Communicator::kMaxRanks) +
                                    " addresses, and a rank that is below their number");
}

}  // namespace

CommunicatorState::CommunicatorState(Runtime& runtime, std::string_view name, int its_rank,
                                     std::span<const std::string> addresses)
    : rank(its_rank),
      size(checked_size(rank, addresses.size())),
      mailbox_(runtime.mailbox<Piece>(name, Ranks::mailbox_options(addresses.size()))),
      ranks_(runtime, std::string(name), rank, addresses),
      time_to_join_(Duration(runtime.config().connect_timeout)) {
  try {
    const auto keeper = std::make_shared<Keeper>();
    keeper_ = keeper;
    owner_of_keeper_ = runtime.after(forever, [keeper] {});
    watch_ = runtime.every(kWatchPeriod, [this] { watch(); });
  } catch (const std::exception&) {
    ranks_.close();
    throw;
  }
}

// Each of these waits for its callback.
CommunicatorState::~CommunicatorState() {
  watch_ = {};
  mailbox_ = {};
}

// The mailbox outlives the endpoints, since credit that met a closed one would count as lost. After a
// failure it also waits for the ranks that have yet to join, to tell them why.
void CommunicatorState::watch() {
  time_to_join_ = std::max(time_to_join_.load() - kWatchPeriod, Duration::zero());
  if (!is_closed_) return;
  Keeper last;
  const std::lock_guard lock(mutex_);
  if (const std::shared_ptr<Keeper> keeper = keeper_.lock(); keeper && !is_needed())
    last = std::move(*keeper);
}

bool CommunicatorState::is_needed() const {
  return ranks_.has_open_endpoints() || (failure_ && may_still_join() && ranks_.first_absent());
}

template <class Step>
void CommunicatorState::or_fail(Step step) noexcept try {
  if (!failure_) step();
} catch (const Error& error) {
  fail(error);
} catch (const std::exception&) {
  fail(no_memory_);
}

std::shared_ptr<Operation> CommunicatorState::begin(Operation planned) {
  auto operation = std::make_shared<Operation>(std::move(planned));
  const std::lock_guard lock(mutex_);
  if (failure_) throw Error(*failure_);
  const bool is_collective = operation->call.collective < Collective::send;
  if (is_collective ? collectives_.size() == kMaxCollectives : exchanges_.size() == kMaxExchanges)
    throw Error(Errc::out_of_memory, "the Communicator has too many unfinished operations; wait for some");
  if (is_collective) {
    collectives_.push_back(operation);
    operation->call.number = ++collectives_begun_;
  } else {
    exchanges_.push_back(operation);
  }
  or_fail([this] { advance(); });
  return operation;
}

bool CommunicatorState::test(const Operation& operation, Duration patience) {
  using Clock = std::chrono::steady_clock;
  std::unique_lock lock(mutex_);
  const bool is_timed = patience > Duration::zero() && patience != forever;
  const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
  for (Duration left = patience; !operation.has_ended;
       left = is_timed ? patience - (Clock::now() - start) : patience) {
    const Duration slice = std::clamp(left, Duration::zero(), kLookForDeadRanks);
    has_reader_ ? void(changed_.wait_for(lock, slice)) : read_mailbox(lock, slice);
    if (left <= Duration::zero()) break;
  }
  if (operation.has_failed) throw Error(failure_.value());
  return operation.has_ended;
}

void CommunicatorState::read_mailbox(std::unique_lock<std::recursive_mutex>& lock, Duration patience) {
  if (ranks_.was_held_up()) patience = std::min(patience, kLookForRoom);
  has_reader_ = true;
  lock.unlock();
  const auto take_one = [this](Message<Piece>& message) {
    const std::lock_guard relock(mutex_);
    take(message);
  };
  std::size_t taken = 0;
  std::exception_ptr thrown;
  try {
    taken = mailbox_.drain_in_place(take_one, patience);
  } catch (const std::exception&) {
    thrown = std::current_exception();
  }
  lock.lock();
  has_reader_ = false;
  changed_.notify_all();
  or_fail([&] {
    if (thrown) std::rethrow_exception(thrown);
    advance();
    if (taken == 0) check_hope();
  });
}

// Most pieces go from the sender's queue straight into their target, and only those that come early are
// copied. After a failure only a hello still matters.
void CommunicatorState::take(Message<Piece>& message) noexcept try {
  if (!ranks_.take(message)) return;
  Ranks::Arrival arrival{&*message};
  advance(&arrival);
  if (arrival.piece != nullptr) ranks_.keep(std::move(message));
} catch (const Error& error) {
  if (!is_closed_) fail(error);
} catch (const std::exception&) {
  if (!is_closed_) fail(no_memory_);
}

void CommunicatorState::advance(Ranks::Arrival* arrival) {
  for (; !collectives_.empty(); collectives_.pop_front()) {
    Operation& operation = *collectives_.front();
    if (operation.prepare) std::exchange(operation.prepare, {})(operation);
    if (!ranks_.advance(operation, arrival)) break;
    end(operation);
  }
  // A send that has to wait holds up the later ones in its lane. Receives take pieces in their order anyway.
  std::set<std::pair<int, std::int64_t>> held_up;
  std::erase_if(exchanges_, [&](const std::shared_ptr<Operation>& operation) {
    const Flow& flow = operation->flows.front();
    if (!flow.is_received && held_up.contains({flow.peer, flow.lane})) return false;
    if (ranks_.advance(*operation, arrival)) {
      end(*operation);
    } else if (!flow.is_received) {
      held_up.emplace(flow.peer, flow.lane);
    }
    return operation->has_ended;
  });
  if (arrival == nullptr) ranks_.return_credit();
}

void CommunicatorState::end(Operation& operation) {
  if (operation.finish) operation.finish(operation);
  operation.scratch.reset();
  operation.has_ended = true;
  changed_.notify_all();
}

// What a rank sent before it went may have arrived since the last look, and so may another's account of it.
void CommunicatorState::check_hope() {
  std::optional<Error> why;
  if (!collectives_.empty()) why = ranks_.why_hopeless(*collectives_.front());
  for (auto next = exchanges_.begin(); !why && next != exchanges_.end(); ++next)
    why = ranks_.why_hopeless(**next);
  if (const std::optional<int> absent = may_still_join() ? std::nullopt : ranks_.first_absent();
      absent && !why)
    why = Error(Errc::unreachable, "rank " + std::to_string(*absent) + " did not join rank " +
                                       std::to_string(rank) +
                                       " within connect_timeout; check that it runs, and uses the same name");
  Message<Piece> message = mailbox_.try_receive();
  if (message) {
    take(message);
    return or_fail([this] { advance(); });
  }
  if (message.error().errc() == Errc::closed)
    throw Error(Errc::closed, "the runtime of rank " + std::to_string(rank) + " has shut down");
  if (message.error().errc() != Errc::timed_out) throw Error(message.error());
  if (why) throw Error(*why);
}

void CommunicatorState::time_out(const Operation& operation) {
  const std::lock_guard lock(mutex_);
  if (operation.has_ended) return;
  const Operation& stuck = operation.call.collective < Collective::send ? *collectives_.front() : operation;
  fail(Error(Errc::timed_out, "the timeout passed while " + ranks_.awaited_by(stuck)));
}

void CommunicatorState::give_up(const Operation& operation) noexcept {
  const std::lock_guard lock(mutex_);
  if (!operation.has_ended)
    or_fail([this] {
      throw Error(Errc::cancelled, "rank " + std::to_string(rank) + " destroyed a Work that had not ended");
    });
}

void CommunicatorState::abort(const Error& why) noexcept {
  const std::lock_guard lock(mutex_);
  fail(why);
}

void CommunicatorState::fail(const Error& why) noexcept {
  if (failure_) return;
  failure_ = why;
  for (const auto& operation : std::exchange(exchanges_, {}))
    operation->has_ended = operation->has_failed = true;
  for (const auto& operation : collectives_) operation->has_ended = operation->has_failed = true;
  collectives_.clear();
  ranks_.tell_of_failure(why);
  changed_.notify_all();
  read_to_the_end();
}

// Nobody waits here any more, but a rank that has yet to be met must learn why, and none may be held up.
void CommunicatorState::read_to_the_end() noexcept try {
  const auto read_all = [this] {
    while (Message<Piece> message = mailbox_.try_receive()) take(message);
  };
  read_all();
  if (std::exchange(is_reading_to_the_end_, true)) return;
  mailbox_.on_readable([this, read_all] {
    const std::lock_guard lock(mutex_);
    read_all();
  });
} catch (const std::exception&) {  // then its own time limit tells that rank
}

void CommunicatorState::close() noexcept {
  const std::lock_guard lock(mutex_);
  if (!collectives_.empty() || !exchanges_.empty())
    or_fail(
        [this] { throw Error(Errc::closed, "rank " + std::to_string(rank) + " left with unfinished work"); });
  ranks_.close();
  is_closed_ = true;
  read_to_the_end();
  if (const std::shared_ptr<Keeper> keeper = keeper_.lock(); keeper && is_needed())
    *keeper = shared_from_this();
}

}  // namespace verbline::VERBLINE_ABI::detail::collectives
