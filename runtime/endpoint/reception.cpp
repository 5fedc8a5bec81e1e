#include "runtime/endpoint/reception.hpp"

#include <algorithm>

#include "runtime/base/probe.hpp"
#include "runtime/base/text.hpp"

namespace verbline::detail {

class Reception::Handle final : public ListenerCore {
 public:
  explicit Handle(std::shared_ptr<Reception> reception) : reception_(std::move(reception)) {}
  std::string address() const override { return *its_address; }
  void release() noexcept override { reception_->leave(*desk, true); }

  // Set without allocating, so that nothing can fail once the address is bound.
  Desk* desk = nullptr;
  std::shared_ptr<const std::string> its_address;

 private:
  const std::shared_ptr<Reception> reception_;
};

Reception::Reception(Context& context, Roster& roster) : context_(context), roster_(roster) {
  for (const std::string& block : context.config.allow) allow_.push_back(*Cidr::parse(block));
}

std::shared_ptr<ListenerCore> Reception::listen(std::string_view address) {
  Binder binder(context_, roster_, parse_addresses(address));
  const auto handle = std::make_shared<Handle>(shared_from_this());
  {
    const std::lock_guard binding(binding_mutex_);
    if (closed_)
      throw Error(Errc::closed, text("cannot listen on ", printable(address), ": the runtime has shut down"));
    Desk* desk = reopen(binder.key());
    if (desk == nullptr) {
      std::list<Desk> fresh(1);
      desk = &fresh.front();
      Bound bound = binder.bind([this, desk](Transport& transport, std::unique_ptr<ConnectRequest> request) {
        on_request(*desk, transport, std::move(request));
      });
      desk->address = std::make_shared<const std::string>(bound.address);
      desks_.splice(desks_.end(), fresh);
      const std::lock_guard lock(desk_mutex_);
      desk->bound = std::move(bound);
      desk->open = true;
    }
    handle->desk = desk;
    handle->its_address = desk->address;
  }
  binder.log_choices();
  return handle;
}

Reception::Desk* Reception::reopen(const std::string& key) {
  const std::lock_guard lock(desk_mutex_);
  for (Desk& desk : desks_) {
    if (desk.open || desk.bound.key != key) continue;
    desk.open = true;
    ++desk.users;
    return &desk;
  }
  return nullptr;
}

void Reception::leave(Desk& desk, bool listener) {
  const std::lock_guard binding(binding_mutex_);
  if (closed_) return;
  {
    const std::lock_guard lock(desk_mutex_);
    if (listener) desk.open = false;
    if (--desk.users != 0) return;
  }
  desk.bound.acceptors.clear();  // which waits for a running on_request
  desks_.remove_if([&](const Desk& each) { return &each == &desk; });
}

void Reception::close() {
  const std::lock_guard binding(binding_mutex_);
  closed_ = true;
  for (Desk& desk : desks_) desk.bound.acceptors.clear();
  desks_.clear();
}

void Reception::on_request(Desk& desk, Transport& transport, std::unique_ptr<ConnectRequest> request) {
  context_.guard("accepting a peer", [&] {
    const std::optional<Hello> hello = Hello::parse(request->hello());
    if (const auto rejection = check(*request, hello)) {
      VERBLINE_PROBE("accept.refused");
      context_.log.write(LogLevel::warning, text("refused ", request->peer_text(), ": ", rejection->detail),
                         text("refused ", static_cast<int>(rejection->reason)));
      return request->reject(rejection->encode());
    }
    std::unique_lock lock(desk_mutex_);
    const ListenerFacts facts = desk.bound.facts;
    lock.unlock();
    roster_.route(transport, std::move(request), *hello, facts, [this, &desk]() -> Task {
      const std::lock_guard counting(desk_mutex_);
      if (!desk.open) return {};
      ++desk.users;
      return [this, &desk] { leave(desk, false); };
    });
  });
}

std::optional<Rejection> Reception::check(const ConnectRequest& request,
                                          const std::optional<Hello>& hello) const {
  using Reason = Rejection::Reason;
  const auto reject = [&](Reason reason, std::string detail) {
    return Rejection{reason, context_.instance, std::move(detail)};
  };
  const SocketAddress peer = request.peer();
  if (!allow_.empty() &&
      std::none_of(allow_.begin(), allow_.end(), [&](const Cidr& block) { return block.contains(peer); })) {
    return reject(Reason::not_allowed, text(peer.host(), " is not in the listener's Config::allow"));
  }
  const std::string ours =
      text("the listener speaks ", unsigned{kOldestVersion}, " to ", unsigned{kNewestVersion});
  if (!hello) return reject(Reason::version, text("the hello is not verbline's; ", ours));
  if (hello->oldest_version > kNewestVersion || hello->newest_version < kOldestVersion) {
    return reject(Reason::version,
                  text("the dialler speaks protocol versions ", unsigned{hello->oldest_version}, " to ",
                       unsigned{hello->newest_version}, ", ", ours));
  }
  const std::string& secret = context_.config.secret;
  if (hello->has_secret == secret.empty()) {
    return reject(Reason::secret, text("only the ", secret.empty() ? "dialler" : "listener",
                                       " has a Config::secret; set the same one on both sides"));
  }
  if (!secret.empty() && !Hello::authentic(request.hello(), secret)) {
    return reject(Reason::secret, "the two sides' Config::secret differ; set the same one on both");
  }
  if (!hello->sizes.usable()) {
    return reject(Reason::version, text("the dialler's frames have ", hello->sizes.frame_bytes,
                                        " bytes, and the listener needs at least 4096"));
  }
  return std::nullopt;
}

}  // namespace verbline::detail
