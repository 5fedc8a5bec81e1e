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
  // Closes every listener, and asks the peers that they accepted to leave. False if some are still there, and
  // so some address is still bound, after `limit`.
  bool drain(Duration limit);
  bool is_draining() const { return is_draining_; }  // it has been drained, and has not listened since
  void close();                                      // frees every address

 private:
  class Handle;
  struct Terms {
    std::optional<unsigned> thread;
    OwnConfig config;
  };

  struct Binding {
    Bound bound;
    std::size_t users = 1;  // the listener, and each endpoint
    bool open = false;
    Terms terms;
    Handle* listener = nullptr;
    bool is_drained = false;
  };

  void on_request(Binding&, Transport&, std::unique_ptr<ConnectRequest>, bool at_plain_address);
  Token pass_for(const Hello&, int periods_ago) const;
  bool lacks_pass(const Hello&, const Key&) const;
  Binding* reopen(const std::string& key, const Terms&);
  void leave(Binding&, bool listener);  // with binding_mutex_ held

  Context& context_;
  EndpointTable& endpoints_;
  std::vector<Cidr> allow_;
  Token secret_of_passes_{};

  std::mutex binding_mutex_;  // held while addresses are bound or freed; never taken by a transport's thread
  std::list<Binding> bindings_;
  bool closed_ = false;
  std::atomic<bool> is_draining_{false};
  std::mutex users_mutex_;  // for each binding's `users` and `open`
};

}  // namespace verbline::VERBLINE_ABI::detail
