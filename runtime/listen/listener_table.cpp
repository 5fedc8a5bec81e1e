#include "runtime/listen/listener_table.hpp"

#include "base/failure.hpp"
#include "base/probe.hpp"

namespace verbline::VERBLINE_ABI::detail {

class ListenerTable::Handle final : public ListenerCore {
 public:
  explicit Handle(std::shared_ptr<ListenerTable> listeners) : listeners_(std::move(listeners)) {}
  std::string address() const override { return inherited() ? its_address->first() : its_address->now(); }
  void on_handle_destroyed() noexcept override {
    const std::lock_guard one_at_a_time(listeners_->binding_mutex_);
    if (binding != nullptr && !listeners_->closed_) listeners_->leave(*binding, true);
  }

  // Set without allocating, so that nothing can fail once the address is bound.
  Binding* binding = nullptr;  // null after a drain
  std::shared_ptr<ListenerAddress> its_address;

 private:
  const std::shared_ptr<ListenerTable> listeners_;
};

ListenerTable::ListenerTable(Context& context, EndpointTable& endpoints)
    : context_(context), endpoints_(endpoints) {
  for (const std::string& block : context.config.allow) allow_.push_back(*Cidr::parse(block));
  context.platform->fill_random(secret_of_passes_);
}

std::shared_ptr<ListenerCore> ListenerTable::listen(std::string_view address, const ListenOptions& options) {
  endpoints_.loop_of(options.thread.value_or(0), "ListenOptions::thread");
  const Terms terms{options.thread, with_timeouts(context_.config, options.timeouts)};
  Binder binder(context_, endpoints_, parse_addresses(address));
  const auto handle = std::make_shared<Handle>(shared_from_this());
  {
    const std::lock_guard one_at_a_time(binding_mutex_);
    if (closed_)
      throw errorf(Errc::closed, "cannot listen on {}: the runtime has shut down", printable(address));
    Binding* binding = reopen(binder.key(), terms);
    if (binding == nullptr) {
      std::list<Binding> fresh(1);
      binding = &fresh.front();
      Bound bound = binder.bind([this, binding](Transport& transport, std::unique_ptr<ConnectRequest> request,
                                                bool at_plain_address) {
        on_request(*binding, transport, std::move(request), at_plain_address);
      });
      bindings_.splice(bindings_.end(), fresh);
      const std::lock_guard lock(users_mutex_);
      binding->bound = std::move(bound);
      binding->terms = terms;
      binding->open = true;
    }
    is_draining_ = false;
    binding->listener = handle.get();
    handle->binding = binding;
    handle->its_address = binding->bound.address;
  }
  for (const auto& [level, line] : binder.remarks()) context_.log.write(level, line);
  return handle;
}

ListenerTable::Binding* ListenerTable::reopen(const std::string& key, const Terms& terms) {
  const std::lock_guard lock(users_mutex_);
  for (Binding& binding : bindings_) {
    if (binding.open || binding.bound.key != key) continue;
    binding.terms = terms;
    binding.is_drained = false;
    binding.open = true;
    ++binding.users;
    return &binding;
  }
  return nullptr;
}

bool ListenerTable::drain(Duration limit) {
  if (Loop::current() != nullptr && limit > Duration::zero()) throw_would_deadlock("drain");
  {
    const std::lock_guard one_at_a_time(binding_mutex_);
    is_draining_ = true;
    for (auto next = bindings_.begin(); next != bindings_.end();) {
      Binding& binding = *next++;
      binding.is_drained = true;
      if (binding.listener != nullptr) leave(binding, true);
    }
  }
  for (const auto& endpoint : endpoints_.all())
    if (!endpoint->is_dialled()) endpoint->ask_peer_to_leave();
  return endpoints_.wait("drain", limit, [this] {
    const std::lock_guard one_at_a_time(binding_mutex_);
    return none_of(bindings_, &Binding::is_drained);
  });
}

void ListenerTable::leave(Binding& binding, bool listener) {
  if (listener) std::exchange(binding.listener, nullptr)->binding = nullptr;
  {
    const std::lock_guard lock(users_mutex_);
    if (listener) binding.open = false;
    if (--binding.users != 0) return;
  }
  binding.bound.release();
  bindings_.remove_if([&](const Binding& each) { return &each == &binding; });
}

void ListenerTable::close() {
  const std::lock_guard one_at_a_time(binding_mutex_);
  closed_ = true;
  for (Binding& binding : bindings_) binding.bound.release();
  bindings_.clear();
}

Token ListenerTable::pass_for(const Hello& hello, int periods_ago) const {
  constexpr Duration kPeriod = 60s;
  return detail::pass_for(hello.id, context_.platform->now().time_since_epoch() / kPeriod - periods_ago,
                          secret_of_passes_);
}

// RDMA goes round the host's firewall. Where nothing else guards a listener, a new peer must show that it can
// reach the TCP port.
bool ListenerTable::lacks_pass(const Hello& hello, const Key& key) const {
  if (!allow_.empty() || !key.secret.empty() || context_.config.tls ||
      endpoints_.transport(Scheme::tcp) == nullptr)
    return false;
  return !same_token(hello.pass, pass_for(hello, 0)) && !same_token(hello.pass, pass_for(hello, 1));
}

void ListenerTable::on_request(Binding& binding, Transport& transport,
                               std::unique_ptr<ConnectRequest> request, bool at_plain_address) {
  context_.guard("accepting a peer", [&] {
    const std::optional<Hello> hello = Hello::parse(request->hello);
    const auto verdict = check_hello(request->hello, hello, request->peer, allow_, context_.keys.all(),
                                     context_.instance, context_.config.tls.has_value());
    if (const auto* rejection = std::get_if<Rejection>(&verdict)) {
      VERBLINE_PROBE("accept.refused");
      context_.log.warn(fmt::format("refused {}", static_cast<int>(rejection->reason)), "refused {}: {}",
                        request->peer_text, rejection->detail);
      return request->reject(rejection->encode());
    }
    std::unique_lock lock(users_mutex_);
    EndpointTable::Admission admission{*hello, std::get<SharedKey>(verdict), binding.bound.facts,
                                       binding.terms.thread, binding.terms.config};
    if (binding.bound.address) admission.listener.ids = binding.bound.address->ids();
    const bool was_open = binding.open;  // else the facts may be those of a listener that is still binding
    lock.unlock();
    const bool over_rdma = transport.traits().scheme == Scheme::rdma;
    if (hello->purpose == Purpose::knock) {
      using enum Rejection::Reason;
      const Rejection reply{
          .reason = was_open && at_plain_address && !over_rdma ? knock_heard : not_listening,
          .instance = context_.instance,
          .pass = pass_for(*hello, 0),
          .rdma_port = admission.listener.rdma_port};
      return request->reject(reply.encode());
    }
    admission.must_knock = over_rdma && at_plain_address && lacks_pass(*hello, *admission.key);
    endpoints_.route(transport, std::move(request), admission, [this, &binding, was_open]() -> Task {
      const std::lock_guard counting(users_mutex_);
      if (!was_open || !binding.open) return {};
      ++binding.users;
      return [this, &binding] {
        const std::lock_guard one_at_a_time(binding_mutex_);
        if (!closed_) leave(binding, false);
      };
    });
  });
}

}  // namespace verbline::VERBLINE_ABI::detail
