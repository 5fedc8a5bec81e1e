#include "runtime/endpoint/worker.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr Duration kHousekeepingPeriod = 1s;
constexpr unsigned kRoundsPerTrim = 4;  // a slab is freed after standing empty for one to two of these
constexpr unsigned kQuietRounds = 12;   // after the last endpoint, until the slabs and log counts are gone

}  // namespace

Session& Worker::add(std::uint64_t id, std::unique_ptr<Session> session) {
  quiet_rounds_ = 0;
  loop_->start_no_later_than(housekeeping_, loop_->now() + kHousekeepingPeriod);
  return *sessions_.emplace(id, std::move(session)).first->second;
}

void Worker::remove(std::uint64_t id) {
  sessions_.erase(id);
  on_removed_(id);
}

void Worker::keep_house() {
  Context& context = loop_->context();
  const bool trimming = ++rounds_ % kRoundsPerTrim == 0;
  std::vector<std::shared_ptr<MemoryRange>> unused;
  if (trimming) unused = context.buffers->trim_idle(loop_->now());
  loop_->trim_transports();
  frames_.review(trimming, unused);
  context.discard(std::move(unused));
  context.log.flush();
  if (!sessions_.empty() || ++quiet_rounds_ < kQuietRounds)
    loop_->start(housekeeping_, loop_->now() + kHousekeepingPeriod);
}

}  // namespace verbline::VERBLINE_ABI::detail
