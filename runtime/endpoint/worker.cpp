#include "runtime/endpoint/worker.hpp"

#include "runtime/endpoint/dialler.hpp"
#include "runtime/endpoint/session.hpp"

namespace verbline::detail {
namespace {

constexpr Duration kHousekeepingPeriod = 1s;
constexpr unsigned kRoundsPerTrim = 4;  // a slab is freed after standing empty for one to two of these
constexpr unsigned kQuietRounds = 12;   // after the last endpoint, until the slabs and log counts are gone

}  // namespace

Worker::Worker(const std::shared_ptr<Context>& context)
    : loop_(std::make_shared<Loop>(context)), housekeeping_([this] { keep_house(); }) {}

Worker::~Worker() = default;

Session& Worker::add(std::uint64_t id, std::unique_ptr<Session> session) {
  quiet_rounds_ = 0;
  loop_->start_no_later_than(housekeeping_, loop_->now() + kHousekeepingPeriod);
  return *sessions_.emplace(id, std::move(session)).first->second;
}

void Worker::remove(std::uint64_t id) { sessions_.erase(id); }

FrameStore& Worker::frames(const std::shared_ptr<ProtectionDomain>& domain, std::uint32_t frame_bytes) {
  for (FrameStore& store : stores_) {
    if (store.domain == domain && store.frame_bytes == frame_bytes) return store;
  }
  return stores_.emplace_back(loop_->context().budget, domain, frame_bytes, loop_->counters.reserved_bytes,
                              loop_->counters.shared_bytes);
}

DialQueue& Worker::join_dial_queue(const std::string& peer) {
  DialQueue& queue = dial_queues_[peer];
  ++queue.users;
  return queue;
}

void Worker::leave_dial_queue(const std::string& peer) {
  if (--dial_queues_.at(peer).users == 0) dial_queues_.erase(peer);
}

void Worker::keep_house() {
  Context& context = loop_->context();
  const std::uint64_t shortages = context.budget->shortages;
  short_ = std::exchange(shortages_seen_, shortages) != shortages;
  const bool trimming = ++rounds_ % kRoundsPerTrim == 0;

  std::vector<std::shared_ptr<MemoryRange>> unused;
  if (trimming) unused = context.buffers->trim_idle(loop_->now());
  stores_.remove_if([&](FrameStore& store) {
    const bool dead = store.domain && !store.domain->alive();
    if (!trimming && !short_ && !dead) return false;
    for (FramePool* pool : {&store.reserved, &store.control, &store.shared})
      pool->trim(short_ || dead, unused);
    return store.users == 0 && store.reserved.empty() && store.control.empty() && store.shared.empty();
  });
  context.discard(std::move(unused));
  context.log.flush();
  if (!sessions_.empty() || ++quiet_rounds_ < kQuietRounds)
    loop_->start(housekeeping_, loop_->now() + kHousekeepingPeriod);
}

}  // namespace verbline::detail
