#pragma once
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/endpoint/worker.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A runtime's endpoints, the workers that they live on, and what their sessions share. Thread-safe.
class EndpointTable : Immovable {
 public:
  EndpointTable(const std::shared_ptr<Context>&, Transports);

  // What a hello that has passed its listener's gates brings.
  struct Admission {
    Hello hello;
    SharedKey key;
    ListenerFacts listener;
    std::optional<unsigned> thread;
    OwnConfig config;
    bool must_knock = false;  // if it is a new peer
  };

  // The arguments of a connect(), once they have been checked.
  struct Dial {
    std::string address;
    DialPlan plan;
    std::optional<unsigned> thread;
    OwnConfig config;
  };

  // The first four throw.
  static DialPlan plan_for(const std::vector<Address>&, const ConnectOptions&);
  Dial check(const std::vector<Address>&, const ConnectOptions&) const;
  std::shared_ptr<EndpointCore> connect(const Dial&, std::weak_ptr<Routine> watcher = {});
  Loop& loop_for(const ConnectOptions&) const;             // the one that they name, or else the least busy
  std::vector<std::shared_ptr<EndpointCore>> all() const;  // oldest first
  Loop& loop_of(unsigned thread, std::string_view what) const;  // throws bad_config
  void check_keys() const;                                      // fails the endpoints whose key is gone
  // Passes an authentic request to its endpoint's loop, or rejects it. A new endpoint is made only if
  // `admit_new` gives a task, which runs when that endpoint has ended.
  void route(Transport&, std::unique_ptr<ConnectRequest>, const Admission&, Function<Task()> admit_new);

  // Takes no more endpoints, closes those there are, and waits until they are gone.
  void close_all(Linger);
  std::size_t size() const;
  // Whether `done` held in time. It is asked again whenever an endpoint has gone.
  template <class Done>
  bool wait(std::string_view operation, Duration timeout, Done done) {
    return emptied_.wait(operation, timeout, done);
  }

  Transport* transport(Scheme scheme) const { return find_transport(transports_, scheme); }
  std::vector<std::shared_ptr<ProtectionDomain>> domains();  // blocks, and throws
  const std::vector<std::unique_ptr<Worker>>& workers() const { return workers_; }
  // Once the workers' threads have ended.
  void dismantle();

  Directory directory;
  Observers observers;
  const std::shared_ptr<ShareTable> shares;  // of Runtime::share

 private:
  struct Entry {
    std::shared_ptr<EndpointCore> core;
    std::size_t worker;
    std::optional<Token> accepted_id{};
    Task on_end{};
  };

  // With the lock held. make(worker, parts) gives its Links, on its loop.
  template <class Make>
  Entry& add(EndpointCore::Setup, std::optional<unsigned> thread, Make make);
  template <class Make>
  void start(Worker&, const std::shared_ptr<EndpointCore>&, const Make&);
  void remove(std::uint64_t id);  // on its loop, once its Session is gone
  Task erase(std::uint64_t id);
  std::optional<Rejection> find_or_admit(const ConnectRequest&, const Admission&, Function<Task()>& admit_new,
                                         std::shared_ptr<EndpointCore>& core);

  Context& context_;
  Transports transports_;
  std::mutex dismantling_;  // keeps them for domains()
  std::vector<std::unique_ptr<Worker>> workers_;
  Condition emptied_;

  mutable std::mutex mutex_;
  std::map<std::uint64_t, Entry> entries_;
  std::map<Token, std::uint64_t> accepted_;
  std::vector<std::size_t> loads_;
  std::uint64_t last_id_ = 0;
  bool closed_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
