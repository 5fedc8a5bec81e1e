// One process of a service that calls its fellows without pause: fleet_member LIFE OVERSEER OWN FELLOW...
// Its overseer calls "keys" with the names of those that it should hold, and at last sends to "stop".
#include <iostream>
#include <mutex>

#include "tests/sockets/peer/fleet.hpp"

namespace verbline::fleet {
namespace {

struct FirstJob {
  static constexpr std::string_view message_name = "fleet.Job";
  std::uint64_t call = 0;
  static constexpr auto message_fields = std::tuple{&FirstJob::call};
};

struct SecondJob {
  static constexpr std::string_view message_name = "fleet.Job";
  std::uint64_t call = 0;
  std::string tenant = "unknown";
  static constexpr auto message_fields = std::tuple{&SecondJob::call, &SecondJob::tenant};
  static constexpr std::size_t message_required = 1;
};

bool is_right(const FirstJob& /*job*/, std::uint64_t /*sender*/) { return true; }
bool is_right(const SecondJob& job, std::uint64_t sender) {
  return job.tenant == (is_upgraded(sender) ? "known" : "unknown");
}

std::vector<Key> keys_named(const std::vector<std::string>& names) {
  std::vector<Key> keys;
  keys.reserve(names.size());
  for (const std::string& name : names) keys.push_back({name, "the " + name + " secret"});
  return keys;
}

template <class Job>
class Member {
 public:
  Member(std::uint32_t life, std::span<const std::string> addresses)
      : life_(life), listener_(runtime.listen(addresses.front())) {
    for (const std::string& address : addresses.subspan(1)) {
      dials_.push_back(runtime.keep_connected(address, [this](const Endpoint& fellow) {
        const auto caller = fellow.caller<Job, Job>("work");
        for (int count = 0; count < 4; ++count)
          call(caller, static_cast<std::uint32_t>(std::stoul(fellow.peer_name())));
      }));
    }
  }

  std::vector<Event> take_events() {
    const std::lock_guard lock(mutex_);
    return std::exchange(events_, {});
  }

 private:
  static Job job_for(std::uint64_t call) {
    Job job{call};
    if constexpr (std::is_same_v<Job, SecondJob>) job.tenant = "known";
    return job;
  }
  void note(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(event);
  }
  Job work(const Job& job) {
    note({job.call, life_, is_right(job, job.call >> 32) ? Fate::ran : Fate::ran_wrongly});
    return job_for(job.call);
  }
  void call(const Caller<Job, Job>& caller, std::uint32_t callee) {
    const std::uint64_t id = std::uint64_t{life_} << 32 | ++calls_;
    const SendResult result = caller.try_call(job_for(id), forever, [=, this](Message<Job>& reply) {
      if (!reply)
        return note(
            {id, callee, reply.error().may_have_run() ? Fate::failed_maybe_run : Fate::failed_not_run});
      note({id, callee, reply->call == id && is_right(*reply, callee) ? Fate::succeeded : Fate::ran_wrongly});
      call(caller, callee);
    });
    if (result != SendResult::sent) note({id, callee, Fate::failed_not_run});
  }

  const std::uint32_t life_;
  std::uint32_t calls_ = 0;
  std::mutex mutex_;
  std::vector<Event> events_;

 public:
  Runtime runtime{{.name = std::to_string(life_),
                   .spin = {},
                   .log = [](auto, auto) {},
                   .keys = is_upgraded(life_) ? keys_named({"new", "old"}) : keys_named({"old"})}};

 private:
  Registration service_ = runtime.serve<Job, Job>("work", [this](auto& request) { return work(*request); });
  Listener listener_;
  std::vector<Registration> dials_;
};

template <class Job>
void live(std::uint32_t life, std::span<const std::string> addresses) {
  Member<Job> member(life, addresses.subspan(1));
  Runtime control({.name = std::to_string(life), .threads = 0, .log = [](auto, auto) {}});
  const auto keys = control.serve<std::vector<std::string>, void>(
      "keys", [&](auto& names) { member.runtime.set_keys(keys_named(*names)); });
  std::atomic<bool> stopping{false};
  const auto stop = control.on<bool>("stop", [&](auto& /*message*/) { stopping = true; });
  const Endpoint overseer = control.connect(addresses.front());
  auto events = overseer.outbox<std::vector<Event>>("events");
  while (!stopping) {  // send throws once the overseer is gone
    control.poll(std::chrono::milliseconds(10));
    events.send(member.take_events());
  }
  member.runtime.shutdown();
  events.send(member.take_events());
  events.flush();
}

}  // namespace
}  // namespace verbline::fleet

int main(int argc, char** argv) try {
  using namespace verbline::fleet;  // NOLINT(google-build-using-namespace)
  const std::vector<std::string> words(argv, argv + argc);
  const auto life = static_cast<std::uint32_t>(std::stoul(words.at(1)));
  (is_upgraded(life) ? live<SecondJob> : live<FirstJob>)(life, std::span(words).subspan(2));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
