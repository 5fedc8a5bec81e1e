// The public calls of Runtime.
#include "base/failure.hpp"
#include "runtime/crypto/credentials.hpp"
#include "runtime/group/group_state.hpp"
#include "runtime/group/kept_connection.hpp"
#include "runtime/mailbox/queue_mailbox.hpp"
#include "runtime/progress/timed_task.hpp"
#include "runtime/rpc/service.hpp"
#include "runtime/runtime_core.hpp"
#include "runtime/stream/stream_acceptor.hpp"
#include "runtime/topic/topic_state.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {
namespace {

detail::MailboxState::Spec mailbox_spec(std::string_view name, detail::ChannelType type,
                                        MailboxOptions options) {
  detail::check_mailbox_name(name);
  const std::size_t window = options.window_bytes.value_or(detail::kDefaultWindowBytes);
  if (window == 0 || window > detail::kMaxWindowBytes || options.max_bytes == 0) {
    throw detail::errorf(Errc::bad_config,
                         "mailbox {}: MailboxOptions::window_bytes must be from 1 byte to 1 GiB, and "
                         "max_bytes at least 1; they are {} and {}",
                         detail::quote(name), window, options.max_bytes);
  }
  return {std::string(name), std::move(type), std::move(options)};
}

Buffer allocate_from(const detail::Context& context, std::size_t bytes, detail::BufferPool::Purpose purpose) {
  if (auto buffer = context.buffers->try_allocate_for_application(bytes, purpose)) return std::move(*buffer);
  if (const std::size_t most = context.budget->share(detail::Use::allocated); most != 0) {
    throw detail::errorf(Errc::out_of_memory,
                         "cannot allocate {}: allocate() has already given {} of the {} that this host has, "
                         "or the kernel refused more; release some Buffers, and check ulimit -v",
                         detail::size_text(bytes),
                         detail::size_text(context.budget->mapped(detail::Use::allocated)),
                         detail::size_text(most));
  }
  throw detail::errorf(Errc::out_of_memory,
                       "cannot allocate {}: Buffers already hold {} of the {} that they may, which is half "
                       "of Config::max_pool_bytes; release some, or raise it",
                       detail::size_text(bytes), detail::size_text(context.buffers->used_bytes()),
                       detail::size_text(context.budget->share(detail::Use::buffers)));
}

}  // namespace

Runtime::Runtime(std::in_place_t /*tag*/, std::shared_ptr<detail::RuntimeCore> core)
    : core_(std::move(core)) {}
Runtime::Runtime(Runtime&&) noexcept = default;

Runtime& Runtime::operator=(Runtime&& other) noexcept {
  if (this != &other) detail::RuntimeCore::let_go(std::exchange(core_, std::move(other.core_)));
  return *this;
}

// Callbacks that run during the shutdown may still use this object.
Runtime::~Runtime() {
  if (core_ && detail::Loop::current() == nullptr)
    core_->context->guard("shutting down", [this] { shutdown(); });
  detail::RuntimeCore::let_go(std::move(core_));
}

detail::RuntimeCore& Runtime::core() const {
  if (!core_) throw Error(detail::empty_handle_error());
  if (core_->context->stamp.inherited()) [[unlikely]]
    detail::throw_error(detail::inherited_error());
  return *core_;
}

Listener Runtime::listen(std::string_view address) { return listen(address, {}); }

Listener Runtime::listen(std::string_view address, const ListenOptions& options) {
  return Listener(core().listeners->listen(address, options));
}

Endpoint Runtime::connect(std::string_view address) { return connect(address, {}); }

Endpoint Runtime::connect(std::string_view address, const ConnectOptions& options) {
  detail::EndpointTable& endpoints = core().endpoints;
  return Endpoint(endpoints.connect(endpoints.check(detail::parse_addresses(address), options)));
}

Registration Runtime::keep_connected(
    std::string_view address, detail::PlainFunction<Endpoint> connected,
    ConnectOptions options) {  // NOLINT(performance-unnecessary-value-param): the public signature
  if (!connected) throw Error(Errc::bad_config, "keep_connected: the callback is empty");
  detail::EndpointTable& endpoints = core().endpoints;
  const auto kept = std::make_shared<detail::KeptConnection>(
      endpoints.loop_for(options), endpoints, endpoints.check(detail::parse_addresses(address), options),
      std::move(connected));
  kept->start();
  return Registration(kept);
}

Group Runtime::group(
    const std::vector<std::string>& addresses,
    GroupOptions options) {  // NOLINT(performance-unnecessary-value-param): the public signature
  detail::EndpointTable& endpoints = core().endpoints;
  Group group(std::make_shared<detail::GroupState>(endpoints.loop_for(options.connect), endpoints, options));
  group.set(addresses);
  return group;
}

const Config& Runtime::config() const { return core().context->config; }

std::vector<Endpoint> Runtime::endpoints() const {
  std::vector<Endpoint> all;
  for (auto& each : core().endpoints.all())
    if (each->is_listed()) all.emplace_back(std::move(each));
  return all;
}

bool Runtime::drain(Timeout limit) {
  const std::shared_ptr<detail::RuntimeCore> kept = core_;
  return core().listeners->drain(limit);
}

void Runtime::set_keys(
    std::vector<Key> keys) {  // NOLINT(performance-unnecessary-value-param): the public signature
  detail::check_keys(keys);
  detail::Context& context = *core().context;
  const std::vector<detail::SharedKey> known = context.keys.all();
  const auto is_known = [&](const Key& key) {
    return detail::any_of(known, [&](const detail::SharedKey& each) { return each->name == key.name; });
  };
  if (!detail::all_of(keys, is_known)) context.buffers->keep_peers_apart();
  context.keys.replace(keys);
  core().endpoints.check_keys();
}

void Runtime::set_tls(const Tls& tls) {
  detail::Context& context = *core().context;
  if (!context.config.tls) {
    throw Error(
        Errc::bad_config,
        "set_tls: the runtime has no Config::tls to replace, and its peers have shown no certificate; make "
        "it with one");
  }
  context.keys.set_credentials(std::make_shared<const detail::Credentials>(tls));
}

namespace {

// For a poll() from a callback, or of a runtime that has threads or has shut down.
[[gnu::noinline]] std::size_t poll_with_care(detail::RuntimeCore& core, Duration wait) {
  detail::Loop& own = core.manual_loop("poll()");
  if (core.context->manual_loop == nullptr) return 0;
  if (wait > Duration::zero() || &own == detail::Loop::current() || own.in_pass())
    detail::throw_would_deadlock("poll");
  return own.poll(wait);
}

struct PostedTask {
  PostedTask(detail::Context& its_context, detail::PlainFunction<> task)
      : context(its_context), work(std::move(task)) {}

  detail::Context& context;
  detail::PlainFunction<> work;
  detail::Callback callback{[this] {
    --context.posted_tasks;
    context.guard("a posted task", work);
  }};
};

}  // namespace

void Runtime::post(unsigned thread, detail::PlainFunction<> task) {
  constexpr std::ptrdiff_t kMostPosted = 1 << 20;
  detail::Loop& loop = core().endpoints.loop_of(thread, "post: the thread");
  detail::Context& context = loop.context();
  if (!task) throw Error(Errc::bad_config, "post: the task is empty");
  if (context.posted_tasks >= kMostPosted)
    throw detail::errorf(Errc::out_of_memory,
                         "post: {} tasks already wait; a progress thread is not keeping up", kMostPosted);
  const auto posted = std::make_shared<PostedTask>(context, std::move(task));
  if (!loop.remote().post_for_guest([&loop, posted] { loop.defer(posted->callback, posted); }))
    throw Error(Errc::closed, "post: the runtime has shut down");
  ++context.posted_tasks;
}

namespace {

Registration start_timer(detail::RuntimeCore& core, std::string_view call, Duration delay, Duration period,
                         detail::PlainFunction<> task) {
  if (!task) throw detail::errorf(Errc::bad_config, "{}: the task is empty", call);
  if (core.context->shutting_down) throw detail::errorf(Errc::closed, "{}: the runtime has shut down", call);
  detail::Loop* here = detail::Loop::current();
  detail::Loop& loop = here != nullptr && &here->context() == core.context.get()
                           ? *here
                           : core.endpoints.workers().front()->loop();
  const auto timer = std::make_shared<detail::TimedTask>(loop, delay, period, std::move(task));
  timer->wake();
  return Registration(timer);
}

}  // namespace

Registration Runtime::after(Timeout delay, detail::PlainFunction<> task) {
  return start_timer(core(), "after", delay, Duration::zero(), std::move(task));
}

Registration Runtime::every(Timeout period, detail::PlainFunction<> task) {
  detail::require_within<Duration>("every: the period", period, Duration(1), forever);
  return start_timer(core(), "every", period, period, std::move(task));
}

std::optional<unsigned> Runtime::this_thread() {
  const detail::Loop* loop = detail::Loop::current();
  return loop != nullptr ? std::optional(loop->index()) : std::nullopt;
}

std::shared_ptr<detail::MailboxCore> Runtime::open_mailbox(std::string_view name, detail::ChannelType type,
                                                           MailboxOptions options) {
  if (options.workers != 0) {
    throw detail::errorf(
        Errc::bad_config,
        "mailbox {}: MailboxOptions::workers is for a handler; use on(), or receive from threads of your own",
        detail::quote(name));
  }
  auto mailbox = std::make_shared<detail::QueueMailbox>(
      core().endpoints.workers().front()->loop(), mailbox_spec(name, std::move(type), std::move(options)),
      "mailbox " + detail::quote(name));
  core().endpoints.directory.add(mailbox);
  return mailbox;
}

std::shared_ptr<detail::TopicCore> Runtime::open_topic(std::string_view name, detail::ChannelType type,
                                                       TopicOptions options) {
  detail::check_mailbox_name(name);
  auto topic = std::make_shared<detail::TopicState>(core().endpoints.workers().front()->loop(), name,
                                                    std::move(type), std::move(options));
  core().endpoints.directory.add(topic);
  return topic;
}

Registration Runtime::open_handler(std::string_view name, detail::ChannelType type, MailboxOptions options,
                                   detail::Consumer handler) {
  const auto spec = mailbox_spec(name, std::move(type), std::move(options));
  auto mailbox = spec.type.carries != detail::Carries::messages
                     ? std::make_shared<detail::Service>(core().context, spec, std::move(handler))
                     : std::make_shared<detail::HandlerMailbox>(core().context, spec, std::move(handler));
  core().endpoints.directory.add(mailbox);
  return Registration(std::move(mailbox));
}

Registration Runtime::open_acceptor(std::string_view name, detail::ChannelType type, MailboxOptions options,
                                    detail::Function<void(std::shared_ptr<detail::StreamCore>)> handler) {
  auto acceptor = std::make_shared<detail::StreamAcceptor>(
      core().context, mailbox_spec(name, std::move(type), std::move(options)), std::move(handler));
  core().endpoints.directory.add(acceptor);
  return Registration(std::move(acceptor));
}

Registration Runtime::on_state_change(detail::PlainFunction<const Endpoint&, State> callback) {
  return Registration(core().endpoints.observers.add(std::move(callback)));
}

Buffer Runtime::allocate(std::size_t bytes) {
  return allocate_from(*core().context, bytes, detail::BufferPool::Purpose::zeroed);
}

Buffer Runtime::allocate_uninitialised(std::size_t bytes) {
  return allocate_from(*core().context, bytes, detail::BufferPool::Purpose::to_send);
}

Buffer Runtime::scratch(std::size_t bytes, const Endpoint& peer) {
  using detail::BufferPool;
  const std::string address = peer.peer_address();
  const bool is_remote = address.starts_with("tcp://") || address.starts_with("rdma://");
  return core().context->buffers->allocate_or_use_heap(
      bytes, BufferPool::Purpose::to_send, is_remote ? BufferPool::kPeersOnOtherHosts : peer.id());
}

Buffer Runtime::register_memory(std::span<std::byte> memory, detail::PlainFunction<> released) {
  return register_memory(memory, std::move(released), {});
}

Buffer Runtime::register_memory(std::span<std::byte> memory, detail::PlainFunction<> released,
                                MemoryOptions options) {
  const std::shared_ptr<detail::Context>& context = core().context;
  detail::Task on_release = [context, released = std::move(released)] {
    if (released) context->guard("a `released` callback", released);
  };
  Buffer buffer = detail::lent_buffer(context->budget, memory, {});
  const std::shared_ptr<detail::MemoryRange> range = detail::Storage::range_of(buffer);
  range->set_options(options);
  if (range->pins_at_once() && !memory.empty()) core().pin_on_every_device(*range);
  range->on_release(std::move(on_release));
  return buffer;
}

Share Runtime::share(Buffer memory, Permit permit, detail::AnyFunction<bool(const Endpoint&)> admit) {
  const detail::EndpointTable& endpoints = core().endpoints;
  return Share(endpoints.shares->add(endpoints.workers().front()->loop(), std::move(memory), permit,
                                     std::move(admit)));
}

std::size_t Runtime::poll(Timeout wait) {
  detail::Loop* loop = core_ && !core_->context->stamp.inherited() ? core_->context->manual_loop : nullptr;
  return loop != nullptr && detail::Loop::current() == nullptr ? loop->poll(wait)
                                                               : poll_with_care(core(), wait);
}

std::size_t Runtime::poll_unarmed() {
  detail::Loop* loop = core().context->manual_loop;
  return loop != nullptr && detail::Loop::current() == nullptr ? loop->poll_unarmed() : poll();
}

void Runtime::make_fd_ready() const noexcept {
  if (!core_ || core_->context->stamp.inherited()) return;
  if (detail::Loop* loop = core_->context->manual_loop) loop->poller().wake();
}

Duration Runtime::spin() const { return core().context->config.spin; }

int Runtime::fd() const {
  detail::Loop& loop = core().manual_loop("fd()");
  if (core().context->manual_loop == nullptr) throw Error(Errc::closed, "fd(): the runtime has shut down");
  return loop.share_descriptor();
}

std::string Runtime::metrics() const { return core().metrics(); }

std::string Runtime::status() const { return core().status(); }

// The service is closed before the core goes.
Registration Runtime::serve_status(detail::AnyFunction<bool(const Endpoint&)> admit) {
  return serve<bool, std::string>("verbline.status",
                                  [&kept = core()](auto& /*request*/) { return kept.status(); },
                                  {.admit = std::move(admit)});
}

// These two copy the pointer, since a handler that ends during the shutdown may be the owner of this object.
std::optional<Error> Runtime::shutdown() {
  const std::shared_ptr<detail::RuntimeCore> core = core_;
  return core ? core->shutdown(std::nullopt) : std::nullopt;
}

std::optional<Error> Runtime::shutdown(Timeout linger) {
  const std::shared_ptr<detail::RuntimeCore> core = core_;
  return core ? core->shutdown(linger) : std::nullopt;
}

}  // namespace VERBLINE_ABI
}  // namespace verbline
