#include "runtime/connect/rdma_prober.hpp"

#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr unsigned kMaxProbesAtOnce = 8;  // of one thread, at one peer
// In link_timeouts.
constexpr int kLongestRest = 15;
constexpr int kFirstShunning = 8;
constexpr unsigned kMostShunningDoublings = 5;

}  // namespace

RdmaProber::RdmaProber(Loop& loop, Transport& rdma, Dialler& dialler, const Handshake& handshake,
                       Client& client, Supervisor& supervisor)
    : loop_(loop),
      rdma_(rdma),
      dialler_(dialler),
      handshake_(handshake),
      client_(client),
      supervisor_(supervisor) {}

void RdmaProber::start(bool rdma_was_blackholed) {
  if (since_) return;
  since_ = loop_.now();
  // Links that carry nothing sometimes fail in another way, and that must not pass for a cure.
  rdma_was_blackholed |= blackholed_stays_ != 0 && *since_ - stopped_at_ < link_timeout_ * kFirstShunning;
  blackholed_stays_ = rdma_was_blackholed ? blackholed_stays_ + 1 : 0;
  if (link_) return;  // it rests once that is retired
  rest(rdma_was_blackholed
           ? link_timeout_ * (kFirstShunning << std::min(blackholed_stays_ - 1, kMostShunningDoublings))
           : 0s);
}

void RdmaProber::stop() noexcept {
  if (since_) stopped_at_ = loop_.now();
  since_.reset();
  ways_.clear();
  timer_.cancel();
  if (link_) link_->retire();
}

void RdmaProber::rest(Duration at_least) noexcept {
  const Duration time =
      std::clamp((loop_.now() - *since_) / 8, link_timeout_ / 8, link_timeout_ * kLongestRest);
  std::byte jitter{};
  loop_.context().platform->fill_random({&jitter, 1});
  loop_.start(timer_, loop_.now() + at_least + time - time / 1024 * std::to_integer<int>(jitter));
}

void RdmaProber::on_timer() {
  if (link_) return link_->retire();
  probe_path();
}

// The endpoint works, so a probe that cannot be made is no reason to fail it.
void RdmaProber::probe_path() try {
  if (dialler_.queue().probes >= kMaxProbesAtOnce) return rest(0s);
  if (ways_.empty()) {
    ways_ = dialler_.order().ways_to_move(dialler_.plan(), Scheme::rdma);
    std::ranges::reverse(ways_);
  }
  if (ways_.empty()) return rest(0s);
  link_ = loop_.worker_of(rdma_).dial(ways_.back().target, handshake_.make_path_probe(rdma_.traits()), *this);
  ++dialler_.queue().probes;
  loop_.start(timer_, loop_.exact_now() + link_timeout_);
} catch (const std::exception&) {
  rest(0s);
}

void RdmaProber::on_rejected(Bytes rejection) {
  if_memory_allows([&] { answered_ = handshake_.answers_path_probe(rejection); });
  link_->retire();
}

void RdmaProber::on_retired() {
  link_.reset();
  --dialler_.queue().probes;
  const bool answered = std::exchange(answered_, false);
  if (!ways_.empty()) {
    const Candidate way = std::move(ways_.back());
    answered ? ways_.clear() : ways_.pop_back();
    if (answered) supervisor_.guard([&] { client_.on_rdma_found(way); });
  }
  if (since_) ways_.empty() ? rest(0s) : loop_.start(timer_, loop_.now());
  client_.on_probe_retired();
}

}  // namespace verbline::VERBLINE_ABI::detail
