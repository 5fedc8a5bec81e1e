#pragma once
#include <list>
#include <memory>
#include <mutex>

#include "runtime/listen/binder.hpp"
#include "verbline/listener.hpp"

namespace verbline::VERBLINE_ABI::detail {

// A runtime's listeners: it checks each hello, and keeps an address bound for as long as its listener or any
// endpoint accepted there lives. Thread-safe, and outlives the runtime in Listener handles.
class ListenerTable : public std::enable_shared_from_this<ListenerTable>, Immovable {
 public:
  ListenerTable(Context&, EndpointTable&);

  std::shared_ptr<ListenerCore> listen(std::string_view address, const ListenOptions&);  // throws
  void close();  // frees every address

 private:
  class Handle;
  struct Binding {
    Bound bound;
    std::size_t users = 1;  // the listener, and each endpoint
    bool open = false;
    ListenOptions options;
  };

  void on_request(Binding&, Transport&, std::unique_ptr<ConnectRequest>);
  Binding* reopen(const std::string& key, const ListenOptions&);
  void leave(Binding&, bool listener);

  Context& context_;
  EndpointTable& endpoints_;
  std::vector<Cidr> allow_;

  std::mutex binding_mutex_;  // held while addresses are bound or freed; never taken by a transport's thread
  std::list<Binding> bindings_;
  bool closed_ = false;
  std::mutex users_mutex_;  // for each binding's `users` and `open`
};

}  // namespace verbline::VERBLINE_ABI::detail
