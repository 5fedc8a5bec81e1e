// A client, and several servers that each answer "who" with their own number.
#pragma once
#include <deque>

#include "tests/conformance/world.hpp"

namespace verbline::test {

using Ask = Request<Number, Number>;
using Asker = Caller<Number, Number>;

inline constexpr Number kKeep = 1;  // a request that its server keeps unanswered
inline constexpr Number kFail = 2;

struct Member {
  Member(World& world, Number its_number, std::string its_address, const Setup& setup = {})
      : number(its_number),
        address(std::move(its_address)),
        runtime(world.runtime("server" + std::to_string(number), setup)),
        service(serve()),
        listener(runtime.listen(address)) {}
  ~Member() { runtime.shutdown(0s); }

  Registration serve() {
    return runtime.serve<Number, Number>("who", [this](Ask& request) {
      ++runs;
      if (*request == kKeep) return kept.add(std::move(request));
      *request == kFail ? request.fail("no") : request.reply(number);
    });
  }
  void answer_kept() {
    for (Ask& request : kept.take()) request.reply(number);
  }

  const Number number;
  const std::string address;
  std::atomic<Number> runs{0};
  Runtime runtime;
  Collected<Ask> kept;
  Registration service;
  Listener listener;
};

// The ends of calls that were started without waiting.
class Answers {
 public:
  void start(const Asker& asker, Number request, const CallOptions& options = {}) {
    REQUIRE(try_start(asker, request, options) == SendResult::sent);
  }
  SendResult try_start(const Asker& asker, Number request, const CallOptions& options = {}) {
    return asker.try_call(request, options, [ends = ends_](Message<Number>& reply) {
      reply ? ends->replies.add(*reply) : ends->failures.add(reply.error());
    });
  }
  std::vector<Number> replies() const { return ends_->replies.items(); }
  std::vector<Error> failures() const { return ends_->failures.items(); }
  std::size_t ended() const { return ends_->replies.size() + ends_->failures.size(); }

 private:
  struct Ends {
    Collected<Number> replies;
    Collected<Error> failures;
  };
  std::shared_ptr<Ends> ends_ = std::make_shared<Ends>();  // a call may outlive its test's body
};

class Servers : public World {
 public:
  explicit Servers(std::size_t count = 3, const Setup& for_client = {})
      : client(runtime("client", for_client)) {
    while (members.size() < count)
      members.push_back(std::make_unique<Member>(*this, members.size(), fresh_address()));
  }
  ~Servers() { client.shutdown(0s); }

  Member& at(std::size_t number) { return *members.at(number); }
  std::vector<std::string> addresses() const {
    std::vector<std::string> all;
    for (const auto& member : members) all.push_back(member->address);
    return all;
  }
  // Of them all, once they are ready.
  Group group(Balance balance = Balance::least_busy) {
    Group made = client.group(addresses(), {.balance = balance});
    made.wait_ready(members.size(), patience());
    return made;
  }
  Asker asker(Balance balance = Balance::least_busy) { return group(balance).caller<Number, Number>("who"); }
  // The one before has gone, or has drained.
  void start_successor(std::size_t number) {
    members.at(number) = std::make_unique<Member>(*this, number, at(number).address);
  }
  std::size_t kept() const {
    std::size_t count = 0;
    for (const auto& member : members) count += member->kept.size();
    return count;
  }

  Runtime client;
  std::vector<std::unique_ptr<Member>> members;
};

}  // namespace verbline::test
