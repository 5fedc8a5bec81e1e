// The C API's runtimes, listeners and endpoints.
#include "c/conversions.hpp"

namespace verbline::VERBLINE_ABI::detail::c {
namespace {

static_assert(VERBLINE_STATE_FAILED == static_cast<int>(State::failed) &&
              VERBLINE_LOG_ERROR == static_cast<int>(LogLevel::error));

verbline_config default_config() {
  const Config config;
  verbline_config out{};
  out.max_pool_bytes = config.max_pool_bytes;
  out.max_message_bytes = config.max_message_bytes;
  out.spin = config.spin.count();
  out.connect_timeout = config.connect_timeout.count();
  out.link_timeout = config.link_timeout.count();
  out.heartbeat = config.heartbeat.count();
  out.recovery_timeout = config.recovery_timeout.count();
  out.threads = config.threads;
  out.max_endpoints = config.max_endpoints;
  out.max_channels = config.max_channels;
  out.max_rails = config.max_rails;
  out.traffic_class = -1;
  out.remote_read = config.remote_read ? 1 : 0;
  return out;
}

// In C++ each of these would mean that anyone may connect.
void refuse_if_empty(const char* member, bool given_but_empty) {
  if (given_but_empty)
    throw errorf(Errc::bad_config, "{} is given but empty; fill it in, or set it to NULL to do without",
                 member);
}

Tls tls_from(const verbline_tls* from) {
  const verbline_tls in = options_or(&given(from, "tls"));
  return {std::string(text(in.certificate_chain, "certificate_chain")),
          std::string(text(in.private_key, "private_key")),
          std::string(text(in.trusted_roots, "trusted_roots"))};
}

Config config_from(const verbline_config& in) {
  refuse_if_empty("secret", in.secret != nullptr && *in.secret == '\0');
  refuse_if_empty("keys", in.keys != nullptr && in.key_count == 0);
  refuse_if_empty("allow", in.allow != nullptr && in.allow_count == 0);
  const std::span cores = array(in.cores, in.core_count, "the list of cores");
  Config config{.name = in.name != nullptr ? in.name : "",
                .threads = in.threads,
                .cores = {cores.begin(), cores.end()},
                .spin = Duration(in.spin),
                .max_pool_bytes = in.max_pool_bytes,
                .max_message_bytes = in.max_message_bytes,
                .max_endpoints = in.max_endpoints,
                .max_channels = in.max_channels,
                .connect_timeout = Duration(in.connect_timeout),
                .link_timeout = Duration(in.link_timeout),
                .heartbeat = Duration(in.heartbeat),
                .recovery_timeout = Duration(in.recovery_timeout),
                .remote_read = in.remote_read != 0,
                .secret = in.secret != nullptr ? in.secret : "",
                .shm_any_user = in.shm_any_user != 0,
                .max_rails = in.max_rails,
                .keys = pairs<Key>(in.keys, in.key_count)};
  config.allow = texts(in.allow, in.allow_count, "the allow list", "an entry of the allow list");
  if (in.log != nullptr) {
    config.log = [log = in.log, user = in.log_user](LogLevel level, std::string_view line) {
      log(user, static_cast<int>(level), line.data(), line.size());
    };
  }
  if (in.traffic_class < -1 || in.traffic_class > UINT8_MAX)
    throw errorf(Errc::bad_config, "traffic_class is {}; it must be from 0 to 255, or -1", in.traffic_class);
  if (in.traffic_class != -1) config.traffic_class = static_cast<std::uint8_t>(in.traffic_class);
  if (in.ack_timeout != 0) config.ack_timeout = Duration(in.ack_timeout);
  if (in.tls != nullptr) config.tls = tls_from(in.tls);
  config.encryption = choice(in.encryption, Encryption::off, "encryption", "VERBLINE_ENCRYPTION_*");
  return config;
}

template <auto Start>
verbline_status start_timer(verbline_runtime* runtime, std::int64_t time, verbline_callback task, void* user,
                            verbline_registration** result) {
  return create(result, [&] {
    given(task, "the task");
    return verbline_registration{(of(runtime).*Start)(Duration(time), bound(task, user))};
  });
}

}  // namespace

extern "C" {

void verbline_config_init(verbline_config* config, size_t struct_size) {
  if (config == nullptr) return;
  verbline_config defaults = default_config();
  defaults.struct_size = struct_size;
  std::memset(config, 0, struct_size);
  std::memcpy(config, &defaults, std::min(struct_size, sizeof defaults));
}

verbline_status verbline_runtime_create(const verbline_config* config, verbline_runtime** result) {
  return create(result,
                [&] { return verbline_runtime{Runtime(config_from(options_or(config, default_config())))}; });
}
verbline_status verbline_runtime_shutdown(verbline_runtime* runtime, int64_t linger) {
  return guarded([&] {
    return report(linger == VERBLINE_WHILE_PROGRESS ? of(runtime).shutdown()
                                                    : of(runtime).shutdown(Duration(linger)));
  });
}
void verbline_runtime_destroy(verbline_runtime* runtime) { delete runtime; }

verbline_status verbline_runtime_poll(verbline_runtime* runtime, int64_t wait, size_t* work) {
  return guarded([&] {
    const std::size_t done = of(runtime).poll(Duration(wait));
    if (work != nullptr) *work = done;
  });
}
verbline_status verbline_runtime_fd(const verbline_runtime* runtime, int* fd) {
  return guarded([&] { given(fd, "the place for the descriptor") = of(runtime).fd(); });
}
verbline_status verbline_runtime_metrics(const verbline_runtime* runtime, char** result) {
  return give_text(result, [&] { return of(runtime).metrics(); });
}
verbline_status verbline_runtime_status(const verbline_runtime* runtime, char** result) {
  return give_text(result, [&] { return of(runtime).status(); });
}
verbline_status verbline_serve_status(verbline_runtime* runtime, verbline_admit admit, void* user,
                                      verbline_registration** result) {
  return create(result,
                [&] { return verbline_registration{of(runtime).serve_status(admitting(admit, user))}; });
}
verbline_status verbline_runtime_drain(verbline_runtime* runtime, int64_t limit) {
  return guarded([&] {
    if (!of(runtime).drain(Duration(limit)))
      throw Error(Errc::timed_out,
                  "drain: the time ran out before every peer had finished; drain again, or shut down");
  });
}
verbline_status verbline_after(verbline_runtime* runtime, int64_t delay, verbline_callback task, void* user,
                               verbline_registration** result) {
  return start_timer<&Runtime::after>(runtime, delay, task, user, result);
}
verbline_status verbline_every(verbline_runtime* runtime, int64_t period, verbline_callback task, void* user,
                               verbline_registration** result) {
  return start_timer<&Runtime::every>(runtime, period, task, user, result);
}
verbline_status verbline_runtime_set_keys(verbline_runtime* runtime, const verbline_pair* keys,
                                          size_t count) {
  return guarded([&] { of(runtime).set_keys(pairs<Key>(keys, count)); });
}
verbline_status verbline_runtime_set_tls(verbline_runtime* runtime, const verbline_tls* tls) {
  return guarded([&] { of(runtime).set_tls(tls_from(tls)); });
}

verbline_status verbline_listen(verbline_runtime* runtime, const char* address, verbline_listener** result) {
  return verbline_listen_with(runtime, address, nullptr, result);
}
verbline_status verbline_listen_with(verbline_runtime* runtime, const char* address,
                                     const verbline_endpoint_options* options, verbline_listener** result) {
  return create(result, [&] {
    if (options_or(options).expect_identity != nullptr)
      throw Error(Errc::bad_config,
                  "expect_identity is for connecting; a listener's peers are checked with admit");
    return verbline_listener{
        of(runtime).listen(text(address, "the address"), {.timeouts = timeouts_of(options)})};
  });
}
verbline_status verbline_listener_address(const verbline_listener* listener, char** result) {
  return give_text(result, [&] { return given(listener, "the listener").listener.address(); });
}
void verbline_listener_destroy(verbline_listener* listener) { delete listener; }
void verbline_registration_destroy(verbline_registration* registration) { delete registration; }

verbline_status verbline_connect(verbline_runtime* runtime, const char* address, verbline_endpoint** result) {
  return verbline_connect_with(runtime, address, nullptr, result);
}
verbline_status verbline_connect_with(verbline_runtime* runtime, const char* address,
                                      const verbline_endpoint_options* options, verbline_endpoint** result) {
  return create(result, [&] {
    return verbline_endpoint{of(runtime).connect(text(address, "the address"), connect_options(options))};
  });
}
verbline_status verbline_on_state_change(verbline_runtime* runtime,
                                         void (*changed)(void*, const verbline_endpoint*, int), void* user,
                                         verbline_registration** result) {
  return create(result, [&] {
    given(changed, "the callback");
    return verbline_registration{of(runtime).on_state_change([=](const Endpoint& endpoint, State state) {
      const verbline_endpoint lent{endpoint};
      changed(user, &lent, static_cast<int>(state));
    })};
  });
}
verbline_status verbline_endpoint_copy(const verbline_endpoint* endpoint, verbline_endpoint** result) {
  return create(result, [&] { return verbline_endpoint{of(endpoint)}; });
}
void verbline_endpoint_destroy(verbline_endpoint* endpoint) { delete endpoint; }

verbline_status verbline_endpoint_wait_connected(const verbline_endpoint* endpoint, int64_t timeout) {
  return guarded([&] { of(endpoint).wait_connected(Duration(timeout)); });
}
verbline_status verbline_endpoint_close(const verbline_endpoint* endpoint, int64_t linger) {
  return guarded([&] {
    linger == VERBLINE_WHILE_PROGRESS ? of(endpoint).close() : of(endpoint).close(Duration(linger));
  });
}
verbline_status verbline_endpoint_replace_link(const verbline_endpoint* endpoint) {
  return guarded([&] { of(endpoint).replace_link(); });
}
verbline_status verbline_endpoint_error(const verbline_endpoint* endpoint) {
  return guarded([&] { return report(of(endpoint).error()); });
}
int verbline_endpoint_state(const verbline_endpoint* endpoint) {
  return endpoint != nullptr ? static_cast<int>(endpoint->endpoint.state()) : VERBLINE_STATE_CLOSED;
}
uint64_t verbline_endpoint_id(const verbline_endpoint* endpoint) {
  return endpoint != nullptr ? endpoint->endpoint.id() : 0;
}
verbline_status verbline_endpoint_peer_name(const verbline_endpoint* endpoint, char** result) {
  return give_text(result, [&] { return of(endpoint).peer_name(); });
}
verbline_status verbline_endpoint_peer_address(const verbline_endpoint* endpoint, char** result) {
  return give_text(result, [&] { return of(endpoint).peer_address(); });
}
verbline_status verbline_endpoint_peer_key(const verbline_endpoint* endpoint, char** result) {
  return give_text(result, [&] { return of(endpoint).peer_key(); });
}
verbline_status verbline_endpoint_peer_identity(const verbline_endpoint* endpoint, char** result) {
  return give_text(result, [&] { return of(endpoint).peer_identity(); });
}
bool verbline_endpoint_encrypted(const verbline_endpoint* endpoint) {
  return endpoint != nullptr && endpoint->endpoint.encrypted();
}

}  // extern "C"
}  // namespace verbline::VERBLINE_ABI::detail::c
