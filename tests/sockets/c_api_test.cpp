// The C API, against itself and against C++.
#include <poll.h>

#include "tests/sockets/hosts.hpp"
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
  const verbline_call_options options{sizeof options, &pair, 1};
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

#undef HELD
#undef OK

}  // namespace
}  // namespace verbline::test
