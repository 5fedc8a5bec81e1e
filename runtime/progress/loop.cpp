#include "runtime/progress/loop.hpp"

#include <algorithm>

namespace verbline::detail {
namespace {

constexpr std::uint64_t kPassesPerClockRead = 64;
constexpr std::uint64_t kPassesWatched = 2048;  // at least, before a silent writer has to announce itself
constexpr std::size_t kMaxJobsPerPass = 4096;

}  // namespace

Loop::Loop(std::shared_ptr<Context> context)
    : context_(std::move(context)),
      platform_(*context_->platform),
      manual_(context_->manual()),
      spin_(context_->config.spin),
      poller_(platform_.make_poller()),
      now_(platform_.now()) {}

bool Loop::post(Task task) {
  const std::lock_guard lock(mutex_);  // also keeps the poller alive for wake()
  if (stopped_) return false;
  tasks_.push_back(std::move(task));
  has_tasks_ = true;
  wake();
  return true;
}

void Loop::post(RemoteJob& job, std::shared_ptr<void> owner) noexcept {
  if (job.queued.exchange(true)) return;
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  job.owner = std::move(owner);
  remote_jobs_.push_back(job);
  has_tasks_ = true;
  wake();
}

Task RemoteWaker::waker() {
  if (!line_) line_ = std::make_shared<Line>(*this);
  return [loop = loop_.shared_from_this(), line = line_] { loop->post(line->job, line); };
}

void Loop::wake() {
  if (asleep_ && asleep_.exchange(false)) poller_->wake();
}

void Loop::start(Timer& timer, TimePoint due) {
  timer.cancel();
  timer.due = due;
  if (due != kNever) timers_.insert(timer);
  nudge_host();
}

TransportWorker& Loop::port(Transport& transport) {
  for (auto& [owner, port] : ports_) {
    if (owner == &transport) return *port;
  }
  return *ports_.emplace_back(&transport, transport.make_worker(*poller_)).second;
}

std::size_t Loop::pass() {
  const Inside inside(*this);
  if (++passes_ % kPassesPerClockRead == 0 || slept_) {
    slept_ = false;
    asleep_.store(false, std::memory_order_relaxed);
    read_clock();
    if (passes_ % kPassesWatched == 0) stop_watching(passes_ - kPassesWatched);
  }
  tick();
  std::size_t work = 0;
  in_pass_ = true;
  try {
    if (std::exchange(descriptors_due_, false)) poller_->wait(kAtOnce);
    if (has_tasks_.load(std::memory_order_relaxed)) work += run_tasks();
    // By index, since an event may open another port.
    for (std::size_t index = 0; index < ports_.size(); ++index) work += ports_[index].second->poll();
    for (auto watch = watches_.begin(); watch != watches_.end();) (watch++)->look();
    if (next_timer() <= now_) work += run_timers();
    work += run_jobs();
  } catch (...) {
    context_->report_exception("the progress loop");
  }
  in_pass_ = false;
  return work;
}

std::size_t Loop::run_tasks() {
  List<RemoteJob> remote_jobs;
  {
    const std::lock_guard lock(mutex_);
    running_tasks_.swap(tasks_);
    remote_jobs.swap(remote_jobs_);
    has_tasks_ = false;
  }
  for (Task& task : running_tasks_) context_->guard("the progress loop", Task(std::move(task)));
  std::size_t count = running_tasks_.size();
  running_tasks_.clear();
  for (; !remote_jobs.empty(); ++count) {
    RemoteJob& job = take_front(remote_jobs);
    const std::shared_ptr<void> owner = std::move(job.owner);
    (void)job.queued.exchange(false);  // which also shows us what every asker had done
    context_->guard("the progress loop", job.task);
  }
  return count;
}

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
  return count;
}

std::size_t Loop::run_jobs() {
  std::size_t count = 0;
  for (; count < kMaxJobsPerPass && !jobs_.empty(); ++count) take_front(jobs_).task();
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
  if (std::exchange(traffic_, false)) spin_until_ = after(now_, spin_);
}

bool Loop::spinning() {
  return spin_ == forever || (spin_ > Duration::zero() && (traffic_ || now_ < spin_until_));
}

// When to wake at the latest, or kAtOnce if work has come up.
TimePoint Loop::prepare_to_sleep() {
  const Inside inside(*this);
  stop_watching(UINT64_MAX);
  if (!jobs_.empty()) return kAtOnce;
  for (auto& [transport, port] : ports_) {
    if (!port->arm()) return kAtOnce;
  }
  slept_ = true;
  asleep_ = true;
  return has_tasks_ ? kAtOnce : next_timer();
}

std::optional<TimePoint> Loop::step() {
  const std::size_t work = pass();
  if (stopping_) return std::nullopt;
  return work != 0 || spinning() ? kAtOnce : prepare_to_sleep();
}

std::size_t Loop::poll(Duration wait) {
  if (descriptor_shared_) descriptors_due_ = slept_ = true;  // the host has done the sleeping
  std::size_t work = pass();
  if (work == 0 && wait > Duration::zero()) {
    const TimePoint deadline = after(exact_now(), wait);
    while (work == 0 && now_ < deadline) {
      if (const TimePoint until = spinning() ? kAtOnce : prepare_to_sleep(); until != kAtOnce) {
        poller_->wait(std::min(until, deadline));
        coarse_ = platform_.coarse_now();  // the descriptors have just been looked at
      }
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

void Loop::poll_if_overdue() {
  tick();
  if (descriptors_due_) poll(Duration::zero());
}

int Loop::share_descriptor() {
  if (!std::exchange(descriptor_shared_, true)) poller_->wake();
  return poller_->descriptor();
}

void Loop::dismantle() {
  for (bool last = false; !last;) {
    const Inside inside(*this);
    run_tasks();
    const std::lock_guard lock(mutex_);
    last = stopped_ = !has_tasks_;
  }
  descriptor_shared_ = false;
  ports_.clear();
  poller_.reset();
}

}  // namespace verbline::detail
