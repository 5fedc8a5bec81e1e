// The C API, against itself and against C++.
#include <poll.h>

#include <set>

#include "tests/sockets/hosts.hpp"
#include "tests/support/certificates.hpp"
#include "verbline/verbline.h"

namespace verbline::test {
namespace {

// Receives a handle, and destroys it.
template <class T, void (*Destroy)(T*)>
struct Held : detail::Immovable {
  ~Held() { Destroy(handle); }
  operator T*() const { return handle; }
  T** place() {
    Destroy(std::exchange(handle, nullptr));
    return &handle;
  }
  T* handle = nullptr;
};
#define HELD(kind) Held<verbline_##kind, verbline_##kind##_destroy>
#define OK(...) REQUIRE_MESSAGE((__VA_ARGS__) == VERBLINE_OK, std::string(verbline_last_error()))

constexpr std::int64_t kLong = 60'000'000'000;

std::string_view text_in(const verbline_message* message) {
  const verbline_buffer* buffer = verbline_message_buffer(message);
  return {static_cast<const char*>(verbline_buffer_data(buffer)), verbline_buffer_size(buffer)};
}
verbline_payload payload_of(const std::string& text) { return verbline_bytes(text.data(), text.size()); }
bool says(std::string_view words) {
  return std::string_view(verbline_last_error()).find(words) != std::string::npos;
}
template <class Handle>
std::string text_from(verbline_status (*give)(const Handle*, char**),
                      const std::type_identity_t<Handle>* handle) {
  char* text = nullptr;
  OK(give(handle, &text));
  return std::unique_ptr<char, void (*)(void*)>(text, std::free).get();
}
void count(void* counter) { ++*static_cast<std::atomic<int>*>(counter); }

TEST_CASE("in C a secret, keys or an allow list that is given but empty is refused") {
  const verbline_pair key{"name", "secret"};
  const char* const block = "127.0.0.1";
  verbline_config config;
  verbline_config_init(&config, sizeof config);
  SUBCASE("secret") { config.secret = ""; }
  SUBCASE("keys") { config.keys = &key; }
  SUBCASE("allow") { config.allow = &block; }
  HELD(runtime) runtime;
  CHECK(verbline_runtime_create(&config, runtime.place()) == VERBLINE_BAD_CONFIG);
  CHECK(says("given but empty"));
}

verbline_tls view_of(const Tls& tls) {
  return {sizeof(verbline_tls), tls.certificate_chain.c_str(), tls.private_key.c_str(),
          tls.trusted_roots.c_str()};
}

TEST_CASE("C shows a certificate, checks the peer's, and replaces its own") {
  const Authority authority;
  Runtime server({.log = [](LogLevel, std::string_view) {}, .tls = authority.issue({"DNS:store"})});
  const Listener listener = server.listen("tcp://127.0.0.1:0");
  const auto service = server.serve<std::string, std::string>(
      "who", [](auto& request) { return request.sender().peer_identity(); });
  const Tls first = authority.issue({"DNS:first"});
  const Tls second = authority.issue({"DNS:second"});
  verbline_tls tls = view_of(first);
  verbline_config config;
  verbline_config_init(&config, sizeof config);
  config.log = [](void*, int, const char*, size_t) {};
  config.tls = &tls;
  config.encryption = 3;
  HELD(runtime) runtime;
  CHECK(verbline_runtime_create(&config, runtime.place()) == VERBLINE_BAD_CONFIG);
  CHECK(says("VERBLINE_ENCRYPTION_"));
  config.encryption = VERBLINE_ENCRYPTION_AUTOMATIC;
  OK(verbline_runtime_create(&config, runtime.place()));

  HELD(endpoint) endpoint;
  verbline_endpoint_options options{};
  options.struct_size = sizeof options;
  const auto connect_to = [&](const char* identity) {
    options.expect_identity = identity;
    OK(verbline_connect_with(runtime, listener.address().c_str(), &options, endpoint.place()));
    return verbline_endpoint_wait_connected(endpoint, kLong);
  };
  CHECK(connect_to("shop") == VERBLINE_REFUSED);
  CHECK(says("store"));
  tls = view_of(second);
  OK(verbline_runtime_set_tls(runtime, &tls));
  OK(connect_to("store"));
  CHECK(verbline_endpoint_encrypted(endpoint));
  CHECK(text_from(verbline_endpoint_peer_identity, endpoint) == "store");
  HELD(caller) caller;
  HELD(message) reply;
  OK(verbline_caller_open(endpoint, "who", VERBLINE_BYTES, VERBLINE_BYTES, caller.place()));
  OK(verbline_call(caller, verbline_bytes("", 0), kLong, nullptr, reply.place()));
  CHECK(text_in(reply) == "second");

  HELD(listener) ours;
  CHECK(verbline_listen_with(runtime, "tcp://127.0.0.1:0", &options, ours.place()) == VERBLINE_BAD_CONFIG);
  tls.private_key = nullptr;
  CHECK(verbline_runtime_set_tls(runtime, &tls) == VERBLINE_BAD_CONFIG);
  CHECK(says("private_key"));
}

// A C runtime that dials a C++ one.
struct Mixed : World {
  explicit Mixed(unsigned threads = 1) : World(each_transport()) {
    verbline_config config;
    verbline_config_init(&config, sizeof config);
    config.name = "c";
    config.threads = threads;
    config.log = [](void*, int, const char*, size_t) {};
    OK(verbline_runtime_create(&config, c.place()));
    OK(verbline_connect(c, listener.address().c_str(), endpoint.place()));
    OK(verbline_endpoint_wait_connected(endpoint, kLong));
  }
  ~Mixed() { verbline_runtime_shutdown(c, 0); }
  Endpoint far() {
    REQUIRE(eventually([&] { return !states.endpoints().empty(); }));
    return states.endpoints().front();
  }

  std::atomic<int> calls{0};
  Runtime cpp = runtime("cpp");
  StateLog states{cpp};
  Listener listener = cpp.listen(fresh_address());
  HELD(runtime) c;
  HELD(endpoint) endpoint;
};

TEST_CASE_FIXTURE(Mixed, "C sends and receives bytes and Buffers, and hears when lent memory is free") {
  auto texts = cpp.mailbox<std::string>("texts");
  auto buffers = cpp.mailbox<Buffer>("buffers");
  HELD(outbox) to_texts;
  HELD(outbox) to_buffers;
  HELD(mailbox) mailbox;
  HELD(message) message;
  HELD(buffer) lent;
  OK(verbline_outbox_open(endpoint, "texts", VERBLINE_BYTES, nullptr, to_texts.place()));
  OK(verbline_outbox_open(endpoint, "buffers", VERBLINE_BUFFER, nullptr, to_buffers.place()));
  OK(verbline_mailbox_open(c, "back", VERBLINE_BUFFER, nullptr, mailbox.place()));
  const char* const absent = "absent0";
  verbline_memory_options named{};
  named.struct_size = sizeof named;
  named.pin = true;
  named.devices = &absent;
  named.device_count = 1;
  CHECK(verbline_register_memory(c, &calls, sizeof calls, nullptr, nullptr, &named, lent.place()) ==
        VERBLINE_NO_DEVICE);
  auto back = far().outbox<Buffer>("back");
  for (const std::size_t size : {1 * KiB, 300 * KiB}) {
    std::string bytes = pattern(size);
    OK(verbline_register_memory(c, bytes.data(), size, count, &calls, nullptr, lent.place()));
    for (const verbline_payload& payload : {payload_of(bytes), verbline_whole(lent)}) {
      OK(verbline_send(to_texts, payload));
      OK(verbline_send(to_buffers, payload));
      CHECK(*texts.receive(patience()) == bytes);
      back.send(*buffers.receive(patience()));
      OK(verbline_receive(mailbox, kLong, message.place()));
      CHECK(text_in(message) == bytes);
    }
    CHECK(calls == 0);
    lent.place();
    CHECK(eventually([&] { return calls.exchange(0) == 1; }));
  }
  OK(verbline_flush(to_texts, kLong));
  CHECK(verbline_outbox_confirmed(to_texts) == 4);
  CHECK(verbline_endpoint_id(verbline_message_sender(message)) == verbline_endpoint_id(endpoint));
  CHECK(verbline_receive(mailbox, 0, message.place()) == VERBLINE_TIMED_OUT);

  OK(verbline_outbox_on_writable(to_texts, count, &calls));
  verbline_status status = VERBLINE_OK;
  while ((status = verbline_try_send(to_texts, payload_of(pattern(KiB)))) == VERBLINE_OK) {
  }
  CHECK(status == VERBLINE_FULL);
  texts.close();
  CHECK(verbline_flush(to_texts, kLong) == VERBLINE_MAILBOX_CLOSED);
  CHECK(eventually([&] { return calls != 0; }));
}

TEST_CASE_FIXTURE(Mixed, "C calls and serves, with metadata, failures and a cancel") {
  HELD(registration) service;
  const auto serve = [](void* /*user*/, verbline_request* request) {
    const char* trace = verbline_request_metadata(request, "trace");
    trace != nullptr ? verbline_reply(request, payload_of(trace)) : verbline_fail(request, "no trace");
  };
  OK(verbline_serve(c, "trace", VERBLINE_BUFFER, VERBLINE_BYTES, nullptr, serve, nullptr, service.place()));
  const auto trace = far().caller<Buffer, std::string>("trace");
  CHECK(trace.call({}, {patience(), {{"trace", "7"}}}) == "7");
  CHECK(thrown([&] { trace.call({}, patience()); }).mentions("no trace"));

  Collected<Request<std::string, std::string>> kept;
  const auto echo = cpp.serve<std::string, std::string>("echo", [&](auto& request) {
    request->empty() ? kept.add(std::move(request))
                     : request.reply(*request + request.metadata().at(0).second);
  });
  HELD(caller) caller;
  HELD(message) reply;
  const verbline_pair pair{"suffix", "!"};
  const verbline_call_options options{sizeof options, &pair, 1, nullptr, 0};
  OK(verbline_caller_open(endpoint, "echo", VERBLINE_BYTES, VERBLINE_BYTES, caller.place()));
  OK(verbline_call(caller, payload_of("hi"), kLong, &options, reply.place()));
  CHECK(text_in(reply) == "hi!");
  CHECK(verbline_call(caller, payload_of("hi"), kLong, nullptr, reply.place()) == VERBLINE_REMOTE_ERROR);
  CHECK(verbline_last_call_may_have_run());

  const auto done = [](void* user, verbline_status status, const verbline_message* message) {
    if (status == VERBLINE_CANCELLED && message == nullptr && says("cancelled")) count(user);
  };
  std::uint64_t call = 0;
  OK(verbline_try_call(caller, {}, VERBLINE_FOREVER, nullptr, done, &calls, &call));
  REQUIRE(eventually([&] { return kept.size() == 1; }));
  verbline_caller_cancel(caller, call);
  CHECK(eventually([&] { return calls == 1; }));
}

TEST_CASE_FIXTURE(Mixed, "C reads a peer's memory, shares its own, and revokes it") {
  const Share theirs = far().share(patterned_buffer(cpp, 100 * KiB), Permit::read);
  const auto remote = std::bit_cast<verbline_remote_memory>(theirs.remote());
  const verbline_extent whole{0, 0, 100 * KiB};
  HELD(buffer) local;
  HELD(transfer) transfer;
  HELD(share) ours;
  OK(verbline_allocate(c, whole.size, local.place()));
  OK(verbline_read(endpoint, local, remote, &whole, 1, transfer.place()));
  OK(verbline_transfer_wait(transfer, kLong));
  OK(verbline_write(endpoint, local, remote, &whole, 1, transfer.place()));
  CHECK(verbline_transfer_wait(transfer, kLong) == VERBLINE_REFUSED);

  OK(verbline_share_open(endpoint, local, VERBLINE_PERMIT_READ, ours.place()));
  const Buffer copy = cpp.allocate(whole.size);
  const std::array extents{Extent{0, 0, whole.size}};
  const auto read = [&] {
    far().read(copy, std::bit_cast<RemoteMemory>(verbline_share_remote(ours)), extents).wait();
  };
  read();
  CHECK(has_pattern(chars(copy), whole.size));
  OK(verbline_share_revoke(ours, count, &calls));
  REQUIRE(eventually([&] { return calls == 1; }));
  CHECK_FAILS(Errc::revoked, read());
}

TEST_CASE("a C loop waits on the descriptor, and its handler runs inside poll") {
  Mixed mixed(0);
  HELD(registration) handler;
  const auto handle = [](void* user, verbline_status /*status*/, const verbline_message* message) {
    if (text_in(message) == "wake") count(user);
  };
  OK(verbline_on(mixed.c, "texts", VERBLINE_BYTES, nullptr, handle, &mixed.calls, handler.place()));
  pollfd ready{-1, POLLIN, 0};
  OK(verbline_runtime_fd(mixed.c, &ready.fd));
  mixed.far().outbox<std::string>("texts").send("wake");
  while (mixed.calls == 0) {
    REQUIRE(poll(&ready, 1, 60'000) == 1);
    OK(verbline_runtime_poll(mixed.c, 0, nullptr));
  }
}

TEST_CASE_FIXTURE(Mixed, "bad arguments to the C API give a status and a sentence") {
  HELD(outbox) outbox;
  HELD(endpoint) other;
  CHECK(verbline_connect(c, "pigeon://coop", other.place()) == VERBLINE_BAD_ADDRESS);
  CHECK(says("pigeon"));
  CHECK(verbline_connect(nullptr, "a:1", other.place()) == VERBLINE_BAD_CONFIG);
  CHECK(says("the runtime is NULL"));
  CHECK(verbline_connect(c, nullptr, other.place()) == VERBLINE_BAD_CONFIG);
  CHECK(verbline_connect(c, "a:1", nullptr) == VERBLINE_BAD_CONFIG);
  CHECK(other.handle == nullptr);
  CHECK(verbline_outbox_open(endpoint, "x", 7, nullptr, outbox.place()) == VERBLINE_BAD_CONFIG);
  CHECK(verbline_send(nullptr, {}) == VERBLINE_BAD_CONFIG);
  CHECK(verbline_reply(nullptr, {}) == VERBLINE_BAD_CONFIG);
  OK(verbline_outbox_open(endpoint, "x", VERBLINE_BYTES, nullptr, outbox.place()));
  CHECK(verbline_send(outbox, verbline_bytes(nullptr, 1)) == VERBLINE_BAD_CONFIG);
  CHECK(verbline_send(outbox, verbline_whole(nullptr)) == VERBLINE_BAD_CONFIG);
  CHECK(verbline_runtime_poll(c, 0, nullptr) == VERBLINE_BAD_CONFIG);
}

TEST_CASE_FIXTURE(Mixed, "options of an older or a newer header are read as far as both know") {
  HELD(outbox) outbox;
  const auto open_with = [&](std::vector<std::size_t> words) {
    const auto* options = reinterpret_cast<const verbline_outbox_options*>(words.data());
    return verbline_outbox_open(endpoint, "x", VERBLINE_BYTES, options, outbox.place());
  };
  CHECK(open_with({8}) == VERBLINE_OK);
  CHECK(open_with({24, 4096, 0}) == VERBLINE_OK);
  CHECK(open_with({24, 4096, 1}) == VERBLINE_UNSUPPORTED);
  CHECK(open_with({0, 0}) == VERBLINE_BAD_CONFIG);
  CHECK(says("struct_size"));
}

TEST_CASE("metadata that holds a NUL is never cut short in C") {
  Mixed mixed;
  HELD(registration) service;
  const auto handler = [](void* /*user*/, verbline_request* request) {
    std::size_t size = 0;
    const void* bytes = verbline_request_metadata_bytes(request, "id", &size);
    if (verbline_request_metadata(request, "id") != nullptr)
      return void(verbline_fail(request, "it was cut short"));
    verbline_reply(request, verbline_bytes(bytes, size));
  };
  OK(verbline_serve(mixed.c, "id", VERBLINE_BYTES, VERBLINE_BYTES, nullptr, handler, nullptr,
                    service.place()));
  const std::string id("a\0b", 3);
  CHECK(mixed.far().caller<std::string, std::string>("id").call("", {mixed.patience(), {{"id", id}}}) == id);
}

// A C++ server that answers with its name, and keeps a request that holds its name unanswered.
struct NamedServer {
  NamedServer(World& world, const std::string& name)
      : runtime(world.runtime(name)),
        service(runtime.serve<std::string, std::string>("name",
                                                        [this, name](auto& request) {
                                                          *request == name ? kept.add(std::move(request))
                                                                           : request.reply(name);
                                                        })),
        address(world.fresh_address()),
        listener(runtime.listen(address)) {}

  Runtime runtime;
  Collected<Request<std::string, std::string>> kept;
  Registration service;
  std::string address;
  Listener listener;
};

TEST_CASE_FIXTURE(Mixed, "a group in C balances, keeps an affinity, and follows a drain and a new list") {
  NamedServer a(*this, "a");
  NamedServer b(*this, "b");
  const std::array addresses{a.address.c_str(), b.address.c_str()};
  const verbline_group_options in_turn{sizeof in_turn, VERBLINE_BALANCE_ROUND_ROBIN, 0, nullptr};
  HELD(group) group;
  HELD(caller) caller;
  HELD(registration) watcher;
  OK(verbline_group_open(c, addresses.data(), 2, &in_turn, group.place()));
  OK(verbline_group_caller_open(group, "name", VERBLINE_BYTES, VERBLINE_BYTES, caller.place()));
  OK(verbline_group_wait_ready(group, 2, kLong));
  const auto answerers = [&](const char* affinity) {
    const verbline_call_options options{sizeof options, nullptr, 0, affinity, 0};
    std::set<std::string> names;
    for (int call = 0; call < 8; ++call) {
      HELD(message) reply;
      OK(verbline_call(caller, {}, kLong, &options, reply.place()));
      names.emplace(text_in(reply));
    }
    return names;
  };
  CHECK(eventually([&] { return answerers(nullptr).size() == 2; }));
  CHECK(answerers("key").size() == 1);

  OK(verbline_group_on_change(group, count, &calls, watcher.place()));
  CHECK(a.runtime.drain(patience()));
  CHECK(eventually([&] { return calls != 0; }));
  std::size_t members = 0;
  const auto visit = [](void* user, const verbline_endpoint* member) {
    *static_cast<std::string*>(user) += text_from(verbline_endpoint_peer_name, member);
  };
  std::string names;
  OK(verbline_group_members(group, visit, &names, &members));
  CHECK(names == "b");
  CHECK(members == 1);

  const NamedServer added(*this, "added");
  const char* const only = added.address.c_str();
  OK(verbline_group_set(group, &only, 1));
  group.place();
  CHECK(eventually([&] { return answerers("key") == std::set<std::string>{"added"}; }));
}

TEST_CASE_FIXTURE(Mixed, "only an idempotent call in C goes on to another member after it may have run") {
  NamedServer a(*this, "a");
  NamedServer b(*this, "b");
  const std::array addresses{a.address.c_str(), b.address.c_str()};
  const verbline_group_options first{sizeof first, VERBLINE_BALANCE_FIRST, 0, nullptr};
  HELD(group) group;
  HELD(caller) caller;
  OK(verbline_group_open(c, addresses.data(), 2, &first, group.place()));
  OK(verbline_group_wait_ready(group, 2, kLong));
  OK(verbline_group_caller_open(group, "name", VERBLINE_BYTES, VERBLINE_BYTES, caller.place()));
  HELD(message) reply;
  CHECK(eventually([&] {
    return verbline_call(caller, {}, kLong, nullptr, reply.place()) == VERBLINE_OK && text_in(reply) == "a";
  }));
  Collected<std::string> outcomes;
  const auto done = [](void* user, verbline_status /*status*/, const verbline_message* message) {
    static_cast<Collected<std::string>*>(user)->add(
        std::string(message != nullptr ? text_in(message) : "failed"));
  };
  for (const std::size_t idempotent : {0, 1}) {
    const verbline_call_options options{sizeof options, nullptr, 0, nullptr, idempotent};
    OK(verbline_try_call(caller, payload_of("a"), kLong, &options, done, &outcomes, nullptr));
  }
  REQUIRE(eventually([&] { return a.kept.size() == 2; }));
  a.runtime.shutdown(0s);
  REQUIRE(eventually([&] { return outcomes.size() == 2; }));
  const std::vector<std::string> both = outcomes.items();
  CHECK((std::set(both.begin(), both.end()) == std::set<std::string>{"b", "failed"}));
}

TEST_CASE_FIXTURE(Mixed, "C publishes with history, and is told when its topic is full and has room") {
  const verbline_topic_options options{sizeof options, VERBLINE_WHEN_SLOW_WAIT, MiB, 1, 0, nullptr, nullptr};
  HELD(topic) topic;
  HELD(buffer) large;
  OK(verbline_topic_open(c, "news", VERBLINE_BUFFER, &options, topic.place()));
  OK(verbline_publish(topic, payload_of("forgotten")));
  OK(verbline_publish(topic, payload_of("kept")));
  auto news = far().subscribe<Buffer>("news");
  news.wait_subscribed(patience());
  CHECK(verbline_topic_subscribers(topic) == 1);
  OK(verbline_allocate(c, 100 * KiB, large.place()));
  OK(verbline_publish(topic, verbline_whole(large)));
  CHECK(chars(*news.receive(patience())) == "kept");
  CHECK(news.receive(patience())->size() == 100 * KiB);

  OK(verbline_topic_on_writable(topic, count, &calls));
  Number published = 0;
  verbline_status status = VERBLINE_OK;
  while ((status = verbline_try_publish(topic, payload_of(pattern(KiB, published)))) == VERBLINE_OK)
    ++published;
  CHECK(status == VERBLINE_FULL);
  for (Number number = 0; number < published; ++number)
    REQUIRE(has_pattern(chars(*news.receive(patience())), KiB, number));
  CHECK(eventually([&] { return calls != 0; }));
  topic.place();
  CHECK(Failure(news.receive(patience())) == Errc::closed);
}

TEST_CASE_FIXTURE(Mixed, "a subscriber in C that falls behind is cut off, or is told what it missed") {
  constexpr Number kCount = 20'000;
  for (const WhenSlow when_slow : {WhenSlow::disconnect, WhenSlow::skip}) {
    auto topic =
        cpp.topic<std::string>("news", {.when_slow = when_slow, .max_bytes = 64 * KiB, .patience = moment()});
    HELD(subscription) news;
    OK(verbline_subscribe(endpoint, "news", VERBLINE_BYTES, news.place()));
    OK(verbline_subscription_wait_subscribed(news, kLong));
    calls = 0;
    OK(verbline_subscription_on_readable(news, count, &calls));
    for (Number number = 0; number < kCount; ++number) topic.publish(pattern(KiB, number));
    CHECK(eventually([&] { return calls != 0; }));
    Number next = 0;
    Number missed = 0;
    verbline_status status = VERBLINE_OK;
    HELD(message) message;
    while (next < kCount &&
           (status = verbline_subscription_receive(news, kLong, message.place())) == VERBLINE_OK) {
      missed += verbline_message_missed(message);
      next += verbline_message_missed(message);
      REQUIRE(has_pattern(text_in(message), KiB, next++));
    }
    CHECK(status == (when_slow == WhenSlow::skip ? VERBLINE_OK : VERBLINE_TOO_SLOW));
    CHECK((missed != 0) == (when_slow == WhenSlow::skip));
  }
}

TEST_CASE_FIXTURE(Mixed,
                  "C drains once its worker has answered, and shows its status to those that it admits") {
  struct Gate {
    std::atomic<bool> reached{false};
    std::atomic<bool> open{false};
  } gate;
  const auto block = [](void* user, verbline_request* request) {
    auto& own = *static_cast<Gate*>(user);
    own.reached = true;
    own.open.wait(false);
    verbline_reply(request, payload_of("done"));
  };
  const auto only_cpp = [](void* /*user*/, const verbline_endpoint* peer) {
    return text_from(verbline_endpoint_peer_name, peer) == "cpp";
  };
  const verbline_mailbox_options one_worker{sizeof one_worker, 0, 0, nullptr, nullptr, 1};
  const std::string address = fresh_address();
  HELD(registration) service;
  HELD(registration) status;
  HELD(listener) door;
  OK(verbline_serve(c, "block", VERBLINE_BYTES, VERBLINE_BYTES, &one_worker, block, &gate, service.place()));
  OK(verbline_serve_status(c, only_cpp, nullptr, status.place()));
  OK(verbline_listen(c, address.c_str(), door.place()));
  const auto ask = [&](const Endpoint& peer) {
    return peer.caller<bool, std::string>("verbline.status").call(true, patience());
  };
  CHECK_FAILS(Errc::refused, ask(runtime("stranger").connect(address)));

  const Endpoint client = cpp.connect(address);
  const auto answered = [&](Message<std::string>& reply) { calls = reply ? 1 : -1; };
  REQUIRE(client.caller<std::string, std::string>("block").try_call("", forever, answered) ==
          SendResult::sent);
  CHECK(eventually([&] { return gate.reached.load(); }));
  CHECK(ask(client).find(R"("block")") != std::string::npos);
  CHECK(text_from(verbline_runtime_status, c.handle).find(R"("cpp")") != std::string::npos);
  CHECK(verbline_runtime_drain(c, moment().count()) == VERBLINE_TIMED_OUT);
  gate.open = true;
  gate.open.notify_all();
  OK(verbline_runtime_drain(c, kLong));
  CHECK(eventually([&] { return calls == 1; }));
}

TEST_CASE_FIXTURE(Mixed, "timers in C run once or again and again") {
  std::atomic<int> ticks{0};
  HELD(registration) once;
  HELD(registration) repeated;
  OK(verbline_after(c, 1, count, &calls, once.place()));
  OK(verbline_every(c, 1'000'000, count, &ticks, repeated.place()));
  CHECK(eventually([&] { return ticks >= 3; }));
  CHECK(calls == 1);
  CHECK(verbline_every(c, 0, count, &ticks, repeated.place()) == VERBLINE_BAD_CONFIG);
  CHECK(verbline_after(c, 1, nullptr, nullptr, once.place()) == VERBLINE_BAD_CONFIG);
}

TEST_CASE_FIXTURE(Mixed, "bad timeouts, groups and topics in C give a status and a sentence") {
  const std::string address = fresh_address();
  const char* const entry = address.c_str();
  HELD(endpoint) other;
  HELD(listener) door;
  HELD(group) group;
  HELD(topic) topic;
  for (const auto member : {&verbline_endpoint_options::link_timeout, &verbline_endpoint_options::heartbeat,
                            &verbline_endpoint_options::recovery_timeout}) {
    verbline_endpoint_options negative{sizeof negative, 0, 0, 0, nullptr};
    negative.*member = -1;
    const verbline_group_options options{sizeof options, 0, 0, &negative};
    CHECK(verbline_connect_with(c, entry, &negative, other.place()) == VERBLINE_BAD_CONFIG);
    CHECK(verbline_listen_with(c, entry, &negative, door.place()) == VERBLINE_BAD_CONFIG);
    CHECK(verbline_group_open(c, &entry, 1, &options, group.place()) == VERBLINE_BAD_CONFIG);
  }
  const verbline_group_options unbalanced{sizeof unbalanced, 3, 0, nullptr};
  CHECK(verbline_group_open(c, &entry, 1, &unbalanced, group.place()) == VERBLINE_BAD_CONFIG);
  CHECK(says("VERBLINE_BALANCE_"));
  CHECK(verbline_group_open(c, nullptr, 1, nullptr, group.place()) == VERBLINE_BAD_CONFIG);
  OK(verbline_group_open(c, &entry, 1, nullptr, group.place()));
  CHECK(verbline_group_wait_ready(group, 1, 0) == VERBLINE_TIMED_OUT);
  const std::array<const char*, 2> bad{"pigeon://coop", nullptr};
  CHECK(verbline_group_set(group, bad.data(), 1) == VERBLINE_BAD_ADDRESS);
  CHECK(verbline_group_set(group, bad.data(), 2) == VERBLINE_BAD_CONFIG);
  const verbline_topic_options unknown{sizeof unknown, -1, 0, 0, 0, nullptr, nullptr};
  CHECK(verbline_topic_open(c, "news", VERBLINE_BYTES, &unknown, topic.place()) == VERBLINE_BAD_CONFIG);
  CHECK(says("VERBLINE_WHEN_SLOW_"));
  CHECK(verbline_publish(nullptr, {}) == VERBLINE_BAD_CONFIG);
  CHECK(verbline_subscription_wait_subscribed(nullptr, 0) == VERBLINE_BAD_CONFIG);
}

#undef HELD
#undef OK

}  // namespace
}  // namespace verbline::test
