#include "transport/verbs/link.hpp"

#include "base/failure.hpp"

namespace verbline::VERBLINE_ABI::detail::verbs {

VerbsLink::VerbsLink(Fabric& fabric, LinkHost& host, std::shared_ptr<NoticeBoard> board, LinkEvents& events,
                     unsigned depth)
    : fabric_(fabric),
      host_(host),
      board_(std::move(board)),
      events_(events),
      key_(host.next_key()),
      sends_(key_, send_slots(valid_depth(depth))),
      receives_(valid_depth(depth)) {
  host_.enrol(*this);
}

void VerbsLink::dial(const Target& target, Bytes hello) try {
  fabric_.wake();
  connection_ = std::make_shared<Connection>(fabric_, target.socket, target.from);
  fabric_.thread.post([connection = connection_, owner = as_owner(target.tenant),
                       copy = ByteVector(hello.begin(), hello.end())]() mutable {
    connection->dial(std::move(owner), std::move(copy));
  });
} catch (const Failure& failure) {
  fail(State::stopped, {failure.fault(), Evidence::cause});
}

void VerbsLink::accept(std::shared_ptr<Connection> connection, std::shared_ptr<ProtectionDomain> domain,
                       Bytes answer, std::span<const Slice> receives) {
  connection_ = std::move(connection);
  domain_ = std::move(domain);
  receives_.insert(receives_.end(), receives.begin(), receives.end());
  fabric_.thread.post([connection = connection_, owner = as_owner(),
                       copy = ByteVector(answer.begin(), answer.end()),
                       buffers = std::vector(receives.begin(), receives.end())]() mutable {
    connection->accept(std::move(owner), copy, buffers);
  });
}

[[gnu::flatten]] void VerbsLink::post_receives(std::span<const Slice> receives) {
  if (state_ != State::working) return;
  for (const Slice& receive : receives) receives_.push_back(receive);
  if (path_ == nullptr) [[unlikely]] {
    early_receives_.insert(early_receives_.end(), receives.begin(), receives.end());
  } else {
    check_post(verbs::post_receives(path_->qp, key_, receives));
  }
}

void VerbsLink::post(std::span<const OutFrame> frames) {
  for (const OutFrame& frame : frames) sends_.add(frame.head);
  flush_sends();
}

[[gnu::flatten]] void VerbsLink::post_one(const OutFrame& frame) { post({&frame, 1}); }

void VerbsLink::read(std::span<const Read> reads) {
  for (const Read& read : reads) {
    if (path_->guard_reads) read_guard_.mark(read, path_->facts.packet_bytes);
    sends_.add(read);
  }
  flush_sends();
}

void VerbsLink::bind(const std::shared_ptr<MemoryWindow>& window) {
  if (state_ != State::working || !connection_->note_window(window)) return;
  sends_.add(std::static_pointer_cast<VerbsWindow>(window));
  flush_sends();
}

std::string VerbsLink::explain_silence() const { return connection_ ? connection_->explain_silence() : ""; }

void VerbsLink::retire() {
  if (std::exchange(state_, State::retiring) == State::retiring) return;
  if (!connection_) return host_.watch_failing(*this);
  connection_->post_ending([connection = connection_] { connection->retire(); });
}

void VerbsLink::on_completion(WorkId work, const ibv_wc& completion) {
  if (state_ >= State::ended) return;
  if (path_ == nullptr) [[unlikely]] {
    take_data_path();
    if (path_ == nullptr) return;  // the accept failed half-way, as a notice will say
  }
  if (completion.status == IBV_WC_WR_FLUSH_ERR) [[unlikely]] {
    if (state_ != State::stopped)
      fail(State::stopped, Evidence::symptom,
           [&] { return stopped_fault(path_->facts, connection_->has_lost_a_window()); });
    return;
  }
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return fail(State::stopped, Evidence::cause, [&] { return completion_fault(completion, path_->facts); });
  if (state_ == State::stopped) return;
  if (work.kind == WorkKind::receive) {
    const Bytes frame(receives_.front().data, completion.byte_len);
    receives_.pop_front();
    if (!std::exchange(heard_, true)) [[unlikely]]
      connection_->note_heard();
    return events_.on_frame(frame);
  }
  const std::optional<unsigned> reads =
      read_guard_.land(work.kind == WorkKind::read ? sends_.reads_covered(work.ticket) : 0,
                       [this](const Read& again) { sends_.add(again); });
  if (!reads) [[unlikely]]
    return fail(State::stopped, Evidence::cause, [&] { return short_read_fault(path_->facts); });

  const std::uint64_t completed_before = completed();
  sends_.complete(work.ticket);
  flush_sends();
  if (completed() != completed_before) events_.on_completed();
  if (*reads != 0 && state_ < State::ended) events_.on_read(*reads);
}

void VerbsLink::on_news(Connected& connected) {
  if (state_ >= State::ended) return;
  if (path_ == nullptr) take_data_path();
  events_.on_connected(connected.answer);
}

void VerbsLink::on_news(Rejected& rejected) {
  if (state_ >= State::ended) return;
  state_ = State::ended;
  events_.on_rejected(rejected.rejection);
}

void VerbsLink::on_news(Broken& broken) { fail(State::ending, std::move(broken)); }

void VerbsLink::on_news(Unheard& /*unheard*/) {
  if (state_ == State::working && !heard_) check_post(sends_.send_keepalive(path_->qp));
}

// A failure is reported only after the completions that were queued when it came to light. They may hold the
// peer's last frames, or the error of which a flush or a disconnect is only the consequence.
bool VerbsLink::settle() {
  if (state_ == State::retiring && !connection_) {  // there is no control thread to say so
    events_.on_retired();
    return true;
  }
  if (state_ >= State::ended) return true;
  if (path_ != nullptr && !path_->queue->passed(failure_mark_)) return false;
  state_ = State::ended;
  if (path_ != nullptr) {
    if_memory_allows([this] {
      add_mtu_mismatch(failure_->fault.text, path_->facts);
      if (failure_->fault.cause == Cause::transfer_error) failure_->fault.text += connection_->suspicion();
    });
  }
  events_.on_broken(std::move(failure_->fault));
  return true;
}

void VerbsLink::take_data_path() {
  path_ = connection_ ? connection_->data_path() : nullptr;
  if (path_ == nullptr) return;
  domain_ = path_->domain;
  sends_.narrow(send_slots(path_->depth));
  failure_mark_ = path_->queue->mark();
  check_post(verbs::post_receives(path_->qp, key_, std::exchange(early_receives_, {})));
}

void VerbsLink::flush_sends() {
  if (state_ != State::working || path_ == nullptr) return;
  check_post(sends_.flush(path_->qp, {path_->inline_bytes, path_->signal_each}));
  if (state_ == State::working) set_completed(sends_.completed());
}

inline void VerbsLink::check_post(int error) {
  if (error != 0) [[unlikely]]
    fail(State::ending, Evidence::symptom, [&] { return post_fault(error, path_->facts); });
}

[[gnu::noinline]] void VerbsLink::fail(State state, Broken failure) {
  if (state_ >= State::ended) return;
  state_ = std::max(state_, state);
  if (!failure_) {
    if (path_ != nullptr) failure_mark_ = path_->queue->mark();
    host_.watch_failing(*this);
  }
  if (!failure_ || failure.evidence > failure_->evidence) failure_ = std::move(failure);
}

// iWARP runs over TCP, which may be translated on the way.
std::uint64_t VerbsLink::path_digest() const {
  return path_ == nullptr || path_->facts.iwarp ? 0 : kAlwaysDirect;
}

}  // namespace verbline::VERBLINE_ABI::detail::verbs
