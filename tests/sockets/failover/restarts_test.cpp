// Five servers, each a process, are restarted and killed in turn under a group's load.
#include <sys/mman.h>

#include "tests/sockets/hosts.hpp"
#include "tests/support/replicas.hpp"

namespace verbline::test {
namespace {

constexpr std::size_t kServers = 5;

class Service : World {
 public:
  explicit Service(std::unique_ptr<Fixture> fixture) : World(std::move(fixture)) {
    for (std::size_t place = 0; place < kServers; ++place) {
      addresses_.push_back(fresh_address());
      start(place);
    }
    load_.start(client_.group(addresses_));
    for (const Life life : lives_) await_answer_from(life);
  }
  ~Service() { client_.shutdown(0s); }

  // The successor takes the address as soon as the drain has returned, though the old process may live on.
  void restart(std::size_t place) {
    const std::unique_ptr<Process> old = std::move(processes_.at(place));
    old->end_input();
    REQUIRE(old->read_line() == "drained");
    await_answer_from(start(place));
    CHECK(old->wait() == 0);
    const auto failures = load_.tally().failures;
    REQUIRE_MESSAGE(failures.empty(),
                    Failure(failures.empty() ? std::nullopt : std::optional(failures[0].second)));
  }

  // A server that is stopped first is sure to have calls in flight.
  void kill(std::size_t place, bool stop_first) {
    const Life victim = lives_.at(place);
    const std::size_t earlier = load_.tally().failures.size();
    if (stop_first) {
      processes_.at(place)->stop();
      await_more_answers();
    }
    processes_.at(place)->kill();
    await_more_answers();
    await_answer_from(start(place));
    const auto failures = load_.tally().failures;
    CHECK(failures.size() - earlier <= Load::kDepth);
    CHECK((failures.size() > earlier || !stop_first));
    for (const auto& failure : std::span(failures).subspan(earlier))
      CHECK_MESSAGE(Load::blames(failure.second, victim), Failure(failure.second));
  }

  void audit() {
    REQUIRE(eventually([&] { return load_.stop(); }));
    const Load::Tally tally = load_.tally();
    MESSAGE(tally.answered, " calls were answered by ", tally.lives.size(), " processes, and ",
            tally.failures.size(), " failed");
    CHECK(load_.audit(patience()) == "");
  }

 private:
  Life start(std::size_t place) {
    const Life life = lives_.at(place) = ++last_life_;
    const std::string ledger = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(ledger_.get());
    processes_.at(place) = std::make_unique<Process>(
        std::vector<std::string>{VERBLINE_TEST_REPLICA, addresses_.at(place), ledger, std::to_string(life)});
    REQUIRE(processes_.at(place)->read_line() == "listening");
    return life;
  }
  void await_answer_from(Life life) {
    REQUIRE(eventually([&] { return load_.tally().lives.contains(life); }));
  }
  void await_more_answers() {
    const Number enough = load_.tally().answered + 10 * Load::kDepth;
    REQUIRE(eventually([&] { return load_.tally().answered >= enough; }));
  }

  const detail::Descriptor ledger_{memfd_create("ledger", MFD_CLOEXEC)};
  std::vector<std::string> addresses_;
  std::array<std::unique_ptr<Process>, kServers> processes_;
  std::array<Life, kServers> lives_{};
  Life last_life_ = 0;
  Load load_;
  Runtime client_ = runtime("client");
};

void restart_and_kill(std::unique_ptr<Fixture> fixture, std::size_t restarts, std::size_t kills) {
  Service service(std::move(fixture));
  for (std::size_t turn = 0; turn < restarts; ++turn) service.restart(turn % kServers);
  for (std::size_t turn = 0; turn < kills; ++turn) service.kill(turn % kServers, turn % 2 == 0);
  service.audit();
}

TEST_CASE(
    "no call fails through 50 restarts with drain, and a kill fails only calls that may have run there") {
  restart_and_kill(each_transport(), 50, kServers);
}

TEST_CASE("the same holds when each of five servers is restarted and killed 50 times" *
          doctest::test_suite("soak")) {
  restart_and_kill(each_transport(), 50 * kServers, 50 * kServers);
}

}  // namespace
}  // namespace verbline::test
