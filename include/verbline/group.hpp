#pragma once
#include "verbline/caller.hpp"
#include "verbline/stream.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

// Which member gets a call that has no affinity.
enum class Balance {
  least_busy,  // the one with the fewest of this Caller's calls in flight
  round_robin,
  first,  // the first healthy one in the list
};

struct GroupOptions {
  Balance balance = Balance::least_busy;
  Timeout resolve_every = std::chrono::seconds(5);  // how often names are looked up; at least 1 ms
  ConnectOptions connect{};                         // all members' endpoints share one progress thread
};

namespace detail {

class VERBLINE_API GroupCore : public Core {
 public:
  using Handle = std::shared_ptr<Owner<GroupCore>>;
  virtual void set(const std::vector<std::string>& addresses) = 0;
  virtual std::vector<Endpoint> members() const = 0;
  virtual bool is_ready(std::size_t members) const = 0;  // throws after a shutdown
  virtual void wait_ready(std::size_t members, Duration timeout) = 0;
  virtual std::shared_ptr<Alarm> make_alarm() = 0;  // for is_ready()
  virtual std::shared_ptr<RegistrationCore> on_change(PlainFunction<>) = 0;
  virtual std::shared_ptr<CallerCore> open_caller(Handle, std::string_view, ChannelType) = 0;
  virtual std::shared_ptr<StreamCore> open_stream(std::string_view, ChannelType, StreamOptions) = 0;
};

}  // namespace detail

// Interchangeable servers. It keeps an endpoint to each, through their restarts. Copyable and thread-safe,
// and no call waits unless it says so. Once its last copy and all its Callers are gone, the endpoints close
// after their calls and streams.
class Group {
 public:
  Group() = default;
  explicit Group(std::shared_ptr<detail::GroupCore> core)  // for the runtime
      : owner_(std::make_shared<detail::Owner<detail::GroupCore>>(std::move(core))) {}

  // Replaces the list, for discovery of your own. Members that leave finish their calls and streams. It
  // throws bad_address as Runtime::group does, and has then changed nothing.
  void set(const std::vector<std::string>& addresses) const { core().set(addresses); }
  // Those that take calls now, in the order of the list. A server counts once, however many entries lead to
  // it.
  std::vector<Endpoint> members() const { return is_usable() ? core().members() : std::vector<Endpoint>(); }
  // Waits until so many members take calls. Throws timed_out, which says what is wrong with the others.
  void wait_ready(std::size_t members = 1, Timeout timeout = forever) const {
    core().wait_ready(members, timeout);
  }
  // The callback runs on a progress thread after members() has changed.
  Registration on_change(detail::PlainFunction<> callback) const {
    return Registration(core().on_change(std::move(callback)));
  }

  // Each call goes to a healthy member, and moves to another whenever it cannot have run. If no member can
  // take it within Config::connect_timeout, and none is recovering, it fails with the cause.
  template <class T, class Reply>
  Caller<T, Reply> caller(std::string_view service) const {
    return Caller<T, Reply>(open_caller(service, detail::call_channel<T, Reply>()));
  }
  // Opens a stream to one member, and stays with it. Without a member it waits for one, up to
  // Config::connect_timeout, and then throws `unreachable`.
  template <class Out, class In>
  Stream<Out, In> stream(std::string_view name, StreamOptions options = {}) const {
    return Stream<Out, In>(core().open_stream(name, detail::stream_channel<Out, In>(), std::move(options)));
  }

 private:
  friend detail::Inner;
  friend detail::Untyped;
  bool is_usable() const { return owner_ && !owner_->get()->inherited(); }
  detail::GroupCore& core() const {
    if (!owner_) detail::throw_error(detail::empty_handle_error());
    owner_->get()->refuse_if_inherited();
    return *owner_->get();
  }
  std::shared_ptr<detail::CallerCore> open_caller(std::string_view service, detail::ChannelType type) const {
    return owner_ ? core().open_caller(owner_, service, std::move(type)) : nullptr;
  }

  detail::GroupCore::Handle owner_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline
