// Runtimes, endpoints and transfers.
#include "python/native/runtime.hpp"

#include <future>
#include <thread>

namespace verbline::python {
namespace {

using std::string_view_literals::operator""sv;
using KeyList = std::vector<std::pair<std::string, std::string>>;

// pybind11's own error would show the secrets.
std::vector<Key> keys_from(py::handle list) try {
  std::vector<Key> keys;
  for (const auto& [name, secret] : list.cast<KeyList>()) keys.push_back({name, secret});
  return keys;
} catch (const py::cast_error&) {
  throw Error(Errc::bad_config, "keys must map names to secrets, each a str or bytes");
}

Tls tls_from(py::handle texts) {
  const auto [chain, key, roots] = texts.cast<std::array<std::string, 3>>();
  return {chain, key, roots};
}

// Takes each member that is named out of `settings`.
Config config_from(const py::dict& settings) {
  Config config;
  const auto set = [&]<class Member>(const char* name, Member& member) {
    if (!settings.contains(name)) return;
    const py::object value = settings.attr("pop")(name);
    try {
      if constexpr (std::is_same_v<Member, Timeout> || std::is_same_v<Member, std::optional<Timeout>>) {
        if (std::is_same_v<Member, Timeout> || !value.is_none()) member = from_seconds(value);
      } else if constexpr (std::is_same_v<Member, std::vector<Key>>) {
        member = keys_from(value);
      } else if constexpr (std::is_same_v<Member, std::optional<Tls>>) {
        member = tls_from(value);
      } else if constexpr (std::is_same_v<Member, Encryption>) {
        member = static_cast<Encryption>(value.cast<int>());
      } else {
        member = value.cast<Member>();
      }
    } catch (const std::exception&) {  // the value is not shown, since it may be a secret
      throw Error(Errc::bad_config,
                  std::string("the setting ") + name + " has a wrong type, or is out of range");
    }
    if constexpr (requires { member.empty(); }) {
      if (member.empty() && (name == "secret"sv || name == "keys"sv || name == "allow"sv))
        throw Error(Errc::bad_config,
                    std::string("the setting ") + name +
                        " is empty, which would admit anyone; leave it out if that is meant");
    }
  };
#define VERBLINE_SET(member) set(#member, config.member)
  VERBLINE_SET(name), VERBLINE_SET(threads), VERBLINE_SET(cores), VERBLINE_SET(spin),
      VERBLINE_SET(max_pool_bytes);
  VERBLINE_SET(max_message_bytes), VERBLINE_SET(max_endpoints), VERBLINE_SET(max_channels),
      VERBLINE_SET(max_streams);
  VERBLINE_SET(connect_timeout), VERBLINE_SET(link_timeout), VERBLINE_SET(heartbeat),
      VERBLINE_SET(recovery_timeout);
  VERBLINE_SET(remote_read), VERBLINE_SET(secret), VERBLINE_SET(keys), VERBLINE_SET(allow),
      VERBLINE_SET(shm_any_user);
  VERBLINE_SET(max_decoded_bytes), VERBLINE_SET(traffic_class), VERBLINE_SET(ack_timeout),
      VERBLINE_SET(max_rails);
  VERBLINE_SET(tls), VERBLINE_SET(encryption);
#undef VERBLINE_SET
  if (!settings.empty())
    throw Error(Errc::bad_config, "there is no setting " + std::string(py::repr(settings.begin()->first)));
  if (config.threads == 0 && config.cores.empty())
    throw Error(Errc::bad_config,
                "threads must be at least 1 in Python, where a busy interpreter would stall the links");
  return config;
}

SharedHost make_host(const py::dict& settings, const SharedPort& chores, Port::Token logs, int least_level) {
  constexpr std::size_t kMostWaiting = 10'000;
  Config config = config_from(settings);
  // Lines are dropped only while others wait, so one of those can tell how many.
  const auto dropped = std::make_shared<std::atomic<std::size_t>>(0);
  config.log = [target = Target{chores, logs}, least_level, dropped](LogLevel level, std::string_view line) {
    if (static_cast<int>(level) < least_level) return;
    if (target.port->waiting() >= kMostWaiting) return void(++*dropped);
    target([level, text = std::string(line), dropped] {
      return py::make_tuple(static_cast<int>(level), to_text(text), dropped->exchange(0));
    });
  };
  const Duration connect_timeout = config.connect_timeout;
  return std::make_shared<Host>(Host{chores, connect_timeout, Runtime(std::move(config))});
}

MailboxOptions options_from(std::optional<std::size_t> window_bytes, std::optional<std::size_t> max_bytes,
                            KeyNames admitted) {
  MailboxOptions options{.window_bytes = window_bytes, .admit = admitting(std::move(admitted))};
  options.max_bytes = max_bytes.value_or(options.max_bytes);
  return options;
}

// An ellipsis leaves a time as the Config has it.
Timeouts timeouts_from(py::handle timeouts) {
  if (timeouts.is_none()) return {};
  const auto time = [&](const char* name) {
    const py::object value = timeouts.attr(name);
    return value.is(py::ellipsis()) ? std::nullopt : std::optional<Timeout>(from_seconds(value));
  };
  return {time("link"), time("heartbeat"), time("recovery")};
}

void close_registration(Registration& registration) {
  Registration closing = std::move(registration);
  without_gil([&] { closing = {}; });  // It hands on its backlog first.
}

// It leaves no second event until Python has dealt with the first, so a slow task builds no backlog.
class Timer {
 public:
  void start(Host& host, py::handle seconds, bool repeats, SharedPort port, Port::Token token) {
    const auto fire = [target = Target{std::move(port), token}, is_due = is_due_] {
      if (!is_due->exchange(true)) target();
    };
    const Duration time = from_seconds(seconds);
    registration_ = repeats ? host.runtime.every(time, fire) : host.runtime.after(time, fire);
  }
  void rearm() { *is_due_ = false; }
  void close() { close_registration(registration_); }

 private:
  std::shared_ptr<std::atomic<bool>> is_due_ = std::make_shared<std::atomic<bool>>(false);
  Registration registration_;
};

Registration serve_calls(Host& host, const std::string& name, const Type& request, const Type& reply,
                         const MailboxOptions& options, SharedPort port, Port::Token token) {
  const ChannelType type = channel_of(Carries::calls, request, &reply);
  const auto hand_on = [target = Target{std::move(port), token}](Request<RawCopy, RawView>& call) {
    target([kept = std::move(call)]() mutable { return py::cast(Incoming{std::move(kept)}); });
  };
  return Untyped::handler(host.runtime, name, type, options,
                          [hand_on, stride = type.stride](MessageBatch& batch) {
                            visit_requests<RawCopy, RawView>(batch, hand_on, stride);
                          });
}

// A shutdown runs on a thread of its own, so that Python can answer Ctrl-C and run its event loop meanwhile.
// That is not a thread of Python's, which starts none while it exits.
class Shutdown : Immovable {
 public:
  Shutdown(SharedHost host, py::handle linger) {
    const auto limit = linger.is(py::ellipsis()) ? std::nullopt : std::optional(from_seconds(linger));
    std::packaged_task<std::optional<Error>()> task([host = std::move(host), limit]() mutable {
      const SharedHost own = std::move(host);
      return limit ? own->runtime.shutdown(*limit) : own->runtime.shutdown();
    });
    loss_ = task.get_future();
    const auto shared = std::make_shared<decltype(task)>(std::move(task));
    try {
      thread_ = std::thread([shared] { (*shared)(); });
    } catch (const std::system_error&) {  // A process that is out of threads must still be able to close.
      without_gil([&] { (*shared)(); });
    }
  }

  ~Shutdown() {
    if (thread_.joinable()) thread_.detach();
  }

  bool done() const { return loss_.wait_for(Duration::zero()) == std::future_status::ready; }
  py::object loss() {
    without_gil([this] {
      if (thread_.joinable()) thread_.join();
    });
    end_returned_loans();
    return to_python(loss_.get());
  }

 private:
  std::shared_future<std::optional<Error>> loss_;
  std::thread thread_;
};

void bind_small_handles(py::module_& module) {
  py::class_<Shutdown>(module, "Shutdown").def("done", &Shutdown::done).def("loss", &Shutdown::loss);
  py::class_<MailboxOptions>(module, "MailboxOptions").def(py::init(&options_from));
  py::class_<OpenStream>(module, "OpenStream").def("open", &OpenStream::open);
  py::class_<Registration>(module, "Registration").def("close", close_registration);
  py::class_<ConnectOptions>(module, "ConnectOptions")
      .def(py::init([](std::vector<std::string> from, std::optional<unsigned> thread, py::handle timeouts,
                       std::string identity) {
        return ConnectOptions{std::move(from), thread, timeouts_from(timeouts), std::move(identity)};
      }));
  py::class_<Timer>(module, "Timer")
      .def(py::init<>())
      .def("start", &Timer::start)
      .def("rearm", &Timer::rearm)
      .def("close", &Timer::close);
  py::class_<Listener>(module, "Listener")
      .def("address", &Listener::address)
      .def("close", [](Listener& self) { self = {}; });
}

void bind_host(py::module_& module) {
  py::class_<Host, SharedHost>(module, "Runtime")
      .def(py::init(&make_host))
      .def("listen",
           [](Host& host, const std::string& address, std::optional<unsigned> thread, py::handle timeouts) {
             const ListenOptions options{thread, timeouts_from(timeouts)};
             Listener listener;
             without_gil([&] { listener = host.runtime.listen(address, options); });
             return listener;
           })
      .def("connect", [](Host& host, const std::string& address,
                         const ConnectOptions& options) { return host.runtime.connect(address, options); })
      .def("keep_connected",
           [](Host& host, const std::string& address, const ConnectOptions& options, SharedPort port,
              Port::Token token) {
             return host.runtime.keep_connected(
                 address,
                 [target = Target{std::move(port), token}](const Endpoint& peer) {
                   target([peer] { return py::cast(peer); });
                 },
                 options);
           })
      .def("on_state_change",
           [](Host& host, SharedPort port, Port::Token token) {
             return host.runtime.on_state_change(
                 [target = Target{std::move(port), token}](const Endpoint& peer, State state) {
                   target([peer, state] { return py::make_tuple(peer, to_string(state)); });
                 });
           })
      .def("mailbox",
           [](Host& host, const std::string& name, const SharedType& type, const MailboxOptions& options) {
             return Receiver(
                 {Owner(Untyped::mailbox(host.runtime, name, channel_of(Carries::messages, *type), options)),
                  type});
           })
      .def("serve", serve_calls)
      .def("accept",
           [](Host& host, const std::string& name, const Type& sent, const Type& received,
              const MailboxOptions& options, SharedPort port, Port::Token token) {
             return Untyped::acceptor(
                 host.runtime, name, channel_of(Carries::stream, received, &sent), options,
                 [target = Target{std::move(port), token}](const std::shared_ptr<StreamCore>& core) {
                   target([stream = OpenStream(core)]() mutable { return py::cast(std::move(stream)); });
                 });
           })
      .def("set_keys", [](Host& host, py::handle keys) { host.runtime.set_keys(keys_from(keys)); })
      .def("set_tls",
           [](Host& host, py::handle texts) {
             const Tls tls = tls_from(texts);
             without_gil([&] { host.runtime.set_tls(tls); });
           })
      .def("allocate",
           [](Host& host, std::size_t size) {
             return Memory{host.runtime.allocate(size), false, true};
           })
      .def("allocate_uninitialised",
           [](Host& host, std::size_t size) {
             return Memory{host.runtime.allocate_uninitialised(size), false, true};
           })
      .def("borrow",
           [](Host& host, py::handle object, bool pin, bool cpu_access, int dmabuf_fd,
              std::uint64_t dmabuf_offset, std::vector<std::string> devices) {
             return host.borrow(object, {pin, cpu_access, dmabuf_fd, dmabuf_offset, std::move(devices)});
           })
      .def("metrics", [](const Host& host) { return to_text(host.runtime.metrics()); })
      .def("status",
           [](const Host& host) {
             std::string status;
             without_gil([&] { status = host.runtime.status(); });
             return to_text(status);
           })
      .def("serve_status",
           [](Host& host, KeyNames admitted) {
             return host.runtime.serve_status(admitting(std::move(admitted)));
           })
      .def("endpoints", [](const Host& host) { return host.runtime.endpoints(); })
      .def("connect_timeout", [](const Host& host) { return to_seconds(host.connect_timeout); })
      .def("drain",
           [](Host& host) {
             bool is_drained = false;
             without_gil([&] { is_drained = host.runtime.drain(Duration::zero()); });
             return is_drained;
           })
      .def("shutdown", [](SharedHost host, py::handle linger) {
        return std::make_unique<Shutdown>(std::move(host), linger);
      });
}

}  // namespace

AnyFunction<bool(const Endpoint&)> admitting(KeyNames names) {
  if (!names) return {};
  return [keys = std::move(*names)](const Endpoint& peer) {
    return std::ranges::count(keys, peer.peer_identity()) != 0;
  };
}

void bind_runtime(py::module_& module) {
  py::class_<Endpoint> endpoint(module, "Endpoint");
  endpoint
      .def("outbox",
           [](const Endpoint& peer, const SharedHost& host, const std::string& name, const SharedType& type,
              std::optional<std::size_t> max_bytes) {
             const OutboxOptions options{max_bytes.value_or(OutboxOptions().max_bytes)};
             return Sender{{Owner(Untyped::outbox(peer, name, channel_of(Carries::messages, *type), options)),
                            type, host, peer}};
           })
      .def("caller",
           [](const Endpoint& peer, const SharedHost& host, const std::string& name,
              const SharedType& request, const SharedType& reply) {
             return CallingEnd{
                 {Owner(Untyped::caller(peer, name, channel_of(Carries::calls, *request, reply.get()))),
                  request, host, peer},
                 reply};
           })
      .def("stream",
           [](const Endpoint& peer, const std::string& name, const Type& sent, const Type& received,
              Metadata metadata, std::optional<std::size_t> window_bytes) {
             return OpenStream(Untyped::stream(peer, name, channel_of(Carries::stream, sent, &received),
                                               {std::move(metadata), window_bytes}));
           })
      .def("is_connected", &Inner::is_connected)
      .def("alarm", [](const Endpoint& peer) { return Inner::make_alarm(peer); })
      .def("close",
           [](const Endpoint& peer, py::handle linger) {
             linger.is(py::ellipsis()) ? peer.close() : peer.close(from_seconds(linger));
           })
      .def("replace_link", &Endpoint::replace_link)
      .def("state", [](const Endpoint& peer) { return to_string(peer.state()); })
      .def("error", [](const Endpoint& peer) { return to_python(peer.error()); })
      .def("id", &Endpoint::id)
      .def("peer_instance", &Endpoint::peer_instance)
      .def("peer_name", [](const Endpoint& peer) { return to_text(peer.peer_name()); })
      .def("peer_address", [](const Endpoint& peer) { return to_text(peer.peer_address()); })
      .def("peer_key", [](const Endpoint& peer) { return to_text(peer.peer_key()); })
      .def("peer_identity", [](const Endpoint& peer) { return to_text(peer.peer_identity()); })
      .def("encrypted", &Endpoint::encrypted)
      .def("channel_binding", [](const Endpoint& peer) { return py::bytes(Untyped::channel_binding(peer)); })
      .def("stats", [](const Endpoint& peer) {
        const auto [sent, received, recoveries, replayed, stalls] = peer.stats();
        return py::make_tuple(sent, received, recoveries, replayed, stalls);
      });
  bind_transfers(module, endpoint);
  bind_small_handles(module);
  bind_host(module);
}

}  // namespace verbline::python
