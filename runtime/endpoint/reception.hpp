#pragma once
#include <list>
#include <memory>
#include <mutex>

#include "runtime/endpoint/binder.hpp"
#include "verbline/listener.hpp"

namespace verbline::detail {

// A runtime's listeners: it checks each hello, and keeps an address bound for as long as its listener or any
// endpoint accepted there lives. Thread-safe, and outlives the runtime in Listener handles.
class Reception : public std::enable_shared_from_this<Reception>, Immovable {
 public:
  Reception(Context&, Roster&);

  std::shared_ptr<ListenerCore> listen(std::string_view address);  // throws
  void close();                                                    // frees every address

 private:
  class Handle;
  struct Desk {
    Bound bound;
    std::shared_ptr<const std::string> address;
    std::size_t users = 1;  // the listener, and each endpoint
    bool open = false;
  };

  void on_request(Desk&, Transport&, std::unique_ptr<ConnectRequest>);
  std::optional<Rejection> check(const ConnectRequest&, const std::optional<Hello>&) const;
  Desk* reopen(const std::string& key);
  void leave(Desk&, bool listener);

  Context& context_;
  Roster& roster_;
  std::vector<Cidr> allow_;

  std::mutex binding_mutex_;  // held while addresses are bound or freed; never taken by a transport's thread
  std::list<Desk> desks_;
  bool closed_ = false;
  std::mutex desk_mutex_;  // for each desk's `users` and `open`
};

}  // namespace verbline::detail
