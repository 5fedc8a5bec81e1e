#pragma once
#include <mutex>

#include "runtime/progress/callback_gate.hpp"
#include "runtime/rpc/channel_tags.hpp"
#include "verbline/caller.hpp"
#include "verbline/detail/encoding/channel_type.hpp"

namespace verbline::VERBLINE_ABI::detail {

// The `first` channel of a Caller waits for its service to appear. A `successor` follows one whose service
// was missing, and a `route` leads to one member of a group. Those two are told at once if it is not there.
// The successor of one whose service has closed goes on calling that `mailbox_closed`.
enum class CallerRole : std::uint8_t { first, successor, successor_of_closed, route };

// The endpoint, which lies in a later layer.
class CallerHost : public Interface {
 public:
  virtual std::shared_ptr<CallerState> open_caller(const std::string& service, const ChannelType&,
                                                   CallerRole) = 0;
  virtual void tell_of_end(std::weak_ptr<CallerState>) = 0;  // by on_endpoint_ended()
};

// Lets a Caller outlive its service. Whenever its latest channel has ended for want of the service, the next
// call opens another. Thread-safe.
class CallerRevival : Immovable {
 public:
  explicit CallerRevival(CallerState& first) : first_(first) {}

  struct Channel {
    std::shared_ptr<CallerState> caller;
    std::uint64_t tag = 0;  // for its calls' ids
  };
  Channel for_new_call();  // empty if the first has ended for another reason, or not at all
  std::shared_ptr<CallerState> latest() const;
  void cancel(std::uint64_t id) const noexcept;

  void on_writable(PlainFunction<>);
  void drop_callback() noexcept;
  void on_handle_destroyed() noexcept;

 private:
  void tell_writable();

  CallerState& first_;
  CallbackGate gate_;
  mutable std::mutex mutex_;
  Channel latest_;
  ChannelTags tags_;
  std::shared_ptr<PlainFunction<>> on_writable_;
  bool has_had_callback_ = false;
};

}  // namespace verbline::VERBLINE_ABI::detail
