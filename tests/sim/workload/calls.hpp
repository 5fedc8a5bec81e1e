// Request and reply: a Client records each call, and its Service checks that none runs twice.
#pragma once
#include <deque>

#include "tests/sim/workload/stream.hpp"

namespace verbline::sim {

enum class Answer : std::uint8_t { reply, fail, drop, raise };

struct CallPlan {
  std::size_t request_bytes = 16;
  std::size_t reply_bytes = 16;
  Duration timeout = forever;
  Duration thinking{};  // the handler keeps the request this long
  Answer answer = Answer::reply;
  Metadata metadata{};
  Duration cancel_after = forever;
  std::string affinity{};
  bool idempotent = false;  // only for a group's calls
};

class Client;

class Service : Immovable {
 public:
  Service(Process& home, std::string name, const MailboxOptions&);

  Process& home() const { return home_; }
  const std::string& name() const { return name_; }
  bool was_closed() const { return closed_; }
  void attach(Client& client) { clients_.push_back(&client); }
  void pause_for(Duration);
  // Answers nothing until it holds this many requests, and from then on as usual. 0 ends that at once.
  void batch(std::size_t requests);
  void close();
  void open();  // again

 private:
  using Incoming = Request<Parcel, std::string>;

  void handle(Incoming&);
  static void answer(Incoming&, Label, const CallPlan&);

  Process& home_;
  std::string name_;
  MailboxOptions options_;
  std::vector<Client*> clients_;
  Registration registration_;
  struct Batched {
    Incoming request;
    Label label;
    CallPlan plan;
  };
  std::vector<Batched> batch_;
  std::size_t batch_size_ = 0;
  std::size_t pauses_ = 0;
  bool closed_ = false;  // at some time
};

class Client : Immovable {
 public:
  struct Call {
    CallPlan plan;
    TimePoint began;
    TimePoint deadline;
    unsigned runs = 0;
    const Process* ran_at = nullptr;  // last
    bool ended = false;
    std::shared_ptr<std::stop_source> stop{};
    TimePoint cancelled_at = kNever;
    std::optional<Error> error{};
    Buffer lent{};  // overwritten the moment that the call ends
  };

  Client(std::uint32_t id, Process& home, const Endpoint&, Service&);
  Client(std::uint32_t id, Process& home, const Group&, const std::string& service);

  std::uint32_t id() const { return id_; }
  Process& home() const { return home_; }
  // These two are for the client of one endpoint.
  const Endpoint& endpoint() const { return endpoint_; }
  Service& service() const { return *service_; }
  bool has_caller() const { return !dropped_; }
  std::deque<Call>& calls() { return calls_; }
  bool settled() const { return in_flight_ == 0 && (offers_.empty() || !home_.running()); }

  void offer(const CallPlan&);
  void call_blocking(const CallPlan&);
  void drop_caller();

  Duration patience = forever;  // how long after its deadline a call may still end
  std::function<void(const Call&)> on_failure;

 private:
  void pump_when_writable();
  SendResult try_call(Label);
  void pump();
  Label begin(CallPlan);
  Parcel request_for(Label);
  CallOptions options_for(Label);
  void end(Label, const std::string* reply, const Error* error);

  std::uint32_t id_;
  Process& home_;
  Endpoint endpoint_;
  Service* service_ = nullptr;
  std::deque<CallPlan> offers_;
  std::deque<Call> calls_;
  std::size_t in_flight_ = 0;
  bool full_ = false;
  bool dropped_ = false;
  Caller<Parcel, std::string> caller_;
};

}  // namespace verbline::sim
