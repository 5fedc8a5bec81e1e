#include "runtime/progress/loop.hpp"
#include "verbline/detail/waiting/alarm.hpp"

#include <algorithm>

namespace verbline::VERBLINE_ABI::detail {
namespace {

// The exact clock costs as much as an empty pass, so most passes read only the coarse one.
constexpr std::uint64_t kPassesPerClockRead = 64;
constexpr std::uint64_t kPassesWatched = 2048;  // at least, before a silent writer has to announce itself
constexpr std::size_t kMaxJobsPerPass = 4096;
constexpr Duration kSpinBetweenYields = 5us;

std::size_t run_jobs(List<Job>& jobs) {
  std::size_t count = 0;
  for (; count < kMaxJobsPerPass && !jobs.empty(); ++count) take_front(jobs).task();
  return count;
}

}  // namespace

Loop::Loop(std::shared_ptr<Context> context, unsigned index)
    : context_(std::move(context)),
      platform_(*context_->platform),
      index_(index),
      manual_(context_->manual()),
      spin_(context_->config.spin),
      // Whoever gives a progress thread a core of its own wants it there at all times.
      may_offer_(!manual_ && spin_ != forever && context_->config.cores.empty() &&
                 platform_.threads_may_park()),
      poller_(platform_.make_poller()),
      now_(platform_.now()) {}

void Loop::start(Timer& timer, TimePoint due) {
  timer.cancel();
  timer.due = due;
  if (due != kNever) timers_.insert(timer);
  timers_due_at_ = std::min(timers_due_at_, due);
  if (new_work_wakes_host()) remote_.wake();
}

TransportWorker& Loop::worker_of(Transport& transport) {
  for (auto& [owner, worker] : transports_)
    if (owner == &transport) return *worker;
  return *transports_.emplace_back(&transport, transport.make_worker(*poller_)).second;
}

// Links are read before any timer fires, so that a stall of our own is not blamed on a peer.
[[gnu::always_inline]] inline std::size_t Loop::pass() {
  const Inside inside(this);
  if (++passes_ % kPassesPerClockRead == 0 || slept_) [[unlikely]]
    look_around();
  tick();
  std::size_t work = 0;
  in_pass_ = true;
  try {
    if (descriptors_due_ || remote_.has_work()) [[unlikely]]
      work += serve_others();
    // By index, since an event may start another transport.
    for (std::size_t index = 0; index < transports_.size(); ++index)
      work += transports_[index].second->poll();
    for (auto watch = watches_.begin(); watch != watches_.end();) (watch++)->look();
    if (timers_due_at_ <= now_ || has_local_work()) work += run_local_work();
  } catch (...) {
    context_->report_exception("the progress loop");
  }
  in_pass_ = false;
  return work;
}

[[gnu::noinline]] void Loop::look_around() {
  slept_ = false;
  remote_.stay_awake();
  read_clock();
  if (passes_ % kPassesWatched == 0) stop_watching(passes_ - kPassesWatched);
}

[[gnu::noinline]] std::size_t Loop::serve_others() {
  if (std::exchange(descriptors_due_, false)) poller_->wait(kAtOnce);
  return remote_.has_work() ? remote_.run(*context_) : 0;
}

[[gnu::noinline]] std::size_t Loop::run_local_work() {
  std::size_t work = timers_due_at_ <= now_ ? run_timers() : 0;
  for (const std::size_t most = work + kMaxJobsPerPass; work < most && has_local_work();) {
    const std::size_t before = work;
    work += run_jobs(jobs_);
    if (!callbacks_.empty() || !releases_.empty()) work += call_application();
    work += run_jobs(transmits_);
    if (work == before) break;  // the rest is for the progress thread
  }
  return work;
}

std::size_t Loop::call_application() {
  if (is_borrowed()) return run_internal_callbacks();
  const HeldReleases::Scope unheld(nullptr);
  note_calling(!releases_.empty());
  std::size_t count = releases_.empty() ? 0 : releases_.run();
  for (; !callbacks_.empty(); ++count) {
    Callback& callback = take_front(callbacks_);
    const std::shared_ptr<void> owner = std::move(callback.owner);
    note_calling(!callback.is_internal);
    callback.task();
  }
  note_calling(false);
  return count;
}

// The application's code may wait for another thread, so no wake-up is put off while that code runs.
void Loop::note_calling(bool application) {
  calls_application_ = application;
  if (application) wake_waiter();
}

bool Loop::spend_budget() {
  constexpr unsigned kMostSteps = 1024;
  tick();
  if (budget_.pass != passes_) budget_ = {passes_, coarse_};
  return budget_.began == coarse_ && ++budget_.spent <= kMostSteps;
}

bool may_go_on() noexcept { return Loop::current() == nullptr || Loop::current()->spend_budget(); }

void Loop::stop_watching(std::uint64_t since_before) {
  List<Watch, Watch> leaving;
  while (!watches_.empty() && watches_.front().since_pass < since_before) {
    leaving.push_back(take_front(watches_));
    leaving.back().ask_writer_to_announce();
    note_flags_set();
  }
  fence();
  while (!leaving.empty()) take_front(leaving).look();
}

// If the kernel has stopped fencing for us, each writer is told to fence for itself from then on.
void Loop::fence_writers() {
  std::exchange(has_trusting_writer_, false) ? platform_.fence_trusting_threads() : platform_.fence_others();
}

std::size_t Loop::run_timers() {
  const TimePoint now = now_;  // timers started from here on wait for a later pass
  std::size_t count = 0;
  for (; !short_timers_.empty() && short_timers_.front().due <= now; ++count)
    take_front(short_timers_).task();
  for (; count < kMaxJobsPerPass && !timers_.empty() && timers_.begin()->due <= now; ++count) {
    Timer& timer = *timers_.begin();
    timer.cancel();
    timer.task();
  }
  timers_due_at_ = next_timer();
  return count;
}

TimePoint Loop::next_timer() const {
  const TimePoint due = timers_.empty() ? kNever : timers_.begin()->due;
  return short_timers_.empty() ? due : std::min(due, short_timers_.front().due);
}

void Loop::on_coarse_tick(TimePoint coarse) {
  coarse_ = coarse;
  descriptors_due_ = true;
  read_clock();
}

void Loop::read_clock() {
  exact_now();
  if (spin_until_ != kNever) return;
  spin_until_ = after(now_, spin_);
  yield_at_ = now_ + kSpinBetweenYields;
}

bool Loop::spinning() {
  if (spin_ == forever) return true;
  yield_judge_.handle_finding(traffic_);
  if (std::exchange(traffic_, false)) {
    if (in_spin_) spin_judge_.handle_paid();
    in_spin_ = spin_ > Duration::zero() && spin_judge_.may_spin();
    spin_until_ = yield_at_ = kNever;  // until the clock is next read
    if (!in_spin_) return spin_ > Duration::zero() && yield_judge_.may_yield(now_) && yield();
  }
  if (!in_spin_) return false;
  // A long spin yields now and then, and at every pass if other threads want this core. While yields are
  // barred, a long spin ends instead.
  const bool drags_on = now_ >= yield_at_;
  if (spin_is_over() || (drags_on && yield_judge_.is_barred(now_))) {
    spin_judge_.handle_wasted();
    return in_spin_ = false;
  }
  if ((drags_on || core_judge_.core_is_shared()) && !yield_judge_.is_barred(now_)) yield();
  return true;
}

// A short read ends after one round trip, whatever the peer's threads are doing. If even the longer spin
// misses it, the judge backs off as from any other.
bool Loop::spin_is_over() const {
  constexpr int kSpinsForShortRead = 20;
  if (now_ < spin_until_) return false;
  return short_reads_ == 0 || !is_borrowed() || (now_ - spin_until_) / (kSpinsForShortRead - 1) >= spin_;
}

[[gnu::noinline]] bool Loop::yield() {
  const TimePoint began = exact_now();
  platform_.yield();
  const TimePoint ended = exact_now();
  yield_judge_.handle_yielded(began, ended);
  core_judge_.handle_yielded(ended - began, [this] { return platform_.lost_core(); });
  yield_at_ = now_ + kSpinBetweenYields;
  return true;
}

void Loop::sleep(TimePoint until) {
  poller_->wait(until);
  coarse_ = platform_.coarse_now();  // the descriptors have just been looked at
}

// When to wake at the latest, or kAtOnce if work has come up.
TimePoint Loop::prepare_to_sleep() {
  const Inside inside(this);
  stop_watching(UINT64_MAX);
  if (has_local_work()) return kAtOnce;
  for (auto& [transport, worker] : transports_)
    if (!worker->arm()) return kAtOnce;
  slept_ = true;
  return remote_.try_sleep() ? next_timer() : kAtOnce;
}

std::optional<TimePoint> Loop::step() {
  const std::size_t work = pass();
  if (to_wake_ != nullptr) {
    offer();
    return kAtOnce;
  }
  if (stopping_) return std::nullopt;
  return stays_awake(work) ? kAtOnce : prepare_to_sleep();
}

std::size_t Loop::poll(Duration wait) {
  return wait <= Duration::zero() && !descriptor_shared_ ? poll_unarmed() : poll_and_arm(wait);
}

[[gnu::noinline]] std::size_t Loop::poll_and_arm(Duration wait) {
  if (descriptor_shared_) descriptors_due_ = slept_ = true;  // the host has done the sleeping
  std::size_t work = pass();
  if (work == 0 && wait > Duration::zero()) {
    const TimePoint deadline = after(exact_now(), wait);
    while (work == 0 && now_ < deadline) {
      if (const TimePoint until = spinning() ? kAtOnce : prepare_to_sleep(); until != kAtOnce)
        sleep(std::min(until, deadline));
      work = pass();
    }
  }
  if (descriptor_shared_) {
    const TimePoint until = prepare_to_sleep();
    until == kAtOnce ? poller_->wake() : poller_->set_alarm(until);
  }
  if (after_pass_) std::exchange(after_pass_, {});  // which may take this loop with it
  return work;
}

[[gnu::noinline]] std::size_t Loop::poll_unarmed() {
  const std::size_t work = pass();
  if (after_pass_) std::exchange(after_pass_, {});
  return work;
}

void Loop::poll_if_overdue() {
  tick();
  if (descriptors_due_) poll(Duration::zero());
}

int Loop::share_descriptor() {
  if (!std::exchange(descriptor_shared_, true)) poller_->wake();
  return poller_->descriptor();
}

void Loop::dismantle() {
  descriptor_shared_ = false;
  remote_.refuse_guests();
  do {
    ++passes_;
    const Inside inside(this);
    remote_.run(*context_);
    for (auto next = timers_.begin(); next != timers_.end();)
      if (Timer& timer = *next++; timer.fires_at_shutdown) timer.task();
    call_application();
  } while (!remote_.try_close());
  transports_.clear();
  poller_.reset();
}

void throw_would_deadlock(std::string_view operation) {
  throw errorf(Errc::would_deadlock,
               "{} would have to wait, which a callback must not do: it runs on the thread that makes "
               "progress; use a call that does not wait, or another thread",
               operation);
}

}  // namespace verbline::VERBLINE_ABI::detail
