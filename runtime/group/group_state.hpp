#pragma once
#include "runtime/group/router.hpp"
#include "runtime/group/server_list.hpp"

namespace verbline::VERBLINE_ABI::detail {

// Behind Group: keeps its roster up to date, and tells its routers and the application. Thread-safe.
class GroupState final : public Routine, public GroupCore, public RosterKeeper {
 public:
  GroupState(Loop&, EndpointTable&, const GroupOptions&);  // throws bad_config

  void set(const std::vector<std::string>& addresses) override;
  std::vector<Endpoint> members() const override;
  bool is_ready(std::size_t members) const override;
  void wait_ready(std::size_t members, Duration timeout) override;
  std::shared_ptr<Alarm> make_alarm() override {
    return changed_.make_alarm(shared_from_this(), changed_.here_or(*loop_));
  }
  std::shared_ptr<RegistrationCore> on_change(PlainFunction<>) override;
  std::shared_ptr<CallerCore> open_caller(Handle, std::string_view, ChannelType) override;
  std::shared_ptr<StreamCore> open_stream(std::string_view, ChannelType, StreamOptions) override;
  void on_handle_destroyed() noexcept override;
  std::string troubles() const override;

 private:
  std::optional<TimePoint> run() override;
  void publish();  // with the lock held
  void refuse_if_shut_down(std::string_view operation) const;

  const Balance balance_;
  Condition changed_{context_};
  Observers observers_;
  std::atomic<bool> has_handle_{true};
  std::atomic<std::size_t> streams_opened_{0};
  std::vector<Endpoint> told_;  // the members, as the observers last heard of them

  mutable std::mutex mutex_;  // is taken before a router's
  ServerList servers_;
  Roster roster_;
  bool routers_are_behind_ = false;
  std::vector<std::weak_ptr<Router>> routers_;
};

}  // namespace verbline::VERBLINE_ABI::detail
