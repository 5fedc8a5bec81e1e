#include <fmt/core.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>

#include "bench/program/bare_reconnect.hpp"
#include "bench/program/commands.hpp"
#include "bench/program/control.hpp"
#include "bench/program/lanes.hpp"
#include "bench/program/pages.hpp"

namespace bench {
namespace {

using verbline::Endpoint;
using verbline::Message;
using verbline::Request;

std::atomic<bool> stopping{false};

// The server's side of one client's measurement.
class Run {
 public:
  Run(verbline::Runtime& runtime, const Endpoint& client, const Plan& plan) : lanes_(plan.lanes) {
    for (std::size_t index = 0; index < plan.mailboxes; ++index) {
      registrations_.push_back(with_message_type(plan.size, plan.style, [&]<class T>(std::type_identity<T>) {
        return open_mailbox<T>(runtime, client, plan, mailbox_name(client.id(), index));
      }));
    }
    if (plan.bulk_size != 0) {
      const auto count = [this, size = plan.bulk_size](Message<Large>& message) {
        bulk_.check(stamp_of(message, size));
      };
      registrations_.push_back(runtime.on<Large>(bulk_mailbox_name(client.id()), count));
    }
    if (!plan.bare_host.empty()) bare_ = std::make_unique<BareListener>(plan.bare_host);
  }

  std::uint16_t bare_port() const { return bare_ ? bare_->port() : std::uint16_t{0}; }

  verbline::RemoteMemory share(verbline::Runtime& runtime, const Endpoint& client, const Layout& layout) {
    if (!layout.within_limits()) throw std::invalid_argument("the pages are outside this server's limits");
    pages_ = noisy_pages(runtime, layout);
    share_ = client.share(pages_, verbline::Permit::read_write);
    return share_.remote();
  }

  Inspection inspect_pages(const verbline::Runtime& runtime, const Layout& layout) const {
    if (!layout.within_limits() || layout.bytes() != pages_.size())
      throw std::invalid_argument("those pages were not shared");
    return inspect(runtime, pages_, layout, true);
  }

  Tally tally() const {
    return {lanes_.received(), lanes_.wrong() + bulk_.wrong(),
            Nanoseconds(Clock::now().time_since_epoch()).count(), cpu_time().count()};
  }

 private:
  template <class T>
  verbline::Registration open_mailbox(verbline::Runtime& runtime, const Endpoint& client, const Plan& plan,
                                      const std::string& name) {
    const std::size_t size = plan.size;
    verbline::MailboxOptions options = mailbox_options(plan.window_bytes);
    if (plan.work == Work::answer) {
      const auto answer = [this, size](Request<T, T>& request) {
        lanes_.check(Source<T>::stamp_of(*request, size));
        request.reply(*request);
      };
      return runtime.serve<T, T>(name, answer, options);
    }
    if (plan.work == Work::echo && plan.style == Style::headers_only) {
      auto echo = [this, size, own = std::make_unique<Source<T>>(runtime, size),
                   back = client.outbox<T>(kEchoMailbox)](Message<T>& message) mutable {
        const Stamp stamp = stamp_of(message, size);
        back.send(own->stamped(stamp));
        lanes_.check(stamp);
      };
      return runtime.on<T>(name, std::move(echo), options);
    }
    if (plan.work == Work::echo) {
      auto echo = [this, size, back = client.outbox<T>(kEchoMailbox)](Message<T>& message) mutable {
        if (message) back.send(*message);
        lanes_.check(stamp_of(message, size));
      };
      return runtime.on<T>(name, std::move(echo), options);
    }
    options.concurrent = true;
    const auto count = [this, size](Message<T>& message) { lanes_.check(stamp_of(message, size)); };
    return runtime.on<T>(name, count, options);
  }

  Lanes lanes_;
  Lanes bulk_{1};
  std::vector<verbline::Registration> registrations_;
  std::unique_ptr<BareListener> bare_;
  verbline::Buffer pages_;
  verbline::Share share_;
};

bool within_limits(const Plan& plan) {
  return plan.work <= Work::answer && plan.size >= kMinBytes && plan.size <= kMaxBytes &&
         plan.mailboxes <= kMaxMailboxes && plan.lanes <= kMaxLanes && plan.style <= Style::mixed &&
         plan.bulk_size <= kMaxBytes;
}

class Server {
 public:
  Server(verbline::Runtime& runtime, bool once)
      : runtime_(runtime),
        once_(once),
        open_(runtime.serve<Plan, Opened>(kOpenService, [this](auto& request) { open(request); })),
        tally_(runtime.serve<std::uint64_t, Tally>(kTallyService, [this](auto& request) { tally(request); })),
        share_(runtime.serve<Layout, verbline::RemoteMemory>(
            kShareService,
            [this](auto& request) {
              const std::lock_guard guard(mutex_);
              return runs_.at(request.sender().id())->share(runtime_, request.sender(), *request);
            })),
        inspect_(runtime.serve<Layout, Inspection>(
            kInspectService,
            [this](auto& request) {
              const std::lock_guard guard(mutex_);
              return runs_.at(request.sender().id())->inspect_pages(runtime_, *request);
            })),
        states_(runtime.on_state_change([this](const Endpoint& endpoint, verbline::State state) {
          if (state == verbline::State::closed || state == verbline::State::failed) end(endpoint.id());
        })) {}

 private:
  void open(Request<Plan, Opened>& request) {
    try {
      if (!within_limits(*request)) throw std::invalid_argument("the run is outside this server's limits");
      const Endpoint client = request.sender();
      auto run = std::make_unique<Run>(runtime_, client, *request);
      request.reply({client.id(), run->bare_port()});
      const std::lock_guard guard(mutex_);
      runs_[client.id()].swap(run);
    } catch (const std::exception& error) {
      request.fail(error.what());
    }
  }

  void tally(Request<std::uint64_t, Tally>& request) {
    const std::lock_guard guard(mutex_);
    if (const auto found = runs_.find(*request); found != runs_.end()) {
      request.reply(found->second->tally());
    } else {
      request.fail("no such run");
    }
  }

  void end(std::uint64_t client) {
    std::unique_lock guard(mutex_);
    const auto ended = runs_.extract(client);
    guard.unlock();  // destroying a run waits for its handlers
    if (ended && once_) stopping = true;
  }

  verbline::Runtime& runtime_;
  bool once_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::unique_ptr<Run>> runs_;
  verbline::Registration open_;
  verbline::Registration tally_;
  verbline::Registration share_;
  verbline::Registration inspect_;
  verbline::Registration states_;
};

}  // namespace

void serve(const Options& options) {
  constexpr auto kStopCheck = std::chrono::milliseconds(100);
  for (const int signal : {SIGINT, SIGTERM}) std::ignore = std::signal(signal, [](int) { stopping = true; });
  verbline::Runtime runtime(options.config);
  const Server server(runtime, options.once);
  const verbline::Listener listener = runtime.listen(options.address);
  fmt::print("listening on {}\n", listener.address());
  std::ignore = std::fflush(stdout);
  if (has_progress_threads(options.config)) {
    while (!stopping) std::this_thread::sleep_for(kStopCheck);
  } else {
    const auto wait = options.busy_poll ? Nanoseconds() : kStopCheck;
    while (!stopping) runtime.poll(wait);
  }
}

}  // namespace bench
