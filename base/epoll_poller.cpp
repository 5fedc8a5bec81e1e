#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>
#include <cerrno>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/platform.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

// An eventfd or timerfd, which only has to be emptied when it fires.
class Bell final : public Poller::Watcher {
 public:
  explicit Bell(Descriptor fd) : fd_(std::move(fd)) {}
  int fd() const { return fd_.get(); }
  void on_ready(std::uint32_t /*events*/) override {
    eventfd_t rings = 0;
    (void)eventfd_read(fd(), &rings);
    rang = true;
  }
  bool rang = false;

 private:
  Descriptor fd_;
};

class EpollPoller final : public Poller {
 public:
  EpollPoller() {
    if (!epoll_ || wake_.fd() < 0 || timer_.fd() < 0 || !watch(wake_.fd(), EPOLLIN, wake_) ||
        !watch(timer_.fd(), EPOLLIN, timer_)) {
      throw errorf(Errc::out_of_memory, "cannot create a progress loop: {}; raise the limit with ulimit -n",
                   errno_text(errno));
    }
  }

  bool watch(int fd, std::uint32_t events, Watcher& watcher) override {
    epoll_event event{events, {.ptr = &watcher}};
    if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0) return true;
    return errno == EEXIST && epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event) == 0;
  }

  void unwatch(int fd, Watcher& watcher) override {
    epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
    for (epoll_event& event : pending_)
      if (event.data.ptr == &watcher) event.data.ptr = nullptr;
  }

  void wait(TimePoint until) override {
    if (until != kAtOnce) set_alarm(until);
    const int count = epoll_wait(epoll_.get(), ready_.data(), kBatch, until == kAtOnce ? 0 : -1);
    pending_ = std::span(ready_).first(static_cast<std::size_t>(std::max(count, 0)));
    for (const epoll_event& event : pending_)
      if (auto* watcher = static_cast<Watcher*>(event.data.ptr)) watcher->on_ready(event.events);
    pending_ = {};
    if (std::exchange(timer_.rang, false)) alarm_ = kNever;
  }

  void wake() override { (void)eventfd_write(wake_.fd(), 1); }
  int descriptor() override { return epoll_.get(); }

  // An earlier alarm is left standing: one early return costs less than a system call on every sleep.
  void set_alarm(TimePoint alarm) override {
    if (alarm >= alarm_) return;
    alarm_ = alarm;
    const auto ns = std::max<std::int64_t>(alarm.time_since_epoch().count(), 1);
    const itimerspec setting{{}, {ns / 1'000'000'000, ns % 1'000'000'000}};
    timerfd_settime(timer_.fd(), TFD_TIMER_ABSTIME, &setting, nullptr);
  }

 private:
  static constexpr int kBatch = 256;

  Descriptor epoll_ = Descriptor::open([] { return epoll_create1(EPOLL_CLOEXEC); });
  Bell wake_{Descriptor::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })};
  Bell timer_{Descriptor::open([] { return timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK); })};
  TimePoint alarm_ = kNever;
  std::array<epoll_event, kBatch> ready_{};
  std::span<epoll_event> pending_;
};

}  // namespace

std::unique_ptr<Poller> make_epoll_poller() { return std::make_unique<EpollPoller>(); }

}  // namespace verbline::VERBLINE_ABI::detail
