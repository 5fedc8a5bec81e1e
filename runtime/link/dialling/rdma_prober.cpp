#include "runtime/link/dialling/rdma_prober.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

constexpr unsigned kMaxProbesAtOnce = 8;  // for each thread and peer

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
  if (paths_.probing()) return;
  paths_.start_probing(loop_.now(), rdma_was_blackholed);
  if (!link_) rest();  // otherwise it rests once that link is retired
}

void RdmaProber::stop() noexcept {
  paths_.stop_probing(loop_.now());
  path_.reset();
  timer_.cancel();
  if (link_) link_->retire();
}

void RdmaProber::on_timer() {
  if (link_) return link_->retire();
  probe_path();
}

// The endpoint works, so a probe that cannot be made is no reason to fail it.
void RdmaProber::probe_path() try {
  if (dialler_.queue().probes >= kMaxProbesAtOnce) return rest();
  path_ = paths_.next_probe();
  if (!path_) return rest();
  link_ = loop_.worker_of(rdma_).dial(path_->target, handshake_.make_path_probe(rdma_.traits()), *this);
  ++dialler_.queue().probes;
  loop_.start(timer_, loop_.exact_now() + dialler_.config().link_timeout);
} catch (const std::exception&) {
  rest();
}

void RdmaProber::on_rejected(Bytes rejection) {
  if_memory_allows([&] { answered_ = handshake_.answers_path_probe(rejection); });
  link_->retire();
}

void RdmaProber::on_retired() {
  link_.reset();
  --dialler_.queue().probes;
  const bool answered = std::exchange(answered_, false);
  const std::optional<Path> path = std::exchange(path_, std::nullopt);
  if (path && answered) supervisor_.guard([&] { client_.on_rdma_found(*path); });
  if (paths_.probing()) path && !answered ? loop_.start(timer_, loop_.now()) : rest();
  client_.on_probe_retired();
}

}  // namespace verbline::VERBLINE_ABI::detail
