// A fleet of three processes gains a field and changes its key, under load.
#include <map>
#include <set>
#include <unordered_map>

#include "tests/sockets/hosts.hpp"
#include "tests/sockets/peer/fleet.hpp"

namespace verbline::test {
namespace {

using fleet::Fate;
using fleet::kMembers;

// It polls its own runtime, so it needs no lock.
class Fleet : World {
 public:
  explicit Fleet(std::unique_ptr<Fixture> fixture) : World(std::move(fixture)) {
    for (Number life = 0; life < kMembers; ++life) start(life);
  }

  void upgrade(Number life) {
    restarting_.insert(life);
    members_.at(life).outbox<bool>("stop").send(true);
    REQUIRE(eventually([&] { return members_.at(life).state() == State::closed; }, &overseer_));
    CHECK(processes_.at(life).wait() == 0);
    start(life + kMembers);
  }
  void set_keys(const std::vector<std::string>& names) {
    for (const Number life : living()) {
      members_.at(life).caller<std::vector<std::string>, void>("keys").call(names, patience());
      await_calls();
    }
  }
  // Between every two living processes, each way.
  void await_calls() {
    successes_.clear();
    for (const Number caller : living()) {
      for (const Number callee : living()) {
        const auto enough = [&] { return successes_[{caller, callee}] >= 200 && members_.contains(caller); };
        if (caller != callee) REQUIRE(eventually(enough, &overseer_));
      }
    }
  }
  void check() {
    for (const Number life : living()) CHECK(members_.at(life).state() == State::connected);
    MESSAGE(fates_.size(), " calls, of which ", failed_, " failed at a process that was restarting");
    CHECK(failed_ > 0);
    CHECK(failed_elsewhere_ == 0);
    CHECK(doubled_ == 0);
    const auto count = [&](Fate one, Fate other) {
      return std::ranges::count_if(
          fates_, [both = bit(one) | bit(other)](const auto& call) { return (call.second & both) == both; });
    };
    CHECK(count(Fate::ran_wrongly, Fate::ran_wrongly) == 0);
    CHECK(count(Fate::failed_not_run, Fate::ran) == 0);
  }

 private:
  static unsigned bit(Fate fate) { return 1U << static_cast<unsigned>(fate); }

  void start(Number life) {
    std::vector<std::string> command{VERBLINE_TEST_MEMBER, std::to_string(life), listener_.address()};
    for (Number next = 0; next < kMembers; ++next) command.push_back(addresses_.at((life + next) % kMembers));
    processes_.emplace(life, command);
  }
  std::vector<Number> living() const {
    std::vector<Number> lives;
    for (const auto& [life, process] : processes_)
      if (!restarting_.contains(life)) lives.push_back(life);
    return lives;
  }
  void note(Message<std::vector<fleet::Event>>& events) {
    members_.emplace(std::stoul(events.sender().peer_name()), events.sender());
    for (const auto& [call, callee, fate] : *events) {
      const Number caller = call >> 32;
      if ((std::exchange(fates_[call], fates_[call] | bit(fate)) & bit(fate)) != 0) ++doubled_;
      if (fate == Fate::succeeded) ++successes_[{caller, callee}];
      if (fate == Fate::failed_not_run || fate == Fate::failed_maybe_run)
        ++(restarting_.contains(caller) || restarting_.contains(callee) ? failed_ : failed_elsewhere_);
    }
  }

  const std::array<std::string, kMembers> addresses_{fresh_address(), fresh_address(), fresh_address()};
  std::map<Number, Process> processes_;
  std::map<Number, Endpoint> members_;
  std::set<Number> restarting_;
  std::unordered_map<Number, unsigned> fates_;
  std::map<std::pair<Number, Number>, Number> successes_;
  Number failed_ = 0;
  Number failed_elsewhere_ = 0;
  Number doubled_ = 0;
  Runtime overseer_ = runtime("overseer", {[](Config& config) { config.threads = 0; }});
  Registration events_ =
      overseer_.on<std::vector<fleet::Event>>("events", [this](auto& events) { note(events); });
  Listener listener_ = overseer_.listen(fresh_address());
};

TEST_CASE("three processes gain a field and a new key one at a time, and only calls at a restart fail") {
  Fleet service(each_transport());
  service.await_calls();
  service.set_keys({"old", "new"});
  for (Number life = 0; life < kMembers; ++life) {
    service.upgrade(life);
    service.await_calls();
  }
  service.set_keys({"new"});
  service.check();
}

}  // namespace
}  // namespace verbline::test
