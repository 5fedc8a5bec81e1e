// verbline as the guide shows it: the default Config, and calls that block. Only the way `polled` differs.
#include "verbline/verbline.hpp"

#include <coroutine>
#include <future>
#include <latch>

#include "bench/pipes/values.hpp"
#include "verbline/await.hpp"
#include "verbline/verbline.h"

namespace bench::pipes {
namespace {

using verbline::Endpoint;
using verbline::Runtime;

template <class T>
Stamp stamp_in(verbline::Message<T>&& message) {
  if (!message) throw verbline::Error(message.error());
  return stamp_of(*message);
}

// Serves until the client has gone.
void listen(Runtime& runtime, const Options& options) {
  std::latch gone(1);
  const auto watcher = runtime.on_state_change([&](const Endpoint& /*client*/, verbline::State state) {
    if (state == verbline::State::closed || state == verbline::State::failed) gone.count_down();
  });
  const auto listener = runtime.listen(options.address);
  say_listening();
  gone.wait();
}

// `send` and `receive` on both sides. With Moved, each message is a new value that is given away.
template <class T, bool Moved = false>
class Mailboxes {
 public:
  explicit Mailboxes(const Options& options) : size_(options.size), value_(make_value<T>(size_)) {
    if (options.serves) {
      listener_ = runtime_.listen(options.address);
      say_listening();
    } else {
      outbox_ = runtime_.connect(options.address).template outbox<T>("pipe");
    }
  }

  void send(Stamp stamp) {
    if constexpr (Moved) {
      T fresh = make_value<T>(size_);
      outbox_->send(std::move(stamped(fresh, stamp)));
    } else {
      outbox_->send(stamped(value_, stamp));
    }
  }

  Stamp receive() {
    verbline::Message<T> message = mailbox_.receive();
    if (message && !outbox_) outbox_ = message.sender().template outbox<T>("pipe");
    return stamp_in(std::move(message));
  }

 private:
  std::size_t size_;
  T value_;
  Runtime runtime_;
  verbline::Mailbox<T> mailbox_ = runtime_.mailbox<T>("pipe");
  verbline::Listener listener_;
  std::optional<verbline::Outbox<T>> outbox_;
};

// As the bare ring works: each side polls from its only thread, and looks at messages where they lie.
class Polled {
 public:
  explicit Polled(const Options& options) : message_(options.size, kFiller), options_(options) {
    if (options.serves) {
      listener_ = runtime_.listen(options.address);
      say_listening();
    } else {
      outbox_ = runtime_.connect(options.address).outbox<std::string_view>("pipe");
    }
  }

  void send(Stamp stamp) { outbox_->send(stamped(message_, stamp)); }

  Stamp receive() {
    if (next_ == arrived_.size()) {
      arrived_.clear();
      for (next_ = 0; arrived_.empty();) runtime_.poll();
    }
    return arrived_[next_++];
  }

 private:
  void take(verbline::Message<std::string_view>& message) {
    if (!outbox_) outbox_ = message.sender().outbox<std::string_view>("pipe");
    arrived_.push_back(look_at(message->data(), message->size(), options_.reads_all));
  }

  std::string message_;
  const Options& options_;
  std::vector<Stamp> arrived_;
  std::size_t next_ = 0;
  Runtime runtime_{{.threads = 0}};
  verbline::Listener listener_;
  std::optional<verbline::Outbox<std::string_view>> outbox_;
  verbline::Registration handler_ =
      runtime_.on<std::string_view>("pipe", [this](auto& message) { take(message); });
};

// Makes a pipe of a function that does a whole round trip.
template <class RoundTrip>
void time_round_trips(const Options& options, RoundTrip round_trip) {
  if (options.one_way || options.in_flight != 1)
    throw std::invalid_argument("this way does one round trip at a time");
  struct Pipe {
    void send(Stamp stamp) { answer = run(stamp); }
    Stamp receive() const { return answer; }
    RoundTrip& run;
    Stamp answer = 0;
  } pipe{round_trip};
  Client(pipe, options).run();
}

template <class T>
void serve_echo(const Options& options) {
  Runtime runtime;
  const auto service = runtime.serve<T, T>("echo", [](auto& request) { return std::move(*request); });
  listen(runtime, options);
}

template <class T>
void blocking_calls(const Options& options) {
  if (options.serves) return serve_echo<T>(options);
  Runtime runtime;
  const auto caller = runtime.connect(options.address).caller<T, T>("echo");
  T value = make_value<T>(options.size);
  time_round_trips(options, [&](Stamp stamp) {
    T reply = caller.call(stamped(value, stamp), std::chrono::seconds(60));
    return stamp_of(reply);
  });
}

void calls_from_c(const Options& options) {
  if (options.serves) return serve_echo<std::string>(options);
  const auto check = [](verbline_status status) {
    if (status != VERBLINE_OK) throw std::runtime_error(verbline_last_error());
  };
  verbline_runtime* runtime = nullptr;
  verbline_endpoint* server = nullptr;
  verbline_caller* caller = nullptr;
  check(verbline_runtime_create(nullptr, &runtime));
  check(verbline_connect(runtime, options.address.c_str(), &server));
  check(verbline_caller_open(server, "echo", VERBLINE_BYTES, VERBLINE_BYTES, &caller));
  std::string value(options.size, kFiller);
  time_round_trips(options, [&](Stamp stamp) {
    verbline_message* reply = nullptr;
    stamped(value, stamp);
    check(verbline_call(caller, verbline_bytes(value.data(), value.size()), from_seconds(60).count(), nullptr,
                        &reply));
    const verbline_buffer* bytes = verbline_message_buffer(reply);
    stamp = read_stamp(verbline_buffer_data(bytes), verbline_buffer_size(bytes));
    verbline_message_destroy(reply);
    return stamp;
  });
  verbline_caller_destroy(caller);
  verbline_endpoint_destroy(server);
  verbline_runtime_destroy(runtime);
}

// The round trip is that of a message and its confirmation.
void flushes(const Options& options) {
  Runtime runtime;
  if (options.serves) {
    Sequence sequence;
    const auto handler =
        runtime.on<std::string>("pipe", [&](auto& message) { sequence.check(stamp_of(*message)); });
    return listen(runtime, options);
  }
  auto outbox = runtime.connect(options.address).outbox<std::string>("pipe");
  std::string value(options.size, kFiller);
  time_round_trips(options, [&](Stamp stamp) {
    outbox.send(stamped(value, stamp));
    outbox.flush();
    return stamp;
  });
}

// A coroutine that runs by itself, and resumes on the progress thread.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming): the language's name
    Detached get_return_object() { return {ended.get_future()}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() { ended.set_value(); }
    void unhandled_exception() { ended.set_exception(std::current_exception()); }
    std::promise<void> ended;
  };
  std::future<void> ended;
};

Detached await_calls(verbline::Caller<std::string, std::string> caller, Options options) {
  const verbline::CallOptions patience{.timeout = std::chrono::seconds(60)};
  std::string value(options.size, kFiller);
  Histogram round_trips;
  const auto start = Clock::now() + from_seconds(options.warmup_seconds);
  auto last = Clock::now();
  for (Stamp stamp = 1; last < start + from_seconds(options.seconds); ++stamp) {
    std::string reply = co_await async_call(caller, stamped(value, stamp), patience);
    if (stamp_of(reply) != stamp) throw std::runtime_error("a reply was another call's");
    if (stamp % kTimedTogether != 0) continue;
    const auto now = Clock::now();
    if (now > start) round_trips.add((now - last) / kTimedTogether);
    last = now;
  }
  print_round_trips(round_trips);
}

void awaited_calls(const Options& options) {
  if (options.serves) return serve_echo<std::string>(options);
  Runtime runtime;
  await_calls(runtime.connect(options.address).caller<std::string, std::string>("echo"), options).ended.get();
}

using Text = verbline::Stream<std::string, std::string>;

Detached echo_stream(Text stream) {
  for (verbline::Message<std::string> message; (message = co_await async_receive(stream));)
    if ((stamp_of(*message) & kWantsAnswer) != 0) co_await async_send(stream, *message);
  stream.finish();
}

void serve_streams(const Options& options) {
  Runtime runtime;
  const auto streams =
      runtime.accept<std::string, std::string>("echo", [](Text stream) { echo_stream(std::move(stream)); });
  listen(runtime, options);
}

void one_stream(const Options& options) {
  if (options.serves) return serve_streams(options);
  Runtime runtime;
  struct Pipe {
    void send(Stamp stamp) { stream.send(stamped(value, stamp)); }
    Stamp receive() { return stamp_in(stream.receive()); }
    Text stream;
    std::string value;
  } pipe{runtime.connect(options.address).stream<std::string, std::string>("echo"),
         std::string(options.size, kFiller)};
  Client(pipe, options).run();
}

void new_streams(const Options& options) {
  if (options.serves) return serve_streams(options);
  Runtime runtime;
  const Endpoint server = runtime.connect(options.address);
  std::string value(options.size, kFiller);
  time_round_trips(options, [&](Stamp stamp) {
    Text stream = server.stream<std::string, std::string>("echo");
    stream.send(stamped(value, stamp));
    stream.finish();
    return stamp_in(stream.receive());
  });
}

}  // namespace
}  // namespace bench::pipes

int main(int argc, char** argv) {
  using namespace bench::pipes;
  return run_program(argc, argv, "Times the public ways to use verbline.",
                     {{"call", blocking_calls<Words>},
                      {"call-string", blocking_calls<std::string>},
                      {"call-fields", blocking_calls<Fields>},
                      {"call-protobuf", blocking_calls<Protobuf>},
                      {"call-c", calls_from_c},
                      {"coroutine", awaited_calls},
                      {"receive", way<Mailboxes<Words>>()},
                      {"string", way<Mailboxes<std::string>>()},
                      {"vector", way<Mailboxes<Numbers>>()},
                      {"moved", way<Mailboxes<std::string, true>>()},
                      {"polled", way<Polled>()},
                      {"flush", flushes},
                      {"stream", one_stream},
                      {"new-stream", new_streams}});
}
