#include "runtime/runtime_core.hpp"

#include <thread>

#include "base/failure.hpp"
#include "runtime/mailbox/handler_mailbox.hpp"

namespace verbline::VERBLINE_ABI::detail {
namespace {

std::shared_ptr<Context> make_context(Config config, const std::shared_ptr<Platform>& platform) {
  const bool is_named = !config.name.empty();
  auto context = std::make_shared<Context>(checked_config(std::move(config), *platform), platform);
  context->is_named = is_named;
  return context;
}

std::shared_ptr<MailboxState> make_probe_mailbox(const std::shared_ptr<Context>& context) {
  MailboxState::Spec spec{std::string(kProbeMailbox), message_channel<std::string>(), {.concurrent = true}};
  const auto discard = [](MessageBatch& batch) {
    batch.count = 0;
    batch.next = batch.end;
  };
  return std::make_shared<HandlerMailbox>(context, std::move(spec), discard);
}

}  // namespace

RuntimeCore::RuntimeCore(Config config, const std::shared_ptr<Platform>& platform,
                         const MakeTransports& make_transports)
    : context(make_context(std::move(config), platform)),
      endpoints(context, make_transports({context->config, *platform, context->log})),
      listeners(std::make_shared<ListenerTable>(*context, endpoints)),
      probe_(make_probe_mailbox(context)) {
  (void)bare_error(Errc::out_of_memory);
  endpoints.directory.add(probe_);
  if (const Transport* shm = endpoints.transport(Scheme::shm); shm != nullptr && context->config.remote_read)
    context->budget->files_left = shm->traits().slab_files;
  if (context->manual()) {
    context->manual_loop = &endpoints.workers().front()->loop();
    return;
  }
  const std::vector<int>& cores = context->config.cores;
  threads_.reserve(endpoints.workers().size());
  try {
    for (const auto& worker : endpoints.workers()) {
      Loop& loop = worker->loop();
      const std::size_t index = threads_.size();
      threads_.push_back(platform->spawn(fmt::format("verbline-{}", index), cores.empty() ? -1 : cores[index],
                                         loop.poller(), [&loop] { return loop.step(); }));
    }
  } catch (...) {
    stop_threads();
    throw;
  }
}

RuntimeCore::~RuntimeCore() {
  const Loop::Inside outside(
      nullptr);  // another runtime's callback may destroy this one, and then has to wait
  context->guard("shutting down", [this] { shutdown(std::nullopt); });
}

void RuntimeCore::let_go(std::shared_ptr<RuntimeCore> core) noexcept {
  if (core && core->context->stamp.inherited()) return abandon(std::move(core));
  const Loop* loop = Loop::current();
  if (!core || loop == nullptr || &loop->context() != core->context.get()) return;
  // A callback has destroyed its own runtime, whose loop cannot wait for itself.
  Context& context = *core->context;
  context.log.write(LogLevel::error,
                    "a Runtime was destroyed from its own callback; it shuts down once that has returned");
  if (context.manual() && context.manual_loop == nullptr) return;  // shutdown() is running, and holds it
  if (context.manual()) return context.manual_loop->after_pass([last = std::move(core)] {});
  RuntimeCore& doomed = *core;
  doomed.self_ = std::move(core);  // and stays, if no thread can be had
  context.guard("shutting down",
                [&] { std::thread([&doomed] { std::exchange(doomed.self_, {}); }).detach(); });
}

std::optional<Error> RuntimeCore::shutdown(Linger linger) {
  if (context->stamp.inherited()) return std::nullopt;
  if (Loop::current() != nullptr) throw_would_deadlock("shutdown");
  // These steps come before the lock, so that the shortest linger counts. Handlers finish first, because they
  // may still send.
  const TimePoint deadline = after(context->platform->now(), linger.value_or(forever));
  context->shutting_down = true;
  endpoints.directory.finish_handlers(deadline);
  if (linger && deadline != kNever) linger = deadline - context->platform->now();
  endpoints.close_all(linger);
  const std::lock_guard lock(shutdown_mutex_);
  if (std::exchange(shut_down_, true)) return context->losses.take();
  listeners->close();
  endpoints.directory.close_all();
  stop_threads();
  if (context->manual()) context->manual_loop = nullptr;
  endpoints.dismantle();
  context->mark.reset();
  context->platform->finish_offloaded();
  context->buffers->close();
  context->log.close();
  return context->losses.take();
}

// A child that was forked in a callback may wait for a runtime of its own.
void RuntimeCore::leave_callback() {
  Loop::leave_for_good();
  HandlerScope::current = nullptr;
}

void RuntimeCore::pin_on_every_device(MemoryRange& range) try {
  for (const Error& refusal : range.pin_where_accepted(endpoints.domains()))
    context->log.write(LogLevel::info,
                       fmt::format("registered memory will use other devices: {}", refusal.what()),
                       "device refused memory");
} catch (...) {
  range.free_in_place();  // the caller may unmap it as soon as it has the error
  throw;
}

void RuntimeCore::stop_threads() {
  for (const auto& worker : endpoints.workers()) worker->loop().stop();
  threads_.clear();
}

Loop& RuntimeCore::manual_loop(std::string_view operation) const {
  if (!context->manual()) {
    throw errorf(Errc::bad_config,
                 "{} is for a runtime with Config::threads = 0; this one has progress threads", operation);
  }
  return endpoints.workers().front()->loop();
}

Runtime assemble_runtime(Config config, const std::shared_ptr<Platform>& platform,
                         const MakeTransports& make_transports) {
  return RuntimeCore::wrap(std::make_shared<RuntimeCore>(std::move(config), platform, make_transports));
}

}  // namespace verbline::VERBLINE_ABI::detail
